/* GEMM on 16-bit weights: the table of cases, in every form. */
#include "client/bskctl/daemon.h"
#include "tests/support/gemm_cases.h"

#include <math.h>

enum { RANDOM_CASES = 150 };

static struct memory_target target;

static const char *const forms[] = {"dense",  "64x16",     "32x32", "16x16",
                                    "bitmap", "tiled-coo", "coo"};
static int form_uses[COUNT_OF(forms)][2]; /* with few tokens, and with many */

static void count_form(const struct gemm_problem *problem) {
    json_t *weight;
    assert_works(daemon_weight(problem->x.target.client, problem->job.weight, &weight, &error));
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        form_uses[i][problem->shape.tokens > 128] +=
            !strcmp(json_string_value(json_object_get(weight, "form")), forms[i]);
    json_decref(weight);
}

static void run_case(struct memory_target where, const struct gemm_case *shape, uint64_t seed) {
    struct gemm_problem problem;
    assert_works(gemm_problem_create(where, shape, seed, &problem, &error));
    run_on_every_kernel(&problem);
    if (problem.job.weight.id)
        count_form(&problem);
    gemm_problem_destroy(&problem);
}

/* Dense, packed and not; its own blocks in any form and in a sparse one; then fine blocks, and
 * single elements. */
TEST(table_case) {
    struct gemm_case shape = *(const struct gemm_case *)*state;
    for (int kind = WEIGHT_KINDS - 1; kind >= 0; kind--) {
        shape.weight = (enum weight_kind)kind;
        run_case(target, &shape, (uint64_t)kind);
    }
    shape.stays_sparse = true;
    run_case(target, &shape, 0);
    shape.density = fmin(shape.density, 0.2);
    for (shape.block_rows = 16; shape.block_rows <= 32; shape.block_rows *= 2) {
        shape.block_cols = shape.block_rows;
        run_case(target, &shape, 1);
    }
    shape.density = 0.4;
    shape.block_rows = shape.block_cols = 32;
    run_case(target, &shape, 4);
    shape.block_rows = shape.block_cols = 1;
    run_case(target, &shape, 2);
    shape.density = 0.08;
    run_case(target, &shape, 5);
    shape.density = 0.004;
    run_case(target, &shape, 3);
}

TEST(the_table_has_met_every_form) {
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        print_message("%s: %d and %d times\n", forms[i], form_uses[i][0], form_uses[i][1]);
        assert_true(form_uses[i][0] >= 20 && form_uses[i][1] >= 20);
    }
}

TEST(random_cases) {
    struct random random = {2};
    for (uint64_t seed = 0; seed < RANDOM_CASES; seed++) {
        struct gemm_case shape = random_case(&random);
        run_case(target, &shape, seed);
    }
}

TEST(host_memory) {
    for (int kind = 0; kind < WEIGHT_KINDS; kind++) {
        const struct gemm_case shape = {(enum weight_kind)kind, USUAL, F16, .bias = BSK_F16,
                                        .beta = 1};
        run_case((struct memory_target){target.client, BSK_MEMORY_HOST}, &shape, 1);
    }
}

TEST(a_repeated_row_of_x) {
    for (int kind = 0; kind < WEIGHT_KINDS; kind++) {
        const struct gemm_case shape = {(enum weight_kind)kind, USUAL, F16};
        struct gemm_problem problem;
        assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
        problem.job.x.stride[0] = problem.x.host.stride[0] = 0;
        assert_ok(bsk_run(target.client, &problem.job.job));
        assert_works(gemm_problem_check(&problem, 1, &error));
        gemm_problem_destroy(&problem);
    }
}

TEST(results_repeat_bit_for_bit) {
    const struct gemm_case shape = {SIZE(600, 1024, 512), BLOCKS(64, 64, 0.4),
                                    .rows = ROWS_POWER_LAW, F16, .stays_sparse = true};
    struct gemm_problem problem;
    struct guarded_tensor runs[2];
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    for (int i = 0; i < 2; i++) {
        assert_works(guarded_upload(&problem.y, &error));
        assert_ok(bsk_run(target.client, &problem.job.job));
        assert_works(guarded_download(&problem.y, "y", &runs[i], &error));
    }
    assert_memory_equal(runs[0].host_base, runs[1].host_base, runs[0].bytes);
    guarded_destroy(&runs[0]);
    guarded_destroy(&runs[1]);
    gemm_problem_destroy(&problem);
}

TEST(the_check_notices_a_wrong_result) {
    const struct gemm_case shape = {ODD, F16, .y.padding = 1};
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    assert_fails(gemm_problem_check(&problem, 1, &error), BSK_SYSTEM, "is nan");

    bsk_gemm wrong = problem.job;
    wrong.alpha = 1.002F;
    assert_ok(bsk_run(target.client, &wrong.job));
    assert_fails(gemm_problem_check(&problem, 1, &error), BSK_SYSTEM, "should be");

    wrong = problem.job;
    wrong.y.stride[0]--;
    assert_ok(bsk_run(target.client, &wrong.job));
    assert_fails(gemm_problem_check(&problem, 1, &error), BSK_SYSTEM, "overwritten");
    gemm_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_has_met_every_form),
        cmocka_unit_test(the_check_notices_a_wrong_result),
        cmocka_unit_test(random_cases),
        cmocka_unit_test(host_memory),
        cmocka_unit_test(a_repeated_row_of_x),
        cmocka_unit_test(results_repeat_bit_for_bit),
    };
    return run_with_table(table_case, tests, COUNT_OF(tests), &target);
}
