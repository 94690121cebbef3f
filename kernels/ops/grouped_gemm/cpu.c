#include "kernels/ops/grouped_gemm/cpu.h"

#include "kernels/ops/gemm/cpu_block.h"
#include "kernels/ops/gemm/packed/cpu.h"
#include "kernels/ops/quantise/quantise.h"

#include <stdlib.h>

static int by_expert(const void *left, const void *right) {
    const struct choice *a = left;
    const struct choice *b = right;
    return a->expert != b->expert ? a->expert - b->expert : a->place - b->place;
}

static int32_t read_expert(const struct routing *routing, int32_t token, int32_t slot,
                           struct kernel_status *status) {
    int64_t expert = read_index_once(matrix_at(&routing->chosen, 0, token, slot),
                                     routing->chosen.dtype == BSK_I64);
    return checked_expert(expert, routing->experts, token, status);
}

static void sort_choices(struct grouped_cpu *cpu, int64_t chunk, struct kernel_status *statuses) {
    cpu->count = cpu->skipped = 0;
    for (int32_t job = 0; job < cpu->launch->count; job++) {
        const struct routing *routing = routing_of(cpu->launch, job);
        int64_t end = min64((chunk + 1) * chunk_tokens(routing), routing->tokens);
        for (int32_t token = (int32_t)(chunk * chunk_tokens(routing)); token < end; token++) {
            for (int32_t slot = 0; slot < routing->k; slot++, cpu->count++) {
                int32_t expert = read_expert(routing, token, slot, &statuses[job]);
                cpu->choices[cpu->count] = (struct choice){expert, job, token, slot, cpu->count};
                cpu->skipped += expert == SKIPPED;
            }
        }
    }
    qsort(cpu->choices, (size_t)cpu->count, sizeof *cpu->choices, by_expert);
}

static bool allocate(struct grouped_cpu *cpu, int64_t max_width) {
    int64_t all = 0;
    for (int i = 0; i < cpu->launch->count; i++) {
        const struct routing *routing = routing_of(cpu->launch, i);
        all += (int64_t)routing->tokens * routing->k;
    }
    size_t choices = (size_t)max64(min64(all, CHUNK_CHOICES), 1);
    size_t tile = (size_t)(CPU_BLOCK_TOKENS * max64(max_width, 1));
    cpu->choices = malloc(choices * sizeof *cpu->choices);
    cpu->outputs = malloc(choices * FINE_GROUP * sizeof *cpu->outputs);
    cpu->x = malloc(tile * sizeof *cpu->x);
    cpu->x_scales = malloc((tile / SCALE_BLOCK + CPU_BLOCK_TOKENS) * sizeof *cpu->x_scales);
    cpu->sums = malloc(tile * sizeof *cpu->sums);
    return cpu->choices && cpu->outputs && cpu->x && cpu->x_scales && cpu->sums;
}

void grouped_run_cpu(const struct launch *launch, struct kernel_status *statuses, int64_t max_width,
                     void (*run_part)(const struct grouped_cpu *cpu, struct range part)) {
    const struct routing *routing = routing_of(launch, 0);
    struct grouped_cpu cpu = {launch};
    bool has_memory = allocate(&cpu, max_width);
    for (int64_t part = launch->parts.begin; has_memory && part < launch->parts.end; part++) {
        if (part == launch->parts.begin || part % routing->chunk_parts == 0)
            sort_choices(&cpu, part / routing->chunk_parts, statuses);
        int64_t in_chunk = part % routing->chunk_parts;
        run_part(&cpu, (struct range){in_chunk, in_chunk + 1});
    }
    for (int i = 0; !has_memory && i < launch->count; i++)
        statuses[i].fault.kind = FAULT_NO_MEMORY;
    free(cpu.choices);
    free(cpu.outputs);
    free(cpu.x);
    free(cpu.x_scales);
    free(cpu.sums);
}

static struct gemm tile_gemm(const struct grouped_cpu *cpu, const struct expert_tile *tile) {
    const struct packed_weight *weight = tile->products->weight;
    struct gathered gathered = {
        {(char *)cpu->x, gathered_dtype(tile->products), 0, weight->cols, 1},
        cpu->x_scales,
        (int32_t)weight->cols,
        scale_groups(weight)};
    return gathered_gemm(weight, &gathered, tile->count,
                         (struct matrix){(char *)cpu->sums, BSK_F32, 0, weight->rows, 1});
}

static void gather(const struct expert_tile *tile, int32_t index) {
    const struct gemm *gemm = &tile->gemm;
    struct choice choice = tile->choices[index];
    struct matrix from = matrix_from(tile->products[choice.job].x, choice.token, choice.slot, 0);
    struct matrix to = matrix_from(gemm->x, 0, index, 0);
    if (to.dtype == from.dtype) {
        if (gemm->depth) /* or x may have no address */
            load_elements((element *)to.data, from.data, from.dtype, from.col_stride, gemm->depth);
        return;
    }
    struct matrix scales = gemm->group_scales.data ? gemm->group_scales : gemm->out.token_scales;
    struct quantise quantise = {
        1, 1, gemm->depth, scale_groups(gemm->weight), from, to, matrix_from(scales, 0, index, 0)};
    quantise_token_cpu(&quantise, 0, 0);
}

bool tile_next(const struct grouped_cpu *cpu, struct expert_tile *tile) {
    const struct choice *end = cpu->choices + cpu->count;
    const struct choice *first =
        tile->choices ? tile->choices + tile->count : cpu->choices + cpu->skipped;
    if (first == end)
        return false;
    tile->choices = first;
    tile->count = 1;
    while (tile->count < CPU_BLOCK_TOKENS && first + tile->count < end &&
           first[tile->count].expert == first->expert)
        tile->count++;
    tile->gemm = tile_gemm(cpu, tile);
    for (int32_t i = 0; i < tile->count; i++)
        gather(tile, i);
    return true;
}

void tile_multiply(const struct expert_tile *tile, struct range features) {
    packed_run_features_cpu(&tile->gemm, tile->choices->expert, features);
}

float tile_result(const struct expert_tile *tile, int32_t index, int64_t feature) {
    struct choice choice = tile->choices[index];
    const struct matrix *bias = &tile->products[choice.job].bias;
    float sum = *(const float *)matrix_at(&tile->gemm.out.y, 0, index, feature);
    return bias->data ? sum + scalar_load(matrix_at(bias, 0, choice.expert, feature), bias->dtype)
                      : sum;
}
