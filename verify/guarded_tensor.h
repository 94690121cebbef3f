/*
 * An operand with guard bytes, in two copies: one on the host to fill and inspect, and one shared
 * with the daemon.
 *
 * Every byte around and between its elements is poison, which reads as NaN or -1. So a kernel that
 * reads outside an input spoils its result, and one that writes outside an output is caught.
 */
#pragma once

#include <bsk/bsk.h>

#include "base/tensor.h"
#include "verify/random.h"
#include "verify/status.h"

enum { POISON = 0xFF };

/* How a tensor lies in memory. All zeros is contiguous and row-major. */
struct placement {
    bool transposed; /* its last two axes change places in memory */
    int64_t padding; /* elements after each line */
    int64_t gap;     /* elements after each element */
    int64_t offset;  /* elements before the first, which misaligns it */
};

/* Where operands are allocated: through which client, and in what kind of memory. */
struct memory_target {
    bsk_client *client;
    bsk_memory memory;
    bool
        cuda_malloc; /* device memory is cudaMalloc()'s and registered, rather than bsk_alloc()'s */
};

struct guarded_tensor {
    struct memory_target target;
    bsk_tensor host, shared; /* rank 0 until it is created */
    char *host_base, *shared_base;
    size_t bytes;
};

/* The host copy starts as poison. With no client there is no other. Destroy it even on failure. */
bool guarded_create(struct memory_target target, bsk_dtype dtype, int rank, const int64_t *shape,
                    struct placement placement, struct guarded_tensor *guarded,
                    struct error *error);
void guarded_destroy(struct guarded_tensor *guarded);

/* A view of some rows of a row-major matrix. It has no guards, and is not destroyed. */
struct guarded_tensor guarded_rows(const struct guarded_tensor *guarded, int64_t first,
                                   int64_t count);

void guarded_randomise(const struct guarded_tensor *guarded, struct random *random);
bool guarded_upload(const struct guarded_tensor *guarded, struct error *error);

/* Makes `copy` a host-only tensor of what the shared copy holds now. Fails if a guard is broken. */
bool guarded_download(const struct guarded_tensor *guarded, const char *name,
                      struct guarded_tensor *copy, struct error *error);

/* The same, into its own host copy. */
bool guarded_refresh(const struct guarded_tensor *guarded, const char *name, struct error *error);

/* Of the bytes of the shared copy, in hexadecimal. */
struct checksum {
    char text[17];
};
bool guarded_checksum(const struct guarded_tensor *guarded, struct checksum *checksum,
                      struct error *error);

/* True if no element of a 16-bit host copy is NaN, as poison is. */
bool guarded_is_written(const struct guarded_tensor *guarded);

/* An element of the host copy, by its last four indices. An axis that it lacks repeats. */
static inline void *guarded_at(const struct guarded_tensor *guarded, int64_t i, int64_t j,
                               int64_t k, int64_t l) {
    const bsk_tensor *tensor = &guarded->host;
    const int64_t index[] = {i, j, k, l};
    int64_t element = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        element += index[BSK_MAX_RANK - tensor->rank + axis] * tensor->stride[axis];
    return (char *)tensor->data + element * dtype_size(tensor->dtype);
}

double guarded_get(const struct guarded_tensor *guarded, int64_t i, int64_t j, int64_t k,
                   int64_t l);
