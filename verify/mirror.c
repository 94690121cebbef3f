#include "verify/mirror.h"

#include "base/hash.h"

#include <inttypes.h>
#include <stdio.h>

#include "verify/number.h"

#include <math.h>
#include <stdlib.h>

enum { GUARD_BYTES = 1024 };

#ifdef BSK_CUDA
#include "verify/cuda.h"

static bool device_allocate(struct mirror *mirror, struct error *error) {
    return check_cuda(cudaMalloc((void **)&mirror->shared_base, mirror->bytes), error) &&
           succeeded(bsk_register(mirror->venue.client, mirror->shared_base + GUARD_BYTES), error);
}

static void device_free(const struct mirror *mirror) {
    bsk_unregister(mirror->venue.client, mirror->shared_base);
    cudaFree(mirror->shared_base);
}

static bool device_copy(void *to, const void *from, size_t bytes, struct error *error) {
    return check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), error) &&
           check_cuda(cudaStreamSynchronize(NULL), error);
}
#else
static bool device_allocate(struct mirror *mirror, struct error *error) {
    (void)mirror;
    return fail(error, BSK_UNSUPPORTED, "this program was built without the CUDA Toolkit");
}

static void device_free(const struct mirror *mirror) {
    (void)mirror;
}

static bool device_copy(void *to, const void *from, size_t bytes, struct error *error) {
    (void)to;
    (void)from;
    (void)bytes;
    return device_allocate(NULL, error);
}
#endif

static bool is_registered(struct venue venue) {
    return venue.memory == BSK_MEMORY_DEVICE && venue.cuda_malloc;
}

static bool copy(const struct mirror *mirror, void *to, const void *from, struct error *error) {
    if (mirror->venue.memory == BSK_MEMORY_DEVICE)
        return device_copy(to, from, mirror->bytes, error);
    memcpy(to, from, mirror->bytes);
    return true;
}

/* The axis that is contiguous in memory, or nearest to it. */
static int line_axis(const bsk_tensor *tensor) {
    int last = tensor->rank - 1;
    return last > 0 && tensor->stride[last - 1] < tensor->stride[last] ? last - 1 : last;
}

static int64_t line_count(const bsk_tensor *tensor) {
    return tensor_elements(tensor) / max64(tensor->shape[line_axis(tensor)], 1);
}

/* Lines are numbered in order of address. */
static char *line_start(const bsk_tensor *tensor, int64_t line) {
    int64_t element = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (axis != line_axis(tensor)) {
            element += line % tensor->shape[axis] * tensor->stride[axis];
            line /= tensor->shape[axis];
        }
    }
    return (char *)tensor->data + element * dtype_size(tensor->dtype);
}

static bsk_tensor lay_out(bsk_dtype dtype, int rank, const int64_t *shape,
                          struct placement placement) {
    bsk_tensor tensor = bsk_array(NULL, dtype, rank, shape);
    bool transposed = placement.transposed && rank > 1;
    if (transposed)
        tensor = bsk_transpose(tensor, rank - 2, rank - 1);
    int64_t stride = 1 + placement.gap;
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.stride[axis] = stride;
        stride = stride * max64(tensor.shape[axis], 1) + (axis == rank - 1 ? placement.padding : 0);
    }
    return transposed ? bsk_transpose(tensor, rank - 2, rank - 1) : tensor;
}

bool mirror_create(struct venue venue, bsk_dtype dtype, int rank, const int64_t *shape,
                   struct placement placement, struct mirror *mirror, struct error *error) {
    bsk_tensor tensor = lay_out(dtype, rank, shape, placement);
    size_t start = GUARD_BYTES + (size_t)(placement.offset * dtype_size(dtype));
    uint64_t extent;
    if (!tensor_measure(&tensor, &extent, error))
        return false;
    *mirror = (struct mirror){venue, tensor, tensor, .bytes = start + extent + GUARD_BYTES};
    mirror->host_base = malloc(mirror->bytes);
    if (!mirror->host_base)
        return fail_no_memory(error);
    memset(mirror->host_base, POISON, mirror->bytes);
    mirror->host.data = mirror->host_base + start;
    if (!venue.client)
        return true;
    if (is_registered(venue) ? !device_allocate(mirror, error)
                             : !succeeded(bsk_alloc(venue.client, venue.memory, mirror->bytes,
                                                    (void **)&mirror->shared_base),
                                          error))
        return false;
    mirror->shared.data = mirror->shared_base + start;
    return true;
}

