/* The grouped GEMM in each format, against FP64; and how MoE jobs are sliced, merged and refused.
 */
#include "tests/support/direct.h"
#include "tests/support/gemm_cases.h"
#include "verify/gemm_reference.h"
#include "verify/gemm_rows.h"
#include "verify/number.h"

#include <math.h>

static struct memory_target target;
static struct random draws = {1};

static struct guarded_tensor tensor_of(struct memory_target where, bsk_dtype dtype, int rank,
                                       const int64_t *shape, struct placement placement) {
    struct guarded_tensor tensor;
    assert_works(guarded_create(where, dtype, rank, shape, placement, &tensor, &error) &&
                 guarded_upload(&tensor, &error));
    return tensor;
}

static struct guarded_tensor random_matrix(struct memory_target where, bsk_dtype dtype,
                                           int64_t rows, int64_t cols) {
    struct guarded_tensor matrix =
        tensor_of(where, dtype, 2, (int64_t[]){rows, cols}, (struct placement){.padding = 3});
    guarded_randomise(&matrix, &draws);
    assert_works(guarded_upload(&matrix, &error));
    return matrix;
}

static void set(const struct guarded_tensor *matrix, int64_t row, int64_t col, double value) {
    number_store(guarded_at(matrix, 0, 0, row, col), matrix->host.dtype, value);
}

/* Some are -1. */
static struct guarded_tensor random_choices(struct memory_target where, bsk_dtype dtype,
                                            int64_t tokens, int64_t k, int64_t experts) {
    struct guarded_tensor chosen =
        tensor_of(where, dtype, 2, (int64_t[]){tokens, k}, (struct placement){.gap = 1});
    for (int64_t i = 0; i < tokens * k; i++)
        set(&chosen, i / k, i % k, (double)(random_below(&draws, experts + 1) - 1));
    assert_works(guarded_upload(&chosen, &error));
    return chosen;
}

static struct gemm_problem weight_of(struct gemm_case shape) {
    struct gemm_problem problem;
    shape.tokens = 1;
    shape.stays_sparse = true;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    return problem;
}

/* ---- The grouped GEMM ---- */

/* Small integers, and in each block of columns the largest code, so that quantising is exact. */
static struct guarded_tensor exact_x(const struct gemm_case *shape) {
    struct guarded_tensor x =
        tensor_of(target, shape->in, 2, (int64_t[]){shape->tokens, shape->depth}, shape->x);
    double largest = shape->format.dtype == BSK_I8     ? 127
                     : shape->format.dtype == BSK_E4M3 ? 448
                                                       : 1;
    for (int64_t token = 0; token < shape->tokens; token++)
        for (int64_t col = 0; col < shape->depth; col++)
            set(&x, token, col,
                col % SCALED_SIDE ? (double)(random_below(&draws, 15) - 7) : largest);
    assert_works(guarded_upload(&x, &error));
    return x;
}

struct grouped {
    struct gemm_problem weight;
    struct guarded_tensor x, chosen, bias, y;
};

static void assert_element(const struct grouped *grouped, const struct guarded_tensor *y,
                           const double *x, const double *row, int64_t token, int64_t slot,
                           int64_t feature) {
    int64_t expert = (int64_t)guarded_get(&grouped->chosen, 0, 0, token, slot);
    double want = expert < 0 ? 0 : guarded_get(&grouped->bias, 0, 0, expert, feature);
    double magnitude = fabs(want);
    for (int64_t col = 0; expert >= 0 && col < grouped->weight.shape.depth; col++) {
        double term = row[col] * x[token * grouped->weight.shape.depth + col];
        want += term;
        magnitude += fabs(term);
    }
    double got = guarded_get(y, 0, token, slot, feature);
    double arithmetic = gemm_arithmetic_error(&grouped->weight) * magnitude;
    if (!(fabs(got - want) <= arithmetic + number_rounding(y->host.dtype, want)))
        fail_test("y[%d][%d][%d] is %g, not %g", (int)token, (int)slot, (int)feature, got, want);
}

static void assert_products(const struct grouped *grouped) {
    const struct gemm_case *shape = &grouped->weight.shape;
    const int64_t *lengths = grouped->y.host.shape;
    struct guarded_tensor y;
    double *row = calloc((size_t)shape->depth + 1, sizeof *row);
    double *x = calloc((size_t)(lengths[0] * shape->depth) + 1, sizeof *x);
    assert_non_null(row);
    assert_non_null(x);
    for (int64_t i = 0; i < lengths[0] * shape->depth; i++)
        x[i] = guarded_get(&grouped->x, 0, 0, i / shape->depth, i % shape->depth);
    assert_works(guarded_download(&grouped->y, "y", &y, &error));
    for (int64_t expert = -1; expert < weight_matrices(shape); expert++) {
        for (int64_t feature = 0; feature < shape->features; feature++) {
            weight_row(&grouped->weight, max64(expert, 0), feature, row);
            for (int64_t i = 0; i < lengths[0] * lengths[1]; i++)
                if (guarded_get(&grouped->chosen, 0, 0, i / lengths[1], i % lengths[1]) ==
                    (double)expert)
                    assert_element(grouped, &y, x, row, i / lengths[1], i % lengths[1], feature);
        }
    }
    guarded_destroy(&y);
    free(row);
    free(x);
}

