/* The embedding lookup, on a weight of each format and form, against FP64. */
#include "tests/support/direct.h"
#include "tests/support/gemm_cases.h"
#include "tests/support/rowwise.h"
#include "verify/gemm_rows.h"
#include "verify/number.h"

static struct memory_target target;
static struct random draws = {1};

struct lookup {
    struct gemm_problem problem; /* whose weight it reads */
    struct guarded_tensor ids, y;
    bsk_embedding job;
};

static int64_t all_rows(const struct gemm_case *shape) {
    return weight_matrices(shape) * shape->features;
}

static void set_id(const struct lookup *lookup, int64_t token, int64_t id) {
    number_store(guarded_at(&lookup->ids, 0, 0, 0, token), lookup->ids.host.dtype, (double)id);
}

/* The ids are random, but the first two are the last row and the first. */
static struct lookup lookup_create(struct gemm_case shape, int64_t tokens) {
    struct lookup lookup;
    shape.tokens = 1;
    shape.stays_sparse = true;
    assert_works(gemm_problem_create(target, &shape, 1, &lookup.problem, &error));
    assert_works(guarded_create(target, shape.wide_indices ? BSK_I64 : BSK_I32, 1, &tokens,
                                (struct placement){.gap = shape.y.gap}, &lookup.ids, &error) &&
                 guarded_create(target, shape.out, 2, (int64_t[]){tokens, shape.depth}, shape.y,
                                &lookup.y, &error));
    for (int64_t token = 0; token < tokens; token++)
        set_id(&lookup, token,
               token < 2 ? (1 - token) * (all_rows(&shape) - 1)
                         : random_below(&draws, all_rows(&shape)));
    assert_works(guarded_upload(&lookup.ids, &error) && guarded_upload(&lookup.y, &error));
    lookup.job = bsk_embedding_job(lookup.problem.job.weight, lookup.ids.shared, lookup.y.shared);
    return lookup;
}

static void lookup_destroy(struct lookup *lookup) {
    guarded_destroy(&lookup->ids);
    guarded_destroy(&lookup->y);
    gemm_problem_destroy(&lookup->problem);
}

/* A bad id must give zeros. It leaves y poisoned. */
static void assert_rows(const struct lookup *lookup) {
    struct gemm_problem exact = lookup->problem;
    const struct gemm_case *shape = &exact.shape;
    exact.shape.in = BSK_F32; /* a GEMM rounds a group's elements to the type of x */
    struct guarded_tensor y;
    double *row = calloc((size_t)shape->depth + 1, sizeof *row);
    assert_non_null(row);
    assert_works(guarded_download(&lookup->y, "y", &y, &error));
    for (int64_t token = 0; token < y.host.shape[0]; token++) {
        int64_t id = (int64_t)guarded_get(&lookup->ids, 0, 0, 0, token);
        bool is_good = id >= 0 && id < all_rows(shape);
        if (is_good)
            weight_row(&exact, id / shape->features, id % shape->features, row);
        for (int64_t col = 0; col < shape->depth; col++)
            assert_near(&y, token, col, is_good ? row[col] : 0);
    }
    assert_works(guarded_upload(&lookup->y, &error));
    guarded_destroy(&y);
    free(row);
}

static void run_case(struct gemm_case shape, int64_t tokens) {
    struct lookup lookup = lookup_create(shape, tokens);
    assert_ok(bsk_run(target.client, &lookup.job.job));
    assert_rows(&lookup);
    map_problem(&lookup.problem);
    assert_ok(run_direct(target.client, &lookup.job.job));
    assert_rows(&lookup);
    lookup_destroy(&lookup);
}

TEST(each_format) {
    static const struct gemm_case shapes[] = {
        {SIZE(0, 384, 512), BLOCKS(128, 128, 0.5), BF16},
        {SIZE(0, 203, 142), BLOCKS(32, 16, 0.4), F16, .batch = 3, .wide_indices = true},
        {SIZE(0, 530, 2200), BLOCKS(64, 64, 0.2), .rows = ROWS_POWER_LAW, .in = BSK_F16,
         .out = BSK_F32},
        {SIZE(0, 70, 38), BLOCKS(3, 7, 0.2), .in = BSK_F16, .out = BSK_BF16, .y = {true, 1, 1, 1}},
        {SIZE(0, 1, 2), BLOCKS(1, 1, 1), .in = BSK_BF16, .out = BSK_F32, .y.offset = 1},
    };
    for (size_t i = 0; i < COUNT_OF(shapes) * WEIGHT_FORMAT_COUNT; i++) {
        struct gemm_case shape = shapes[i % COUNT_OF(shapes)];
        shape.weight = every_weight_format[i / COUNT_OF(shapes)].weight;
        shape.format = every_weight_format[i / COUNT_OF(shapes)].format;
        run_case(shape, 40);
    }
}