void mirror_destroy(struct mirror *mirror) {
    if (mirror->shared_base && is_registered(mirror->venue))
        device_free(mirror);
    else if (mirror->shared_base)
        bsk_free(mirror->venue.client, mirror->shared_base);
    free(mirror->host_base);
    *mirror = (struct mirror){0};
}

struct mirror mirror_rows(const struct mirror *mirror, int64_t first, int64_t count) {
    struct mirror view = *mirror;
    int64_t row_bytes = mirror->host.stride[0] * dtype_size(mirror->host.dtype);
    view.host.shape[0] = view.shared.shape[0] = count;
    view.host.data = view.host_base = (char *)mirror->host.data + first * row_bytes;
    view.shared.data = view.shared_base = (char *)mirror->shared.data + first * row_bytes;
    view.bytes = (size_t)(count * row_bytes);
    return view;
}

void mirror_randomise(const struct mirror *mirror, struct random *random) {
    const bsk_tensor *tensor = &mirror->host;
    int axis = line_axis(tensor);
    for (int64_t line = 0; line < line_count(tensor); line++)
        random_fill(random, line_start(tensor, line), tensor->dtype, tensor->shape[axis],
                    tensor->stride[axis]);
}

bool mirror_upload(const struct mirror *mirror, struct error *error) {
    return !mirror->shared_base || copy(mirror, mirror->shared_base, mirror->host_base, error);
}

static bool is_poison(const char *from, const char *to) {
    return from >= to ||
           (*from == (char)POISON && !memcmp(from, from + 1, (size_t)(to - from - 1)));
}

static bool guards_are_whole(const struct mirror *mirror) {
    const bsk_tensor *tensor = &mirror->host;
    int axis = line_axis(tensor);
    int size = dtype_size(tensor->dtype);
    int64_t run = tensor->stride[axis] == 1 ? tensor->shape[axis] : 1; /* elements with no gap */
    const char *checked = mirror->host_base;
    for (int64_t line = 0; line < line_count(tensor); line++) {
        const char *start = line_start(tensor, line);
        for (int64_t i = 0; i < tensor->shape[axis]; i += run) {
            const char *element = start + i * tensor->stride[axis] * size;
            if (!is_poison(checked, element))
                return false;
            checked = element + run * size;
        }
    }
    return is_poison(checked, mirror->host_base + mirror->bytes);
}

bool mirror_refresh(const struct mirror *mirror, const char *name, struct error *error) {
    return copy(mirror, mirror->host_base, mirror->shared_base, error) &&
           (guards_are_whole(mirror) ||
            fail(error, BSK_SYSTEM, "bytes outside %s's elements were overwritten", name));
}

bool mirror_download(const struct mirror *mirror, const char *name, struct mirror *result,
                     struct error *error) {
    *result = (struct mirror){.host = mirror->host, .bytes = mirror->bytes};
    result->host_base = malloc(mirror->bytes);
    if (!result->host_base)
        return fail_no_memory(error);
    result->host.data = result->host_base + ((char *)mirror->host.data - mirror->host_base);
    result->venue = mirror->venue;
    result->shared_base = mirror->shared_base;
    bool ok = mirror_refresh(result, name, error);
    result->shared_base = NULL;
    return ok;
}

bool mirror_checksum(const struct mirror *mirror, struct checksum *checksum, struct error *error) {
    struct mirror copy;
    uint64_t bytes;
    bool ok = mirror_download(mirror, "the output", &copy, error) &&
              tensor_measure(&copy.host, &bytes, error);
    if (ok)
        snprintf(checksum->text, sizeof checksum->text, "%016" PRIx64,
                 hash_of(copy.host.data, bytes));
    mirror_destroy(&copy);
    return ok;
}

bool mirror_is_written(const struct mirror *mirror) {
    const bsk_tensor *tensor = &mirror->host;
    const float *value = number_table(tensor->dtype);
    int axis = line_axis(tensor);
    bool written = true;
    for (int64_t line = 0; line < line_count(tensor); line++) {
        const uint16_t *start = (const uint16_t *)line_start(tensor, line);
        for (int64_t i = 0; i < tensor->shape[axis]; i++)
            written &= !isnan(value[start[i * tensor->stride[axis]]]);
    }
    return written;
}

double mirror_get(const struct mirror *mirror, int64_t i, int64_t j, int64_t k, int64_t l) {
    return number_load(mirror_at(mirror, i, j, k, l), mirror->host.dtype);
}
