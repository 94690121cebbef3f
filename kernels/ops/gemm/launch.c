#include "kernels/ops/gemm/launch.h"

#include "kernels/ops/gemm/dense/cublas.h"
#include "kernels/ops/gemm/dense/launch.h"
#include "kernels/ops/gemm/dense/passes.h"
#include "kernels/ops/gemm/packed/coo.h"
#include "kernels/ops/gemm/packed/kernel_table.h"
#include "kernels/ops/gemm/packed/launch.h"
#include "kernels/ops/gemm/packed/reduce.h"

const struct kernel_set *const gemm_kernels[] = {&stream_reduce_kernels, &coo_kernels,
                                                 &dense_pass_kernels, FORMAT_KERNEL_SETS NULL};

bool gemm_start(struct gpu *gpu, struct error *error) {
    return packed_start(gpu, error) && cublas_start(gpu, error);
}

bool gemm_warm(const struct gpu_context *context, struct error *error) {
    return cublas_warm(context, error);
}

void gemm_stop(struct gpu *gpu) {
    cublas_stop(gpu);
}

bool gemm_launch(const struct gpu_context *context, const struct launch *launch,
                 struct kernel_status *status, struct error *error) {
    struct gemm gemms[MERGED_JOBS];
    int count = launch_gemms(launch, gemms);
    (void)status;
    return gemms->variant ? packed_launch(context, gemms, count, launch->parts, error)
                          : dense_launch(context, gemms, launch->parts, launch->whole, error);
}
