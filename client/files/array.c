#include "client/files/array.h"

#include "kernels/common/scalar.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE_BYTES = 2 << 20, TRANSPOSED_ROWS = 16 /* at a time, to fill cache lines */ };

bool array_create(bsk_dtype dtype, int rank, const int64_t *shape, bsk_tensor *array,
                  struct error *error) {
    size_t bytes = (size_t)file_dtype_size(dtype);
    bool overflows = false;
    for (int i = 0; i < rank; i++)
        overflows |= __builtin_mul_overflow(bytes, (size_t)shape[i], &bytes);
    void *data = overflows ? NULL : calloc(bytes ? bytes : 1, 1);
    if (!data)
        return fail_no_memory(error);
    *array = bsk_array(data, dtype, rank, shape);
    return true;
}

bool array_create_huge(bsk_dtype dtype, int rank, const int64_t *shape, bsk_tensor *array,
                       struct error *error) {
    if (!array_create(dtype, rank, shape, array, error))
        return false;
    int64_t bytes = tensor_elements(array) * file_dtype_size(dtype);
    int64_t head = (int64_t)(-(uintptr_t)array->data % HUGE_PAGE_BYTES);
    int64_t pages = (bytes - head) / HUGE_PAGE_BYTES;
    if (pages > 0)
        madvise((char *)array->data + head, (size_t)pages * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return true;
}

double array_get(const bsk_tensor *array, int64_t index) {
    const void *at = (const char *)array->data + index * file_dtype_size(array->dtype);
    if (array->dtype == FILE_F64)
        return *(const double *)at;
    if (array->dtype == FILE_E8M0)
        return *(const uint8_t *)at == UINT8_MAX ? NAN : ldexp(1, *(const uint8_t *)at - 127);
    if (array->dtype == BSK_I32 || array->dtype == BSK_I64)
        return array->dtype == BSK_I32 ? *(const int32_t *)at : (double)*(const int64_t *)at;
    return scalar_load(at, array->dtype);
}

void array_set(const bsk_tensor *array, int64_t index, double value) {
    void *at = (char *)array->data + index * dtype_size(array->dtype);
    if (array->dtype == BSK_I64)
        *(int64_t *)at = (int64_t)value;
    else
        scalar_store(at, array->dtype, (float)value);
}

bool array_set_checked(const bsk_tensor *array, int64_t index, double value, struct error *error) {
    array_set(array, index, value);
    return !isfinite(value) || isfinite(array_get(array, index)) ||
           fail(error, BSK_INVALID, "%g is too large for %s%s", value, dtype_name(array->dtype),
                array->dtype == BSK_F16 && fabs(value) < 3e38 ? "; bf16 has the range for it" : "");
}

bool array_set_rounded(const bsk_tensor *array, int64_t index, double value,
                       struct rounding *rounding, struct error *error) {
    if (!array_set_checked(array, index, value, error))
        return false;
    if (isfinite(value)) {
        long double change = array_get(array, index) - value;
        rounding->norm += (long double)value * value;
        rounding->change += change * change;
    }
    return true;
}

bool rounding_check(const struct rounding *rounding, bsk_dtype dtype, struct error *error) {
    long double norm = sqrtl(rounding->norm);
    long double change = sqrtl(rounding->change);
    return change <= norm * 0x1p-7 ||
           fail(error, BSK_INVALID,
                "its values are too small for %s, which changes them by %.3Lg%% of their norm%s",
                dtype_name(dtype), 100 * change / norm,
                dtype == BSK_F16 && norm > FLT_MIN ? "; bf16 has the range for them" : "");
}

/* One matrix of a batch: `count` elements from `first`. */
static bool convert_matrix(const bsk_tensor *from, const bsk_tensor *to, int64_t first,
                           int64_t count, struct error *error) {
    struct rounding rounding = {0};
    int64_t cols = tensor_length(from, 1);
    for (int64_t i = first; i < first + count; i++)
        if (!array_set_rounded(to, i, array_get(from, i), &rounding, error))
            return fail_within(error, "row %" PRId64 ", column %" PRId64, i / cols, i % cols);
    return rounding_check(&rounding, to->dtype, error);
}

bool array_convert(bsk_tensor *array, bsk_dtype dtype, struct error *error) {
    bsk_tensor made;
    if (array->dtype == dtype)
        return true;
    if (!array_create_huge(dtype, array->rank, array->shape, &made, error))
        return false;
    int64_t count = tensor_length(array, 2) * tensor_length(array, 1);
    for (int64_t first = 0; first < tensor_elements(array); first += count) {
        if (!convert_matrix(array, &made, first, count, error)) {
            free(made.data);
            return false;
        }
    }
    free(array->data);
    *array = made;
    return true;
}

static void transpose_matrix(char *to, const char *from, int64_t rows, int64_t cols, size_t size) {
    for (int64_t first = 0; first < rows; first += TRANSPOSED_ROWS)
        for (int64_t col = 0; col < cols; col++)
            for (int64_t row = first; row < min64(first + TRANSPOSED_ROWS, rows); row++)
                memcpy(to + (size_t)(col * rows + row) * size,
                       from + (size_t)(row * cols + col) * size, size);
}

bool array_transpose(bsk_tensor *array, struct error *error) {
    size_t size = (size_t)file_dtype_size(array->dtype);
    int64_t rows = tensor_length(array, 2);
    int64_t cols = tensor_length(array, 1);
    bsk_tensor view = bsk_transpose(*array, array->rank - 2, array->rank - 1);
    bsk_tensor made;
    if (!array_create_huge(view.dtype, view.rank, view.shape, &made, error))
        return false;
    for (int64_t first = 0; first < tensor_elements(array); first += rows * cols)
        transpose_matrix((char *)made.data + (size_t)first * size,
                         (const char *)array->data + (size_t)first * size, rows, cols, size);
    free(array->data);
    *array = made;
    return true;
}

void spec_free(bsk_weight_spec *spec) {
    bsk_tensor *all[] = {&spec->values, &spec->row_offsets,  &spec->columns,
                         &spec->scales, &spec->block_scales, &spec->zero_points};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        free(all[i]->data);
        *all[i] = (bsk_tensor){0};
    }
}
