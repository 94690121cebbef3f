#include "kernels/ops/grouped_gemm/gpu_pass.h"

#include "kernels/ops/gemm/packed/launch.h"
#include "kernels/ops/gemm/packed/tile_schedule.h"

enum { AREA_ALIGNMENT = 256, ROW_ALIGNMENT = 128 }; /* in bytes, and in elements */

/* Scratch memory holds the count of tiles, and then these. */
enum area { BANDS, SORTED, SCALES, X, SUMS, AREAS };

static_assert(7L * GROUPED_MAX_WIDTH * GROUPED_MOST_K * MERGED_JOBS <= GPU_MOST_SCRATCH_BYTES,
              "a token of each job fits, with 16-bit x, FP32 sums, and the rest");

static int64_t row_length(int64_t elements) {
    return round_up(max64(elements, 1), ROW_ALIGNMENT);
}

struct gathered pass_x(const struct pass *pass, const struct grouped_product *product) {
    const struct packed_weight *weight = product->weight;
    return (struct gathered){{pass->x, gathered_dtype(product), 0, row_length(weight->cols), 1},
                             pass->scales,
                             (int32_t)weight->cols,
                             scale_groups(weight)};
}

struct matrix pass_sums(const struct pass *pass, const struct grouped_product *product) {
    return (struct matrix){pass->sums, pass->sums_dtype, 0, row_length(product->weight->rows), 1};
}

bool pass_multiply(const struct pass *pass, const struct grouped_product *product,
                   struct range features, struct error *error) {
    struct gathered x = pass_x(pass, product);
    struct expert_tiles tiles = pass->tiles;
    struct gemm gemm =
        gathered_gemm(product->weight, &x, pass->choices.count, pass_sums(pass, product));
    gemm.experts = &tiles;
    if (pass->launch.count == 1)
        gemm.out.bias = (struct matrix){product->bias.data, product->bias.dtype,
                                        product->bias.row_stride, 0, product->bias.col_stride};
    tiling_apply(&pass->tiling, &gemm);
    int64_t groups = max64(gemm.variant->cluster_groups, 1);
    int64_t part_rows = groups * product->weight->form.group_rows;
    tiles.first_group = (int32_t)(features.begin / part_rows * groups);
    tiles.groups = (int32_t)(ceil_div(features.end, part_rows) * groups) - tiles.first_group;
    return packed_launch(pass->context, &gemm, 1, (struct range){0, packed_parts(&gemm)}, error);
}

/* The most that a choice takes of each area. A tile has at least one choice. */
static void measure_choice(const struct pass *pass, const struct grouped_op *op,
                           int64_t bytes[AREAS]) {
    const struct grouped_product *products[] = {op->first, op->second};
    bytes[BANDS] = sizeof(struct expert_band);
    bytes[SORTED] = sizeof(struct sorted_choice);
    bytes[SCALES] = bytes[X] = bytes[SUMS] = 0;
    for (size_t i = 0; i < COUNT_OF(products); i++) {
        struct gathered x = pass_x(pass, products[i]);
        struct matrix sums = pass_sums(pass, products[i]);
        bytes[SCALES] = max64(bytes[SCALES], x.groups * (int64_t)sizeof *x.scales);
        bytes[X] = max64(bytes[X], x.x.row_stride * dtype_size(x.x.dtype));
        bytes[SUMS] = max64(bytes[SUMS], sums.row_stride * dtype_size(sums.dtype));
    }
}

static int64_t most_choices(const struct pass *pass, const struct grouped_op *op) {
    int64_t bytes[AREAS];
    int64_t total = 0;
    measure_choice(pass, op, bytes);
    for (int area = 0; area < AREAS; area++)
        total += bytes[area];
    return (GPU_MOST_SCRATCH_BYTES - (1 + AREAS) * AREA_ALIGNMENT) / total;
}

