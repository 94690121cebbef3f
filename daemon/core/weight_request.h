/* Checks a request for a weight: all but the numbers in its tensors. */
#pragma once

#include "daemon/core/resource_refs.h"
#include "kernels/packing/source.h"

/* The source's tensors that lie in the memfd have no addresses until that is mapped. */
struct weight_request {
    struct weight_source source;
    struct {
        uint64_t values, row_offsets, columns, scales, block_scales, zero_points;
    } offsets;
    uint64_t file_bytes;
    struct resource_refs refs; /* to the buffers that the values lie in, if they do */
};

static inline bool weight_request_has_buffers(const struct weight_request *wanted) {
    return wanted->refs.buffers.count > 0;
}

/* Release its references even on failure. */
bool weight_request_read(const struct session *session, const Wire__CreateWeight *message,
                         struct weight_request *wanted, struct error *error);
struct weight_source weight_request_source(const struct weight_request *wanted, char *file);

/* What packing the weight is charged against the quota of host memory. */
uint64_t weight_request_host_bytes(const struct weight_request *wanted);
