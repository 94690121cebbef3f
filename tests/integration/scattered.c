/* The forms for scattered non-zeros: their sizes, and the patterns that are hard for them. */
#include "client/bskctl/daemon.h"
#include "tests/support/gemm_cases.h"

#define ELEMENTS(share) BLOCKS(1, 1, share), .stays_sparse = true

static struct memory_target target;

/* Returns the weight's size. */
static double assert_form(const struct gemm_problem *problem, const char *form) {
    json_t *weight;
    assert_works(daemon_weight(target.client, problem->job.weight, &weight, &error));
    assert_string_equal(json_string_value(json_object_get(weight, "form")), form);
    double bytes = json_number_value(json_object_get(weight, "bytes"));
    json_decref(weight);
    return bytes;
}

static void run_case(struct gemm_case shape, const char *form) {
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    assert_form(&problem, form);
    run_on_every_kernel(&problem);
    gemm_problem_destroy(&problem);
}

/* Checks one element of y in each square of this side. */
static double size_of(struct gemm_case shape, const char *form, int64_t checked_side) {
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    double bytes = assert_form(&problem, form);
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, checked_side, &error));
    gemm_problem_destroy(&problem);
    return bytes;
}

TEST(the_size_follows_the_non_zeros) {
    enum { ROWS = 256, COLS = 8192 };
    const struct {
        double density;
        const char *form;
        double most; /* of the dense size */
    } cases[] = {{0.5, "bitmap", 0.58},
                 {0.3, "bitmap", 0.38},
                 {0.1, "tiled-coo", 0.2},
                 {0.01, "tiled-coo", 0.04},
                 {0.001, "coo", 0.004}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct gemm_case shape = {SIZE(1, ROWS, COLS), ELEMENTS(cases[i].density), BF16};
        assert_true(size_of(shape, cases[i].form, 1) <= cases[i].most * 2 * ROWS * COLS);
    }
}

/* Makes the indices of a pattern, in which `length` and `column` describe each row. */
static struct given_pattern pattern_of(int64_t rows, int64_t (*length)(int64_t row),
                                       int64_t (*column)(int64_t row, int64_t index)) {
    int64_t *offsets = calloc((size_t)rows + 1, sizeof *offsets);
    assert_non_null(offsets);
    for (int64_t row = 0; row < rows; row++)
        offsets[row + 1] = offsets[row] + length(row);
    int64_t *columns = calloc((size_t)offsets[rows] + 1, sizeof *columns);
    assert_non_null(columns);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = offsets[row]; i < offsets[row + 1]; i++)
            columns[i] = column(row, i - offsets[row]);
    return (struct given_pattern){offsets, columns};
}

static void pattern_free(struct given_pattern pattern) {
    free((void *)pattern.row_offsets);
    free((void *)pattern.columns);
}

/* The first group's first 64 columns are full, and one in each `gap` of the others is stored. */
static int64_t gap;

static int64_t full_columns(int64_t row) {
    return row < 128 ? 64 : 0;
}

static int64_t patchy_length(int64_t row) {
    return full_columns(row) + (4096 - full_columns(row)) / gap;
}

static int64_t patchy_column(int64_t row, int64_t index) {
    int64_t full = full_columns(row);
    return index < full ? index : full + (index - full) * gap + row % gap;
}

/* In `tiled-coo`, its lists are also longer than a warp holds in registers. */
TEST(a_full_k_tile_is_divided) {
    for (gap = 4; gap <= 32; gap *= 8) {
        struct given_pattern pattern = pattern_of(256, patchy_length, patchy_column);
        for (int64_t tokens = 2; tokens < 300; tokens += 135)
            run_case((struct gemm_case){SIZE(tokens, 256, 4096), ELEMENTS(0), .rows = ROWS_GIVEN,
                                        F16, .given = pattern},
                     gap == 4 ? "bitmap" : "tiled-coo");
        pattern_free(pattern);
    }
}

TEST(each_width_of_tile) {
    const int64_t counts[] = {30, 90, 150, 190, 250, 380};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        run_case((struct gemm_case){SIZE(counts[i], 256, 700), ELEMENTS(0.4), F16}, "bitmap");
        run_case((struct gemm_case){SIZE(counts[i], 256, 700), ELEMENTS(0.1), BF16}, "tiled-coo");
    }
}