static void run_grouped(struct gemm_case shape, int64_t k) {
    int64_t experts = weight_matrices(&shape);
    struct grouped grouped = {
        weight_of(shape), exact_x(&shape),
        random_choices(target, shape.wide_indices ? BSK_I64 : BSK_I32, shape.tokens, k, experts),
        random_matrix(target, BSK_F32, experts, shape.features),
        tensor_of(target, shape.out, 3, (int64_t[]){shape.tokens, k, shape.features}, shape.y)};
    bsk_grouped_gemm job = bsk_grouped_gemm_job(grouped.weight.job.weight, grouped.x.shared,
                                                grouped.chosen.shared, grouped.y.shared);
    job.bias = grouped.bias.shared;
    assert_ok(bsk_run(target.client, &job.job));
    assert_products(&grouped);
    struct checksum served = take_checksum(&grouped.y);
    map_problem(&grouped.weight);
    assert_ok(run_direct(target.client, &job.job));
    assert_string_equal(take_checksum(&grouped.y).text, served.text);
    struct guarded_tensor *all[] = {&grouped.x, &grouped.chosen, &grouped.bias, &grouped.y};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        guarded_destroy(all[i]);
    gemm_problem_destroy(&grouped.weight);
}

static void run_in_each_format(const struct gemm_case *shapes, size_t count) {
    for (size_t i = 0; i < count * WEIGHT_FORMAT_COUNT; i++) {
        struct gemm_case shape = shapes[i % count];
        shape.weight = every_weight_format[i / count].weight;
        shape.format = every_weight_format[i / count].format;
        run_grouped(shape, 2);
    }
}

TEST(each_format) {
    static const struct gemm_case shapes[] = {
        {SIZE(5, 203, 270), BLOCKS(32, 16, 0.4), .in = BSK_BF16, .out = BSK_F32, .batch = 3},
        {SIZE(3, 70, 38), BLOCKS(3, 7, 0.2), .in = BSK_F16, .out = BSK_BF16, .batch = 2,
         .x = {true, 1, 1, 1}, .y = {true, 1, 1, 1}, .wide_indices = true},
    };
    run_in_each_format(shapes, COUNT_OF(shapes));
}

/* A GPU takes these in split K chunks, in wide streaming tiles, and in persistent ones. */
TEST(each_format_in_each_kernel) {
    static const struct gemm_case shapes[] = {
        {SIZE(20, 130, 8500), BLOCKS(64, 128, 0.9), BF16, .batch = 2},
        {SIZE(140, 300, 140), BLOCKS(64, 64, 0.5), .rows = ROWS_POWER_LAW, BF16, .batch = 5},
        {SIZE(400, 395, 140), BLOCKS(256, 64, 0.7), BF16, .batch = 3},
    };
    run_in_each_format(shapes, COUNT_OF(shapes));
    run_grouped((struct gemm_case){SIZE(400, 600, 512), BLOCKS(32, 32, 0.2), BF16, .batch = 2}, 2);
    run_grouped((struct gemm_case){WEIGHT_DENSE, SIZE(3000, 256, 16), BF16}, 3);
}

#define TO_F32 .in = BSK_F16, .out = BSK_F32

TEST(scattered_non_zeros_in_each_kernel) {
    const int64_t counts[] = {3, 40, 400};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        run_grouped(
            (struct gemm_case){SIZE(counts[i], 256, 200), BLOCKS(1, 1, 0.5), BF16, .batch = 3}, 2);
        run_grouped(
            (struct gemm_case){SIZE(counts[i], 256, 330), BLOCKS(1, 1, 0.1), BF16, .batch = 3}, 2);
        run_grouped(
            (struct gemm_case){SIZE(counts[i], 200, 500), BLOCKS(1, 1, 0.004), BF16, .batch = 3},
            2);
    }
}

