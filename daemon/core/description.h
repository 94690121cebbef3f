/* Checks a request for a weight: all but the numbers in its memfd. */
#pragma once

#include "kernels/packing/source.h"
#include "proto/protocol.h"

/* The source's tensors have no addresses until the memfd is mapped. */
struct description {
    struct weight_source source;
    struct {
        uint64_t values, row_offsets, columns, scales, block_scales;
    } offsets;
    uint64_t file_bytes;
};

bool description_read(const Wire__CreateWeight *message, struct description *description,
                      struct error *error);
struct weight_source description_in_file(const struct description *description, char *file);

/* What packing it counts for against the quota of host memory. */
uint64_t description_host_bytes(const struct description *description);
