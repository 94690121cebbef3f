/* Tensors in memory of their own, and the types that files hold. */
#pragma once

#include "base/tensor.h"

#include <bsk/bsk.h>

/* A file may hold these too, though libbsk takes neither. */
#define FILE_F64 ((bsk_dtype)64)
#define FILE_E8M0 ((bsk_dtype)65) /* a power of two, as a scale */

static inline int file_dtype_size(bsk_dtype dtype) {
    return dtype == FILE_F64 ? 8 : dtype == FILE_E8M0 ? 1 : dtype_size(dtype);
}

static inline bool file_dtype_is_float(bsk_dtype dtype) {
    return dtype_is_half(dtype) || dtype == BSK_F32 || dtype == FILE_F64;
}

/* Contiguous, and zeros. free() takes its data. */
bool array_create(bsk_dtype dtype, int rank, const int64_t *shape, bsk_tensor *array,
                  struct error *error);

/* Likewise, in huge pages where it can be. That saves page faults if all of it is written. */
bool array_create_huge(bsk_dtype dtype, int rank, const int64_t *shape, bsk_tensor *array,
                       struct error *error);

/* These two take a float or an index type, and count elements from the first. */
double array_get(const bsk_tensor *array, int64_t index);
void array_set(const bsk_tensor *array, int64_t index, double value);

/* The same, but it fails for a finite value that the type cannot hold. */
bool array_set_checked(const bsk_tensor *array, int64_t index, double value, struct error *error);

/* What rounding has done to a matrix, as squared Frobenius norms. All zeros is nothing so far. */
struct rounding {
    long double norm, change;
};

/* Like array_set_checked(), and it counts the change. */
bool array_set_rounded(const bsk_tensor *array, int64_t index, double value,
                       struct rounding *rounding, struct error *error);

/* Fails if the change is more than 2^-7 of the norm, which only underflow can cause. */
bool rounding_check(const struct rounding *rounding, bsk_dtype dtype, struct error *error);

/* From one float type to another, in place of the first, with both of those checks. */
bool array_convert(bsk_tensor *array, bsk_dtype dtype, struct error *error);

/* Of a matrix, or of each in a batch, in place of the first. */
bool array_transpose(bsk_tensor *array, struct error *error);

/* Frees the data of each of its tensors. */
void spec_free(bsk_weight_spec *spec);
