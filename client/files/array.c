#include "client/files/array.h"

#include "kernels/common/scalar.h"

#include <inttypes.h>
#include <stdlib.h>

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

double array_get(const bsk_tensor *array, int64_t index) {
    const void *at = (const char *)array->data + index * file_dtype_size(array->dtype);
    if (array->dtype == FILE_F64)
        return *(const double *)at;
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

bool array_convert(bsk_tensor *array, bsk_dtype dtype, struct error *error) {
    bsk_tensor made;
    if (array->dtype == dtype)
        return true;
    if (!array_create(dtype, array->rank, array->shape, &made, error))
        return false;
    int64_t cols = tensor_length(array, 1);
    for (int64_t i = 0, count = tensor_elements(array); i < count; i++) {
        if (!array_set_checked(&made, i, array_get(array, i), error)) {
            free(made.data);
            return fail_within(error, "row %" PRId64 ", column %" PRId64, i / cols, i % cols);
        }
    }
    free(array->data);
    *array = made;
    return true;
}

void spec_free(bsk_weight_spec *spec) {
    bsk_tensor *all[] = {&spec->values, &spec->row_offsets, &spec->columns, &spec->scales,
                         &spec->block_scales};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        free(all[i]->data);
        *all[i] = (bsk_tensor){0};
    }
}
