/* The GEMM operation. packed/ has the kernels for packed weights, and dense/ calls cuBLASLt. */
#include "kernels/ops/gemm/check.h"
#include "kernels/ops/gemm/dense/cpu.h"
#include "kernels/ops/gemm/launch.h"
#include "kernels/ops/gemm/packed/cpu.h"
#include "kernels/ops/gemm/signature.h"

static void run_cpu(const struct launch *launch, struct kernel_status *status) {
    struct gemm gemms[MERGED_JOBS];
    int count = launch_gemms(launch, gemms);
    (void)status;
    if (gemms->variant)
        packed_run_cpu(gemms, count, launch->parts);
    else
        dense_run_cpu(gemms, launch->parts);
}

const struct op gemm_op = {
    .signature = &gemm_signature,
    .label = "bsk gemm",
    .capabilities = {"weight.dense", "weight.bsr", "weight.2:4", "weight.scattered"},
    .check = gemm_check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = gemm_launch, .kernels = gemm_kernels, .start = gemm_start,
              .warm = gemm_warm, .stop = gemm_stop)};
