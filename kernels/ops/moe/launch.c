/* Only a job that runs in slices needs `inner`, to keep the activations from one to the next. */
#include "kernels/ops/moe/activate.h"
#include "kernels/ops/moe/moe.h"

static bool run_gate_up(const struct pass *pass, struct range cols, bool gathers,
                        struct error *error) {
    struct grouped_product products[MERGED_JOBS];
    for (int32_t i = 0; i < pass->launch.count; i++)
        products[i] = moe_of(&pass->launch, i)->gate_up;
    struct range rows[MOST_ROW_RANGES];
    int count = moe_gate_up_rows(&pass->launch, cols, rows);
    bool ok = pass_gather(pass, products, error);
    for (int i = 0; ok && i < count; i++)
        ok = pass_multiply(pass, products, rows[i], error);
    return ok && pass_activate(pass, cols, gathers, error);
}

static bool run_down(const struct pass *pass, struct range cols, bool is_gathered,
                     struct error *error) {
    struct grouped_product products[MERGED_JOBS];
    struct combined outputs[MERGED_JOBS];
    for (int32_t i = 0; i < pass->launch.count; i++) {
        const struct moe *job = moe_of(&pass->launch, i);
        products[i] = job->down;
        outputs[i] =
            (struct combined){bias_after_gemm(pass, &job->down), job->weights, job->y, job->beta};
        outputs[i].y.batch_stride = job->y.row_stride; /* as the combine counts tokens */
    }
    return (is_gathered || pass_gather(pass, products, error)) &&
           pass_multiply(pass, products, cols, error) &&
           pass_combine(pass, outputs, pass_sums(pass, products), cols, error);
}

static bool run_pass(const struct pass *pass, struct error *error) {
    const struct moe *moe = moe_of(&pass->launch, 0);
    struct range parts = pass->launch.parts;
    struct range inner = moe_inner_cols(moe, parts);
    struct range y = moe_y_cols(moe, parts);
    bool has_inner = inner.begin < inner.end;
    bool is_whole = has_inner && parts.end - parts.begin == moe->routing.chunk_parts;
    return (!has_inner || run_gate_up(pass, inner, is_whole, error)) &&
           (y.begin >= y.end || run_down(pass, y, is_whole, error));
}

bool moe_launch(const struct gpu_context *context, const struct launch *launch,
                struct kernel_status *statuses, struct error *error) {
    const struct moe *moe = moe_of(launch, 0);
    struct grouped_op op = {&moe->gate_up, &moe->down, moe->y.dtype, run_pass};
    return pass_launch_all(context, launch, statuses, &op, error);
}
