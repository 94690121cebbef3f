#include "kernels/ops/grouped_gemm/cpu.h"
#include "kernels/common/scalar.h"
#include "kernels/formats/layout.h"
#include "kernels/ops/moe/moe.h"

static void store_inner(const struct moe *moe, const struct expert_tile *tile, int32_t index,
                        struct range cols) {
    const struct matrix *inner = &moe->down.x;
    struct choice choice = tile->choices[index];
    for (int64_t col = cols.begin; col < cols.end; col++) {
        int64_t gate = moe->interleaved ? 2 * col : col;
        int64_t up = gate + (moe->interleaved ? 1 : moe->down.weight->cols);
        scalar_store(
            matrix_at(inner, choice.token, choice.slot, col), inner->dtype,
            glu_apply(moe->glu, tile_result(tile, index, gate), tile_result(tile, index, up)));
    }
}

static void run_gate_up(const struct grouped_cpu *cpu, struct range cols) {
    struct grouped_product products[MERGED_JOBS];
    for (int32_t job = 0; job < cpu->launch->count; job++)
        products[job] = moe_of(cpu->launch, job)->gate_up;
    struct range rows[MOST_ROW_RANGES];
    int count = moe_gate_up_rows(cpu->launch, cols, rows);
    for (struct expert_tile tile = {.products = products}; tile_next(cpu, &tile);) {
        for (int i = 0; i < count; i++)
            tile_multiply(&tile, rows[i]);
        for (int32_t i = 0; i < tile.count; i++)
            store_inner(moe_of(cpu->launch, tile.choices[i].job), &tile, i, cols);
    }
}

static float *outputs_of(const struct grouped_cpu *cpu, int32_t place) {
    return cpu->outputs + (ptrdiff_t)place * FINE_GROUP;
}

static void store_weighted(const struct grouped_cpu *cpu, const struct expert_tile *tile,
                           int32_t index, struct range cols) {
    struct choice choice = tile->choices[index];
    const struct matrix *weights = &moe_of(cpu->launch, choice.job)->weights;
    float weight = scalar_load(matrix_at(weights, 0, choice.token, choice.slot), weights->dtype);
    for (int64_t col = cols.begin; col < cols.end; col++)
        outputs_of(cpu, choice.place)[col - cols.begin] = weight * tile_result(tile, index, col);
}

/* A token's sum goes in the order of its choices, so it does not depend on the other tokens. */
static void combine(const struct grouped_cpu *cpu, struct choice first, struct range cols) {
    const struct moe *moe = moe_of(cpu->launch, first.job);
    for (int64_t col = cols.begin; col < cols.end; col++) {
        float sum = 0;
        for (int32_t slot = 0; slot < moe->routing.k; slot++)
            sum += outputs_of(cpu, first.place + slot)[col - cols.begin];
        char *y = matrix_at(&moe->y, 0, first.token, col);
        scalar_store(y, moe->y.dtype,
                     moe->beta == 0 ? sum : sum + moe->beta * scalar_load(y, moe->y.dtype));
    }
}

static void run_down(const struct grouped_cpu *cpu, struct range cols) {
    struct grouped_product products[MERGED_JOBS];
    for (int32_t job = 0; job < cpu->launch->count; job++)
        products[job] = moe_of(cpu->launch, job)->down;
    for (int32_t i = 0; i < cpu->skipped; i++)
        memset(outputs_of(cpu, cpu->choices[i].place), 0, FINE_GROUP * sizeof(float));
    for (struct expert_tile tile = {.products = products}; tile_next(cpu, &tile);) {
        tile_multiply(&tile, cols);
        for (int32_t i = 0; i < tile.count; i++)
            store_weighted(cpu, &tile, i, cols);
    }
    for (int32_t i = 0; i < cpu->count; i++)
        if (cpu->choices[i].slot == 0)
            combine(cpu, cpu->choices[i], cols);
}

static void run_part(const struct grouped_cpu *cpu, struct range part) {
    const struct moe *moe = moe_of(cpu->launch, 0);
    if (part.begin < moe_inner_parts(moe))
        run_gate_up(cpu, moe_inner_cols(moe, part));
    else
        run_down(cpu, moe_y_cols(moe, part));
}

void moe_cpu(const struct launch *launch, struct kernel_status *statuses) {
    const struct packed_weight *gate_up = moe_of(launch, 0)->gate_up.weight;
    grouped_run_cpu(launch, statuses, max64(gate_up->rows, gate_up->cols), run_part);
}