TEST(each_form_and_size) {
    run_grouped((struct gemm_case){SIZE(3, 600, 512), BLOCKS(16, 16, 0.05), TO_F32, .batch = 2}, 2);
    run_grouped((struct gemm_case){SIZE(3, 600, 512), BLOCKS(32, 32, 0.2), .rows = ROWS_POWER_LAW,
                                   TO_F32, .batch = 2},
                2);
    run_grouped((struct gemm_case){WEIGHT_DENSE, SIZE(200, 9, 8), TO_F32}, 1);
    run_grouped((struct gemm_case){WEIGHT_DENSE, SIZE(7, 3, 8), TO_F32, .batch = 512}, 8);
    run_grouped((struct gemm_case){WEIGHT_DENSE, SIZE(600, 2, 2), TO_F32, .batch = 2}, 64);
    run_grouped((struct gemm_case){WEIGHT_DENSE, SIZE(0, 9, 8), TO_F32, .batch = 2}, 2);
    run_grouped((struct gemm_case){WEIGHT_DENSE, SIZE(2, 9, 0), TO_F32, .batch = 2}, 2);
    run_grouped((struct gemm_case){WEIGHT_DENSE, SIZE(2, 0, 8), TO_F32, .batch = 2}, 2);
}

/* ---- The MoE job. The Python tests check its arithmetic ---- */

enum { EXPERTS = 4, HIDDEN = 140, INNER = 150, CLIENTS = 3 };

static void publish_weight(const char *name, struct gemm_case shape) {
    struct gemm_problem problem = weight_of(shape);
    assert_ok(bsk_weight_publish(target.client, problem.job.weight, name, 0));
    gemm_problem_destroy(&problem);
}

static void publish_layer(void) {
    publish_weight("gate_up", (struct gemm_case){WEIGHT_DENSE, SIZE(1, 2L * INNER, HIDDEN), BF16,
                                                 .batch = EXPERTS});
    publish_weight("down", (struct gemm_case){SIZE(1, HIDDEN, INNER), BLOCKS(16, 16, 0.3), BF16,
                                              .batch = EXPERTS});
}

struct layer {
    bsk_client *client;
    struct guarded_tensor x, chosen, weights, inner, y;
    bsk_moe job;
};

static struct layer layer_create(int64_t tokens, int64_t k) {
    struct memory_target own = connect_default();
    struct layer layer = {
        own.client,
        random_matrix(own, BSK_BF16, tokens, HIDDEN),
        random_choices(own, BSK_I32, tokens, k, EXPERTS),
        random_matrix(own, BSK_F32, tokens, k),
        tensor_of(own, BSK_BF16, 3, (int64_t[]){tokens, k, INNER}, (struct placement){0}),
        tensor_of(own, BSK_BF16, 2, (int64_t[]){tokens, HIDDEN}, (struct placement){0})};
    bsk_weight gate_up;
    bsk_weight down;
    assert_ok(bsk_weight_open(own.client, "gate_up", &gate_up));
    assert_ok(bsk_weight_open(own.client, "down", &down));
    layer.job = bsk_moe_job(gate_up, down, layer.x.shared, layer.chosen.shared,
                            layer.weights.shared, layer.inner.shared, layer.y.shared);
    return layer;
}

static void layer_destroy(struct layer *layer) {
    struct guarded_tensor *all[] = {&layer->x, &layer->chosen, &layer->weights, &layer->inner,
                                    &layer->y};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        guarded_destroy(all[i]);
    bsk_disconnect(layer->client);
}

/* It checks the guards, and poisons both outputs again. */
static struct checksum take_result(const struct layer *layer) {
    struct guarded_tensor y;
    assert_works(guarded_download(&layer->y, "y", &y, &error));
    assert_true(guarded_is_written(&y));
    guarded_destroy(&y);
    take_checksum(&layer->inner);
    return take_checksum(&layer->y);
}

TEST(a_long_job_runs_in_slices) {
    publish_layer();
    struct layer layer = layer_create(20, 2);
    int64_t launches = device_status("launches");
    assert_ok(bsk_run(layer.client, &layer.job.job));
    assert_in_range(device_status("launches") - launches, 3, 4);
    struct checksum sliced = take_result(&layer);
    map_all_of(layer.client, (bsk_weight[]){layer.job.gate_up, layer.job.down}, 2);
    assert_ok(run_direct(layer.client, &layer.job.job));
    assert_string_equal(take_result(&layer).text, sliced.text);
    layer_destroy(&layer);
}

