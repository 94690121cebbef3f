#include "kernels/bsr/launch.h"

bool bsr_launch(struct gpu *gpu, const struct gemm *gemm, struct range parts, struct error *error) {
    bool tma_can_load_x = gemm->depth > 0 && matrix_is_aligned(&gemm->x);
    return gpu->hopper && tma_can_load_x ? bsr_launch_sm90(gpu, gemm, parts, error)
                                         : bsr_launch_sm80(gpu, gemm, parts, error);
}
