/* Jobs of several clients in one launch. Cohorts, with a long wait, make them meet. */
#include "tests/support/daemon.h"

enum { CLIENTS = 16 };

static struct memory_target target;

struct clients {
    int count;
    struct gemm_problem problems[CLIENTS];
};

/* Each client has its own x, y and epilogue, and the first one's weight. */
static void clients_create(struct clients *clients, struct gemm_case shape, const int64_t *tokens) {
    for (clients->count = 0; clients->count < CLIENTS && tokens[clients->count]; clients->count++) {
        int i = clients->count;
        struct gemm_problem *problem = &clients->problems[i];
        struct memory_target own = connect_default();
        shape.tokens = tokens[i];
        shape.alpha = (float)(1 + i % 3);
        shape.out = i % 2 ? BSK_F32 : BSK_BF16;
        shape.y.transposed = i % 3 == 1;
        shape.bias = i % 2 ? BSK_NO_DTYPE : BSK_F16;
        assert_works(gemm_problem_create(own, &shape, (uint64_t)i, problem, &error));
        if (i == 0)
            assert_ok(bsk_weight_publish(own.client, problem->job.weight, "w", 0));
        assert_ok(bsk_weight_open(own.client, "w", &problem->job.weight));
    }
}

static void clients_destroy(struct clients *clients) {
    for (int i = 0; i < clients->count; i++) {
        bsk_client *client = clients->problems[i].x.target.client;
        gemm_problem_destroy(&clients->problems[i]);
        bsk_disconnect(client);
    }
}

/* Runs each client's GEMM `repeats` times in one submission. Returns the launches that it took. */
static int64_t run_together(struct clients *clients, size_t repeats) {
    bsk_ticket tickets[CLIENTS];
    bsk_gemm firsts[CLIENTS];
    for (int i = 0; i < clients->count; i++) {
        firsts[i] = clients->problems[i].job;
        firsts[i].flags = BSK_GEMM_STARTS_STEP;
    }
    int64_t launches = device_status("launches");
    assert_ok(
        bsk_run(clients->problems[0].x.target.client, &firsts[0].job)); /* the others wait for it */
    take_checksum(&clients->problems[0].y);
    for (int i = clients->count; i--;) {
        const bsk_job *again = &clients->problems[i].job.job;
        bsk_client *client = clients->problems[i].x.target.client;
        assert_ok(bsk_submit(client, (const bsk_job *[]){&firsts[i].job, again, again}, repeats,
                             NULL, &tickets[i]));
        assert_ok(bsk_weight_get_info(
            client, firsts[i].weight,
            &(bsk_weight_info){sizeof(bsk_weight_info)})); /* so it has arrived */
    }
    for (int i = 0; i < clients->count; i++)
        assert_ok(bsk_wait(clients->problems[i].x.target.client, tickets[i], BSK_FOREVER));
    return device_status("launches") - launches - 1;
}

static void check_merging(struct gemm_case shape, const int64_t *tokens, size_t repeats,
                          int64_t launches) {
    struct clients clients;
    struct checksum alone[CLIENTS];
    clients_create(&clients, shape, tokens);
    for (int i = 0; i < clients.count; i++) {
        assert_ok(bsk_run(clients.problems[i].x.target.client, &clients.problems[i].job.job));
        alone[i] = take_checksum(&clients.problems[i].y);
    }
    assert_int_equal(run_together(&clients, repeats), launches);
    for (int i = clients.count; --i;)
        assert_string_equal(take_checksum(&clients.problems[i].y).text, alone[i].text);
    struct checksum first;
    assert_works(guarded_checksum(&clients.problems[0].y, &first, &error));
    assert_string_equal(first.text, alone[0].text);
    assert_right(&clients.problems[0]);
    clients_destroy(&clients);
}

#define WEIGHT(kind, block)                                                                        \
    kind, 0, 260, 1152, block, block, 0.6, .in = BSK_BF16, .stays_sparse = true