static bool find_scratch(struct pass *pass, const struct grouped_op *op, struct error *error) {
    int64_t bytes[AREAS];
    int64_t starts[AREAS + 1] = {AREA_ALIGNMENT};
    char *scratch;
    measure_choice(pass, op, bytes);
    for (int area = 0; area < AREAS; area++)
        starts[area + 1] =
            starts[area] + round_up(bytes[area] * pass->choices.count, AREA_ALIGNMENT);
    if (!pass->context->scratch(pass->context, (size_t)starts[AREAS], &scratch, error))
        return false;
    pass->tiles.count = (int32_t *)scratch;
    pass->tiles.bands = (struct expert_band *)(scratch + starts[BANDS]);
    pass->choices.sorted = (struct sorted_choice *)(scratch + starts[SORTED]);
    pass->scales = (float *)(scratch + starts[SCALES]);
    pass->x = scratch + starts[X];
    pass->sums = scratch + starts[SUMS];
    return true;
}

/* Each job may have fewer tokens than the range. */
static void take_tokens(struct pass *pass, struct range tokens) {
    pass->choices = (struct choices){.first_token = (int32_t)tokens.begin};
    pass->tokens = 0;
    for (int i = 0; i < pass->launch.count; i++) {
        const struct routing *routing = routing_of(&pass->launch, i);
        int32_t count = (int32_t)max64(min64(tokens.end, routing->tokens) - tokens.begin, 0);
        pass->choices.jobs[i].k = routing->k;
        pass->choices.jobs[i].tokens = count;
        pass->choices.count += count * routing->k;
        pass->tokens += count;
    }
}

static bool launch_pass(struct pass *pass, const struct grouped_op *op, struct error *error) {
    const struct routing *routing = routing_of(&pass->launch, 0);
    int32_t choices = pass->choices.count;
    int32_t experts = (int32_t)min64(routing->experts, choices); /* that may be chosen */
    pass->tiling = tiling_choose(&(struct tiling_problem){
        gpu_card(pass->context->gpu), op->first->weight, op->second->weight, pass->tokens, choices,
        experts, routing->tokens <= GEMM_FEW_TOKENS, pass->sums_dtype});
    pass->tiles.tokens = pass->tiling.tile_tokens;
    pass->tiles.most = experts + (choices - experts) / pass->tiles.tokens;
    return find_scratch(pass, op, error) && pass_sort(pass, error) && op->run(pass, error);
}

/* In passes of about the same length. */
static bool launch_chunk(struct pass *pass, const struct grouped_op *op, struct range tokens,
                         struct error *error) {
    int64_t most = most_choices(pass, op);
    int64_t length = tokens.end - tokens.begin;
    int64_t step = length;
    take_tokens(pass, tokens);
    if (pass->choices.count > most) {
        int64_t choices_a_token = pass->choices.jobs[0].k; /* over the jobs */
        for (int i = 1; i < pass->launch.count; i++)
            choices_a_token += pass->choices.jobs[i].k;
        step = ceil_div(length, ceil_div(length, most / max64(choices_a_token, 1)));
    }
    bool ok = true;
    for (int64_t first = tokens.begin; ok && first < tokens.end; first += step) {
        take_tokens(pass, (struct range){first, min64(first + step, tokens.end)});
        ok = launch_pass(pass, op, error);
    }
    return ok;
}

bool pass_launch_all(const struct gpu_context *context, const struct launch *launch,
                     struct kernel_status *statuses, const struct grouped_op *op,
                     struct error *error) {
    const struct routing *routing = routing_of(launch, 0);
    int64_t tokens = 0;
    for (int i = 0; i < launch->count; i++)
        tokens = max64(tokens, routing_of(launch, i)->tokens);
    struct pass pass = {context, *launch, statuses,
                        .sums_dtype = tokens <= GEMM_FEW_TOKENS ? BSK_F32 : op->y_dtype};
    bool ok = true;
    for (int64_t part = launch->parts.begin; ok && part < launch->parts.end;) {
        int64_t chunk = part / routing->chunk_parts;
        int64_t start = chunk * routing->chunk_parts;
        int64_t end = min64(launch->parts.end, start + routing->chunk_parts);
        int64_t first = chunk * chunk_tokens(routing);
        pass.launch.parts = (struct range){part - start, end - start};
        ok = launch_chunk(
            &pass, op, (struct range){first, min64(first + chunk_tokens(routing), tokens)}, error);
        part = end;
    }
    return ok;
}
