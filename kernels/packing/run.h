/* Loads a run from memory, in ways that let a kernel keep it in registers. */
#pragma once

#include "kernels/formats/codec.h"

/* Before a loop that is rare or long. Unrolled, it would only make the kernels slow to compile. */
#ifdef __CUDA_ARCH__
#define ROLLED _Pragma("unroll 1")
#else
#define ROLLED
#endif

/* run[index] = value, where the index is not a constant. */
HOST_DEVICE void run_set(element *run, int index, element value) {
#ifdef __CUDA_ARCH__
    for (int i = 0; i < QUANTISED_RUN; i++)
        run[i] = i == index ? value : run[i];
#else
    run[index] = value;
#endif
}

/* Loads `count` elements of a row from `from` on, and makes the rest of the run zeros. */
HOST_DEVICE void run_load(element *run, const struct matrix *values, const char *from, int count) {
    bsk_dtype dtype = values->dtype;
    int size = dtype_is_half(dtype) ? 2 : 1;
    if (count == QUANTISED_RUN && values->col_stride == 1 && is_wide_aligned(from)) {
        load_eight(run, from, dtype);
        load_eight(run + 8, from + 8 * size, dtype);
        return;
    }
    for (int i = 0; i < QUANTISED_RUN; i++)
        run[i] = 0;
    ROLLED
    for (int i = 0; i < count; i++)
        run_set(run, i, element_load(from + i * values->col_stride * size, dtype));
}
