/* Finds the kernel for a product among those of its weight's format. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/formats/grouped/layout.h"
#include "kernels/formats/table.h"
#include "kernels/ops/gemm/gemm.h"

enum kernel_family { KERNEL_PERSISTENT = 1, KERNEL_STREAM_SM90, KERNEL_STREAM_SM80 };

/* What tells the kernels for one format apart. */
struct kernel_shape {
    enum kernel_family family;
    int rows;         /* of a strip; for the portable kernel, of a group */
    int tokens;       /* of a tile, if the family has several */
    bool transposed;  /* x is transposed */
    bool promotes;    /* its FP8 sums, to FP32 */
    bool all_sources; /* it takes more than tile_sources() */
    bool two_sets;    /* of warps, which take turns at the K tiles */
    enum scattering scattered;
    enum known_groups groups;
};

FOLDABLE uint64_t kernel_key(bsk_dtype w, bool two_of_four, bsk_dtype x,
                             struct kernel_shape shape) {
    const int fields[] = {(int)w,
                          two_of_four,
                          (int)x,
                          (int)shape.family,
                          shape.rows / CELL_ROWS,
                          shape.tokens / 16,
                          shape.transposed,
                          shape.promotes | shape.all_sources << 1 | shape.two_sets << 2 |
                              (int)shape.scattered << 3 | (int)shape.groups << 5};
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        key = key << 8 | (uint64_t)fields[i];
    return key;
}

BEGIN_C_LINKAGE

#define DECLARE_KERNELS(name)                                                                      \
    extern const struct kernel_set name##_sm80_kernels, name##_sm90_kernels;
FORMATS(DECLARE_KERNELS)
DECLARE_KERNELS(bitmap)
DECLARE_KERNELS(tiled_coo)
#undef DECLARE_KERNELS

/* For an initialiser: the address of every format's sets, each with a comma after it. */
#define KERNELS_OF_FORMAT(name) &name##_sm80_kernels, &name##_sm90_kernels,
#define FORMAT_KERNEL_SETS                                                                         \
    FORMATS(KERNELS_OF_FORMAT) KERNELS_OF_FORMAT(bitmap) KERNELS_OF_FORMAT(tiled_coo)

/* NULL if there is none. */
const struct kernel *kernel_with_key(uint64_t key);

END_C_LINKAGE

static inline const struct kernel *kernel_for(const struct gemm *gemm, struct kernel_shape shape) {
    struct weight_type type = gemm->weight->type;
    shape.promotes = gemm_promotes(gemm);
    shape.scattered = gemm->weight->form.scattered;
    return kernel_with_key(kernel_key(type.dtype, type.two_of_four, gemm->x.dtype, shape));
}

#ifdef __cplusplus
template <class Format>
constexpr uint64_t kernel_key_of(kernel_shape shape) {
    shape.promotes = Format::PROMOTES;
    shape.scattered = Format::SCATTERED;
    shape.groups = Format::GROUPS;
    return kernel_key(Format::W, Format::SPARSE, Format::X, shape);
}
#endif
