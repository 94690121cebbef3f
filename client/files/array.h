/* Tensors in memory of their own, and the types that files hold. */
#pragma once

#include "base/tensor.h"

/* A file may hold this too, though libbsk takes none. */
#define FILE_F64 ((bsk_dtype)64)

static inline int file_dtype_size(bsk_dtype dtype) {
    return dtype == FILE_F64 ? 8 : dtype_size(dtype);
}

static inline bool file_dtype_is_float(bsk_dtype dtype) {
    return dtype_is_half(dtype) || dtype == BSK_F32 || dtype == FILE_F64;
}

/* Contiguous, and zeros. free() takes its data. */
bool array_create(bsk_dtype dtype, int rank, const int64_t *shape, bsk_tensor *array,
                  struct error *error);

/* These two take a float or an index type, and count elements from the first. */
double array_get(const bsk_tensor *array, int64_t index);
void array_set(const bsk_tensor *array, int64_t index, double value);

/* The same, but it fails for a finite value that the type cannot hold. */
bool array_set_checked(const bsk_tensor *array, int64_t index, double value, struct error *error);

/* From one float type to another, in place of the first. */
bool array_convert(bsk_tensor *array, bsk_dtype dtype, struct error *error);

/* Frees the data of each of its tensors. */
void spec_free(bsk_weight_spec *spec);
