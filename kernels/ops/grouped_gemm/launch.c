#include "kernels/ops/grouped_gemm/gpu_pass.h"
#include "kernels/ops/grouped_gemm/grouped_gemm.h"

static bool run_pass(const struct pass *pass, struct error *error) {
    const struct grouped_product *first = &grouped_gemm_of(&pass->launch, 0)->product;
    struct grouped_product products[MERGED_JOBS];
    struct combined outputs[MERGED_JOBS];
    for (int32_t i = 0; i < pass->launch.count; i++) {
        const struct grouped_gemm *job = grouped_gemm_of(&pass->launch, i);
        products[i] = job->product;
        outputs[i] = (struct combined){bias_after_gemm(pass, &job->product), .y = job->y};
    }
    struct range features = product_outputs(first, first->weight->rows, pass->launch.parts);
    return pass_gather(pass, products, error) && pass_multiply(pass, first, features, error) &&
           pass_combine(pass, outputs, pass_sums(pass, first), features, error);
}

bool grouped_gemm_launch(const struct gpu_context *context, const struct launch *launch,
                         struct kernel_status *statuses, struct error *error) {
    const struct grouped_gemm *job = grouped_gemm_of(launch, 0);
    struct grouped_op op = {&job->product, &job->product, job->y.dtype, run_pass};
    return pass_launch_all(context, launch, statuses, &op, error);
}