/* Two blocks then share a multiprocessor, in a kernel of their own. */
TEST(more_groups_than_multiprocessors) {
    run_case((struct gemm_case){SIZE(3, 140 * 128, 440), ELEMENTS(0.3), BF16}, "bitmap");
    run_case((struct gemm_case){SIZE(16, 140 * 128, 440), ELEMENTS(0.12), F16}, "tiled-coo");
}

/* The longest row is split over several K chunks, and over the warps of each. */
TEST(skewed_rows_in_every_tile_and_layout) {
    const int64_t counts[] = {1, 3, 8, 17, 72, 136, 400};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct gemm_case shape = {SIZE(counts[i], 300, 9000), ELEMENTS(0.006),
                                  .rows = ROWS_POWER_LAW, .in = BSK_BF16, .out = BSK_F32};
        run_case(shape, "coo");
        shape.x.transposed = shape.y.transposed = true;
        run_case(shape, "coo");
    }
}

TEST(batches_with_the_whole_epilogue) {
    const double densities[] = {0.3, 0.05, 0.006};
    const char *const forms[] = {"bitmap", "tiled-coo", "coo"};
    for (int i = 0; i < 12; i++) {
        struct gemm_case shape = {SIZE(i & 1 ? 390 : 5, 140, 4200),
                                  ELEMENTS(densities[i / 4]),
                                  F16,
                                  .batch = 2,
                                  .one_w = i & 2,
                                  .bias = BSK_F32,
                                  .alpha = 3,
                                  .beta = 0.5F,
                                  .activation = BSK_SILU};
        run_case(shape, forms[i / 4]);
    }
}

enum { VERTICES = 1 << 20, HUB_EDGES = VERTICES / 4 };

static int64_t degree(int64_t vertex) {
    return vertex % (VERTICES / 4) == 5 ? HUB_EDGES : vertex % 19;
}

static int64_t neighbour(int64_t vertex, int64_t index) {
    int64_t step = VERTICES / degree(vertex);
    return index * step + (vertex * 7919 + index * 104729) % step;
}

/* Dense, it would take 2 TiB. */
TEST(a_graph_of_a_million_vertices_and_ten_million_edges) {
    struct given_pattern graph = pattern_of(VERTICES, degree, neighbour);
    struct gemm_case shape = {SIZE(1, VERTICES, VERTICES),
                              BLOCKS(1, 1, 0),
                              .rows = ROWS_GIVEN,
                              .in = BSK_BF16,
                              .out = BSK_F32,
                              .given = graph};
    assert_true(graph.row_offsets[VERTICES] > 10000000);
    assert_true(size_of(shape, "coo", 1) <= 8 * (double)graph.row_offsets[VERTICES]);
    pattern_free(graph);
}

static bsk_status create(bsk_weight_spec spec, uint32_t flags) {
    bsk_weight weight;
    spec.flags = flags;
    return bsk_weight_create(target.client, &spec, &weight);
}

TEST(what_cannot_be_stored_so_is_refused) {
    uint16_t zeros[4] = {0};
    bsk_weight_spec dense = bsk_dense_spec(bsk_matrix(zeros, BSK_F16, 1, 4));
    bsk_weight_spec csr =
        bsk_bsr_spec(1, 4, bsk_vector((int32_t[]){0, 1}, BSK_I32, 2),
                     bsk_vector((int32_t[]){2}, BSK_I32, 1), bsk_vector(zeros, BSK_F16, 1));
    assert_refused(create(dense, BSK_WEIGHT_STORE_SPARSE | BSK_WEIGHT_STORE_DENSE), BSK_INVALID,
                   "both");
    assert_refused(create(dense, BSK_WEIGHT_STORE_SPARSE | BSK_WEIGHT_2_4), BSK_UNSUPPORTED,
                   "not in 2:4");
    dense.dtype = csr.dtype = BSK_INT4;
    assert_refused(create(dense, BSK_WEIGHT_STORE_SPARSE), BSK_UNSUPPORTED, "not in int4");
    assert_refused(create(csr, BSK_WEIGHT_STORE_DENSE), BSK_UNSUPPORTED, "no dense form");
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_size_follows_the_non_zeros),
        cmocka_unit_test(a_full_k_tile_is_divided),
        cmocka_unit_test(each_width_of_tile),
        cmocka_unit_test(more_groups_than_multiprocessors),
        cmocka_unit_test(skewed_rows_in_every_tile_and_layout),
        cmocka_unit_test(batches_with_the_whole_epilogue),
        cmocka_unit_test(a_graph_of_a_million_vertices_and_ten_million_edges),
        cmocka_unit_test(what_cannot_be_stored_so_is_refused),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
