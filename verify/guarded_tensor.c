#include "verify/guarded_tensor.h"

#include "base/hash.h"

#include <inttypes.h>
#include <stdio.h>

#include "verify/number.h"

#include <math.h>
#include <stdlib.h>

enum { GUARD_BYTES = 1024 };

#ifdef BSK_CUDA
#include "verify/cuda.h"

static bool device_allocate(struct guarded_tensor *guarded, struct error *error) {
    return check_cuda(cudaMalloc((void **)&guarded->shared_base, guarded->bytes), error) &&
           succeeded(bsk_register(guarded->target.client, guarded->shared_base + GUARD_BYTES),
                     error);
}

static void device_free(const struct guarded_tensor *guarded) {
    bsk_unregister(guarded->target.client, guarded->shared_base);
    cudaFree(guarded->shared_base);
}

static bool device_copy(void *to, const void *from, size_t bytes, struct error *error) {
    return check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), error) &&
           check_cuda(cudaStreamSynchronize(NULL), error);
}
#else
static bool device_allocate(struct guarded_tensor *guarded, struct error *error) {
    (void)guarded;
    return fail(error, BSK_UNSUPPORTED, "this program was built without the CUDA Toolkit");
}

static void device_free(const struct guarded_tensor *guarded) {
    (void)guarded;
}

static bool device_copy(void *to, const void *from, size_t bytes, struct error *error) {
    (void)to;
    (void)from;
    (void)bytes;
    return device_allocate(NULL, error);
}
#endif

static bool is_registered(struct memory_target target) {
    return target.memory == BSK_MEMORY_DEVICE && target.cuda_malloc;
}

static bool copy(const struct guarded_tensor *guarded, void *to, const void *from,
                 struct error *error) {
    if (guarded->target.memory == BSK_MEMORY_DEVICE)
        return device_copy(to, from, guarded->bytes, error);
    memcpy(to, from, guarded->bytes);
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

bool guarded_create(struct memory_target target, bsk_dtype dtype, int rank, const int64_t *shape,
                    struct placement placement, struct guarded_tensor *guarded,
                    struct error *error) {
    bsk_tensor tensor = lay_out(dtype, rank, shape, placement);
    size_t start = GUARD_BYTES + (size_t)(placement.offset * dtype_size(dtype));
    uint64_t extent;
    if (!tensor_measure(&tensor, &extent, error))
        return false;
    *guarded =
        (struct guarded_tensor){target, tensor, tensor, .bytes = start + extent + GUARD_BYTES};
    guarded->host_base = malloc(guarded->bytes);
    if (!guarded->host_base)
        return fail_no_memory(error);
    memset(guarded->host_base, POISON, guarded->bytes);
    guarded->host.data = guarded->host_base + start;
    if (!target.client)
        return true;
    if (is_registered(target) ? !device_allocate(guarded, error)
                              : !succeeded(bsk_alloc(target.client, target.memory, guarded->bytes,
                                                     (void **)&guarded->shared_base),
                                           error))
        return false;
    guarded->shared.data = guarded->shared_base + start;
    return true;
}

void guarded_destroy(struct guarded_tensor *guarded) {
    if (guarded->shared_base && is_registered(guarded->target))
        device_free(guarded);
    else if (guarded->shared_base)
        bsk_free(guarded->target.client, guarded->shared_base);
    free(guarded->host_base);
    *guarded = (struct guarded_tensor){0};
}

struct guarded_tensor guarded_rows(const struct guarded_tensor *guarded, int64_t first,
                                   int64_t count) {
    struct guarded_tensor view = *guarded;
    int64_t row_bytes = guarded->host.stride[0] * dtype_size(guarded->host.dtype);
    view.host.shape[0] = view.shared.shape[0] = count;
    view.host.data = view.host_base = (char *)guarded->host.data + first * row_bytes;
    view.shared.data = view.shared_base = (char *)guarded->shared.data + first * row_bytes;
    view.bytes = (size_t)(count * row_bytes);
    return view;
}

void guarded_randomise(const struct guarded_tensor *guarded, struct random *random) {
    const bsk_tensor *tensor = &guarded->host;
    int axis = line_axis(tensor);
    for (int64_t line = 0; line < line_count(tensor); line++)
        random_fill(random, line_start(tensor, line), tensor->dtype, tensor->shape[axis],
                    tensor->stride[axis]);
}

bool guarded_upload(const struct guarded_tensor *guarded, struct error *error) {
    return !guarded->shared_base || copy(guarded, guarded->shared_base, guarded->host_base, error);
}

static bool is_poison(const char *from, const char *to) {
    return from >= to ||
           (*from == (char)POISON && !memcmp(from, from + 1, (size_t)(to - from - 1)));
}

static bool guards_are_whole(const struct guarded_tensor *guarded) {
    const bsk_tensor *tensor = &guarded->host;
    int axis = line_axis(tensor);
    int size = dtype_size(tensor->dtype);
    int64_t run = tensor->stride[axis] == 1 ? tensor->shape[axis] : 1; /* elements with no gap */
    const char *checked = guarded->host_base;
    for (int64_t line = 0; line < line_count(tensor); line++) {
        const char *start = line_start(tensor, line);
        for (int64_t i = 0; i < tensor->shape[axis]; i += run) {
            const char *element = start + i * tensor->stride[axis] * size;
            if (!is_poison(checked, element))
                return false;
            checked = element + run * size;
        }
    }
    return is_poison(checked, guarded->host_base + guarded->bytes);
}

bool guarded_refresh(const struct guarded_tensor *guarded, const char *name, struct error *error) {
    return copy(guarded, guarded->host_base, guarded->shared_base, error) &&
           (guards_are_whole(guarded) ||
            fail(error, BSK_SYSTEM, "bytes outside %s's elements were overwritten", name));
}

bool guarded_download(const struct guarded_tensor *guarded, const char *name,
                      struct guarded_tensor *result, struct error *error) {
    *result = (struct guarded_tensor){.host = guarded->host, .bytes = guarded->bytes};
    result->host_base = malloc(guarded->bytes);
    if (!result->host_base)
        return fail_no_memory(error);
    result->host.data = result->host_base + ((char *)guarded->host.data - guarded->host_base);
    result->target = guarded->target;
    result->shared_base = guarded->shared_base;
    bool ok = guarded_refresh(result, name, error);
    result->shared_base = NULL;
    return ok;
}

bool guarded_checksum(const struct guarded_tensor *guarded, struct checksum *checksum,
                      struct error *error) {
    struct guarded_tensor copy;
    uint64_t bytes;
    bool ok = guarded_download(guarded, "the output", &copy, error) &&
              tensor_measure(&copy.host, &bytes, error);
    if (ok)
        snprintf(checksum->text, sizeof checksum->text, "%016" PRIx64,
                 hash_of(copy.host.data, bytes));
    guarded_destroy(&copy);
    return ok;
}

bool guarded_is_written(const struct guarded_tensor *guarded) {
    const bsk_tensor *tensor = &guarded->host;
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

double guarded_get(const struct guarded_tensor *guarded, int64_t i, int64_t j, int64_t k,
                   int64_t l) {
    return number_load(guarded_at(guarded, i, j, k, l), guarded->host.dtype);
}