TEST(every_format_merges_and_no_bit_changes) {
    static const struct gemm_case shapes[] = {
        {WEIGHT(WEIGHT_DENSE, 0)},
        {WEIGHT(WEIGHT_BSR, 128)},
        {WEIGHT(WEIGHT_BSR, 16)},
        {WEIGHT(WEIGHT_BSR, 1)},
        {WEIGHT_BSR, 0, 260, 4096, 1, 1, 0.008, ROWS_POWER_LAW, .in = BSK_BF16},
        {WEIGHT(WEIGHT_DENSE, 0), .format.sparsity = PRUNED_TO_2_4},
        {WEIGHT(WEIGHT_DENSE, 0), .format = {BSK_NVFP4, .w_scales = ROW_SCALES}},
        {WEIGHT(WEIGHT_BSR, 128), .format = {BSK_E4M3, .w_scales = BLOCK_SCALES, BLOCK_SCALES}},
        {WEIGHT(WEIGHT_DENSE, 0),
         .format = {BSK_E4M3, PRUNED_TO_2_4, .w_scales = ROW_SCALES, ROW_SCALES}},
        {WEIGHT(WEIGHT_DENSE, 0), .format = {BSK_I8, .w_scales = ROW_SCALES, ROW_SCALES}},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        check_merging(shapes[i], (int64_t[]){1, 1, 2, 1, 0}, 1, 1);
        check_merging(shapes[i], (int64_t[]){1, 1, 1, 1, 1, 0}, 1, 1);
        check_merging(shapes[i], (int64_t[]){1, 1, 1, 1, 1, 1, 1, 1, 1, 0}, 1, 1);
        check_merging(shapes[i], (int64_t[]){9, 1, 8, 3, 70, 7, 20, 2, 1, 1, 1, 1, 1, 1, 1, 1}, 1,
                      1);
    }
}

TEST(chains_merge_step_by_step) {
    check_merging((struct gemm_case){WEIGHT(WEIGHT_DENSE, 0)}, (int64_t[]){1, 2, 3, 0}, 3, 3);
}

TEST(a_launch_has_at_most_128_tokens) {
    check_merging((struct gemm_case){WEIGHT(WEIGHT_DENSE, 0)}, (int64_t[]){64, 1, 64, 0}, 1, 2);
}

/* One client has to quantise first, so its GEMM is ready later than the others. */
static void check_giving_way(int late) {
    struct clients clients;
    struct guarded_tensor floats[3];
    bsk_ticket tickets[3];
    clients_create(&clients,
                   (struct gemm_case){WEIGHT(WEIGHT_DENSE, 0),
                                      .format = {BSK_I8, .w_scales = ROW_SCALES, ROW_SCALES}},
                   (int64_t[]){1, 1, 1, 0});
    for (int i = 0; i < 3; i++) {
        assert_works(guarded_create(clients.problems[i].x.target, BSK_F32, 2, (int64_t[]){1, 1152},
                                    (struct placement){0}, &floats[i], &error));
        clients.problems[i].job.flags = BSK_GEMM_STARTS_STEP;
    }
    int64_t launches = device_status("launches");
    assert_ok(bsk_run(clients.problems[0].x.target.client, &clients.problems[0].job.job));
    for (int i = 3; i--;) {
        const bsk_gemm *gemm = &clients.problems[i].job;
        bsk_client *client = floats[i].target.client;
        bsk_quantise quantise = bsk_quantise_job(floats[i].shared, gemm->x, gemm->x_scales);
        const bsk_job *jobs[] = {&quantise.job, &gemm->job};
        assert_ok(bsk_submit(client, &jobs[i != late], i == late ? 2 : 1, NULL, &tickets[i]));
        assert_ok(
            bsk_weight_get_info(client, gemm->weight, &(bsk_weight_info){sizeof(bsk_weight_info)}));
    }
    for (int i = 0; i < 3; i++) {
        assert_ok(bsk_wait(floats[i].target.client, tickets[i], BSK_FOREVER));
        guarded_destroy(&floats[i]);
    }
    assert_int_equal(device_status("launches") - launches, 1 + 1 + 1);
    clients_destroy(&clients);
}

TEST(a_gemm_gives_way_to_those_about_to_join_it) {
    for (int late = 0; late < 3; late++)
        check_giving_way(late);
}

TEST(a_step_starts_on_a_weight_handle) {
    const struct gemm_case shape = {WEIGHT_IN_BUFFER, 1, 8, 8, .in = BSK_F16, .out = BSK_F16};
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    problem.job.flags = BSK_GEMM_STARTS_STEP;
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID, "names its cohort");
    gemm_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_merges_and_no_bit_changes),
        cmocka_unit_test(chains_merge_step_by_step),
        cmocka_unit_test(a_launch_has_at_most_128_tokens),
        cmocka_unit_test(a_gemm_gives_way_to_those_about_to_join_it),
        cmocka_unit_test(a_step_starts_on_a_weight_handle),
    };
    return run_with_daemon(tests, COUNT_OF(tests),
                           "[daemon]\ncohort_step_wait_us = 1000000\nslice_us = 1000000", &target);
}
