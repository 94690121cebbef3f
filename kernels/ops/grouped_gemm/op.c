/* The grouped GEMM: each token times each of the experts that it has chosen. */
#include "kernels/common/scalar.h"
#include "kernels/ops/grouped_gemm/cpu.h"
#include "kernels/ops/grouped_gemm/grouped_gemm.h"
#include "kernels/ops/grouped_gemm/signature.h"

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_grouped_gemm *asked = (const bsk_grouped_gemm *)given;
    struct grouped_operands operands = {"weight", asked->weight, OPERAND(asked, x),
                                        OPERAND(asked, bias)};
    struct grouped_gemm gemm = {.y = matrix_of(&asked->y)};
    if (!grouped_check_routing(&asked->experts, &gemm.routing, error) ||
        !grouped_check_product(&operands, context, &gemm.routing, &gemm.product, error))
        return false;
    const int64_t shape[] = {gemm.routing.tokens, gemm.routing.k, gemm.product.weight->rows};
    gemm.routing.chunk_parts = product_parts(&gemm.product, shape[2]);
    grouped_describe_job(&gemm.routing, &gemm.product, NULL, job);
    JOB_SET_PARAMETERS(job, gemm);
    return operand_expect_lengths(&OPERAND(asked, y), shape, "[tokens, k, the weight's rows]",
                                  error);
}

static void store(const struct launch *launch, struct choice choice, int64_t feature, float value) {
    const struct matrix *y = &grouped_gemm_of(launch, choice.job)->y;
    scalar_store(matrix_at(y, choice.token, choice.slot, feature), y->dtype, value);
}

static void run_part(const struct grouped_cpu *cpu, struct range part) {
    const struct launch *launch = cpu->launch;
    struct grouped_product products[MERGED_JOBS];
    for (int32_t job = 0; job < launch->count; job++)
        products[job] = grouped_gemm_of(launch, job)->product;
    const struct grouped_product *first = &grouped_gemm_of(launch, 0)->product;
    struct range features = product_outputs(first, first->weight->rows, part);
    for (int32_t i = 0; i < cpu->skipped; i++)
        for (int64_t feature = features.begin; feature < features.end; feature++)
            store(launch, cpu->choices[i], feature, 0);
    for (struct expert_tile tile = {.products = products}; tile_next(cpu, &tile);) {
        tile_multiply(&tile, features);
        for (int32_t i = 0; i < tile.count; i++)
            for (int64_t feature = features.begin; feature < features.end; feature++)
                store(launch, tile.choices[i], feature, tile_result(&tile, i, feature));
    }
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    const struct packed_weight *weight = grouped_gemm_of(launch, 0)->product.weight;
    grouped_run_cpu(launch, statuses, max64(weight->rows, weight->cols), run_part);
}

const struct op grouped_gemm_op = {
    .signature = &grouped_gemm_signature,
    .label = "bsk grouped_gemm",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = grouped_gemm_launch,
              .kernels = KERNEL_SETS(&sort_kernels, &gather_kernels, &combine_kernels))};
