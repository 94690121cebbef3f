/* Checks a request for a weight: all but the numbers in its memfd. */
#pragma once

#include "kernels/packing/source.h"
#include "proto/protocol.h"

/* The source's tensors have no addresses until the memfd is mapped. */
struct weight_request {
    struct weight_source source;
    struct {
        uint64_t values, row_offsets, columns, scales, block_scales;
    } offsets;
    uint64_t file_bytes;
};

bool weight_request_read(const Wire__CreateWeight *message, struct weight_request *wanted,
                         struct error *error);
struct weight_source weight_request_source(const struct weight_request *wanted, char *file);

/* What packing the weight is charged against the quota of host memory. */
uint64_t weight_request_host_bytes(const struct weight_request *wanted);