/* A GEMM that starts a step makes the clients meet. Returns the launches that the MoE jobs took. */
static int64_t run_together(const struct layer *layers, bsk_status *outcomes) {
    const struct gemm_case shape = {WEIGHT_DENSE, SIZE(1, 16, 16), BF16};
    struct gemm_problem firsts[CLIENTS];
    bsk_ticket tickets[CLIENTS];
    publish_weight("first", shape);
    for (int i = 0; i < CLIENTS; i++) {
        assert_works(gemm_problem_create(layers[i].x.target, &shape, 1, &firsts[i], &error));
        assert_ok(bsk_weight_open(layers[i].client, "first", &firsts[i].job.weight));
        firsts[i].job.flags = BSK_GEMM_STARTS_STEP;
    }
    assert_ok(bsk_run(layers[0].client, &firsts[0].job.job)); /* the others wait for it */
    int64_t launches = device_status("launches");
    for (int i = CLIENTS; i--;) {
        const bsk_job *jobs[] = {&firsts[i].job.job, &layers[i].job.job};
        assert_ok(bsk_submit(layers[i].client, jobs, 2, NULL, &tickets[i]));
        assert_ok(bsk_weight_get_info(layers[i].client, layers[i].job.down,
                                      &(bsk_weight_info){sizeof(bsk_weight_info)}));
    }
    for (int i = 0; i < CLIENTS; i++) {
        outcomes[i] = bsk_wait(layers[i].client, tickets[i], BSK_FOREVER);
        gemm_problem_destroy(&firsts[i]);
    }
    return device_status("launches") - launches - 1;
}

TEST(jobs_merge_and_a_bad_choice_fails_only_its_own) {
    struct layer layers[CLIENTS];
    struct checksum alone[CLIENTS];
    bsk_status outcomes[CLIENTS];
    publish_layer();
    for (int i = 0; i < CLIENTS; i++) {
        layers[i] = layer_create(1 + 9 * i, 3 - i);
        layers[i].job.flags = i == 2 ? BSK_MOE_INTERLEAVED : 0;
        assert_ok(bsk_run(layers[i].client, &layers[i].job.job));
        alone[i] = take_result(&layers[i]);
    }
    set(&layers[1].chosen, 7, 1, EXPERTS);
    assert_works(guarded_upload(&layers[1].chosen, &error));
    assert_int_equal(run_together(layers, outcomes), 1);
    assert_refused(bsk_run(layers[1].client, &layers[1].job.job), BSK_INVALID,
                   "token 7 has expert 4, outside the weight's 4 experts");
    for (int i = 0; i < CLIENTS; i++) {
        assert_int_equal(outcomes[i], i == 1 ? BSK_INVALID : BSK_OK);
        if (i != 1)
            assert_string_equal(take_result(&layers[i]).text, alone[i].text);
        layer_destroy(&layers[i]);
    }
}

TEST(wrong_operands_are_named) {
    publish_layer();
    struct layer layer = layer_create(3, 2);
    bsk_moe job;
#define assert_refuses(change, cause)                                                              \
    job = layer.job;                                                                               \
    job.change;                                                                                    \
    assert_refused(bsk_run(layer.client, &job.job), BSK_INVALID, cause)
    assert_refuses(down.id = 0, "down needs a weight handle");
    assert_refuses(x.dtype = BSK_F16, "x is f16, but must be bf16");
    assert_refuses(x.shape[1] = 8, "x is [3, 8], but must be [tokens, the weight's columns]");
    assert_refuses(inner.shape[2] = 8, "inner is [3, 2, 8]");
    assert_refuses(inner = job.y, "inner is [3, 140], but must have at least 3 axes");
    assert_refuses(weights.shape[1] = 1, "must be [tokens, k], which is [3, 2]");
    assert_refuses(y.shape[0] = 2, "y is [2, 140]");
    assert_refuses(down_bias = job.x, "must be [experts, the weight's rows], which is [4, 140]");
    assert_refuses(experts.shape[1] = 0, "each choose 1 to 64");
    assert_refuses(swiglu_limit = -1, "the limit positive");
    assert_refuses(swiglu_alpha = NAN, "must be finite");
    layer_destroy(&layer);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest on_gpu[] = {cmocka_unit_test(each_format_in_each_kernel)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format),
        cmocka_unit_test(jobs_merge_and_a_bad_choice_fails_only_its_own),
        cmocka_unit_test(wrong_operands_are_named),
    };
    const struct CMUnitTest sliced[] = {cmocka_unit_test(scattered_non_zeros_in_each_kernel),
                                        cmocka_unit_test(each_form_and_size),
                                        cmocka_unit_test(a_long_job_runs_in_slices)};
    const char *short_slices = "[daemon]\nslice_us = 1";
    return run_with_daemon(tests, COUNT_OF(tests),
                           "[daemon]\ncohort_step_wait_us = 1000000\nslice_us = 1000000",
                           &target) ||
           run_with_daemon(sliced, COUNT_OF(sliced), short_slices, &target) ||
           (backend_is_gpu() && run_with_daemon(on_gpu, COUNT_OF(on_gpu), short_slices, &target));
}