/* Fine strips, K tiles that are unaligned or share their columns, many groups, single elements, and
 * nothing. */
TEST(each_form) {
    static const struct gemm_case shapes[] = {
        {SIZE(0, 1024, 1024), BLOCKS(32, 32, 0.2), F16},
        {SIZE(0, 1024, 1024), BLOCKS(16, 16, 0.02), BF16, .batch = 2},
        {SIZE(0, 512, 1024), BLOCKS(16, 16, 0.55), F16},
        {SIZE(0, 512, 1024), BLOCKS(32, 32, 0.55), F16},
        {SIZE(0, 1024, 1001), BLOCKS(512, 112, 0.3), F16},
        {SIZE(0, 70000, 40), BLOCKS(64, 8, 0.2), .rows = ROWS_UNSORTED, F16},
        {SIZE(0, 300, 1001), BLOCKS(1, 1, 0.5), BF16, .batch = 2},
        {SIZE(0, 300, 1001), BLOCKS(1, 1, 0.05), .rows = ROWS_POWER_LAW, BF16, .batch = 2},
        {SIZE(0, 300, 3001), BLOCKS(1, 1, 0.005), .rows = ROWS_POWER_LAW, F16, .batch = 2},
        {SIZE(0, 300, 77), BLOCKS(16, 16, 0), F16},
        {SIZE(0, 300, 0), BLOCKS(16, 16, 0), F16},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        run_case(shapes[i], 200);
    run_case(shapes[0], 0);
}

TEST(a_bad_id_fails_its_job_and_gives_zeros) {
    static const struct {
        int64_t id;
        const char *cause;
    } cases[] = {{-1, "token 5 has id -1, outside the weight's 406 rows"},
                 {406, "token 5 has id 406,"},
                 {INT64_C(1) << 32, "token 5 has id"}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        struct lookup lookup =
            lookup_create((struct gemm_case){i % 2 ? WEIGHT_DENSE : WEIGHT_BSR, ODD, F16,
                                             .batch = 2, .wide_indices = i > 1},
                          9);
        set_id(&lookup, 5, cases[i / 2].id);
        assert_works(guarded_upload(&lookup.ids, &error));
        assert_refused(bsk_run(target.client, &lookup.job.job), BSK_INVALID, cases[i / 2].cause);
        assert_rows(&lookup);
        map_problem(&lookup.problem);
        assert_refused(run_direct(target.client, &lookup.job.job), BSK_INVALID, cases[i / 2].cause);
        assert_rows(&lookup);
        lookup_destroy(&lookup);
    }
    assert_serves(target);
}

TEST(a_long_lookup_runs_in_slices) {
    enum { TOKENS = 20000 };
    struct lookup lookup =
        lookup_create((struct gemm_case){WEIGHT_DENSE, SIZE(0, 50, 128), F16}, TOKENS);
    bsk_client *urgent = connect_as(BSK_PRIORITY_HIGH, 1).client; /* or slices are longer */
    int64_t before = device_status("launches");
    assert_ok(bsk_run(target.client, &lookup.job.job));
    assert_true(device_status("launches") > before + 1);
    assert_rows(&lookup);
    set_id(&lookup, TOKENS - 1, 50);
    assert_works(guarded_upload(&lookup.ids, &error));
    assert_refused(bsk_run(target.client, &lookup.job.job), BSK_INVALID, "token 19999 has id 50");
    assert_rows(&lookup);
    bsk_disconnect(urgent);
    lookup_destroy(&lookup);
}

TEST(wrong_operands_are_named) {
    struct lookup lookup = lookup_create((struct gemm_case){WEIGHT_DENSE, SIZE(0, 50, 16), F16}, 3);
    bsk_embedding job = lookup.job;
    job.y.shape[1] = 8;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "16 columns, but y is [3, 8]");
    job = lookup.job;
    job.ids.shape[0] = 2;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "ids is [2]");
    job.ids.dtype = BSK_F32;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "ids is f32");
    job = lookup.job;
    job.weight.id = 0;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "needs a weight handle");
    lookup_destroy(&lookup);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format),
        cmocka_unit_test(each_form),
        cmocka_unit_test(a_bad_id_fails_its_job_and_gives_zeros),
        cmocka_unit_test(wrong_operands_are_named),
    };
    const struct CMUnitTest sliced[] = {cmocka_unit_test(a_long_lookup_runs_in_slices)};
    return run_with_daemon(tests, COUNT_OF(tests), "", &target) ||
           run_with_daemon(sliced, COUNT_OF(sliced), "[daemon]\nslice_us = 1", &target);
}
