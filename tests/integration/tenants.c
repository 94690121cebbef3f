/* Several clients on one device: who may ask for what, who goes first, and what stays the same. */
#include "tests/support/daemon.h"
#include "verify/mla_reference.h"

#include <unistd.h>

enum { ALICE = 12345, BOB };

static bsk_status try_connecting(bsk_priority priority, uint32_t share) {
    bsk_connect_options options = {.size = sizeof options, .priority = priority, .share = share};
    bsk_client *client = NULL;
    bsk_status status = bsk_connect(&options, &client);
    if (client)
        bsk_disconnect(client);
    return status;
}

TEST(priority_and_share_are_within_the_users_rights) {
    struct daemon *daemon = daemon_start("[quota]\nmax_priority = low\nmax_share = 4", "");
    assert_ok(try_connecting(BSK_PRIORITY_LOW, 4));
    assert_refused(try_connecting(BSK_PRIORITY_NORMAL, 1), BSK_DENIED, "max_priority of low");
    assert_refused(try_connecting(BSK_PRIORITY_LOW, 5), BSK_DENIED, "max_share of 4");
    assert_refused(try_connecting((bsk_priority)4, 1), BSK_UNSUPPORTED, "priority");
    assert_contains(process_run("bskctl clients")->out, "low");
    assert_serves(daemon->target);
    daemon_stop(daemon);
}

static void as_alice(void *unused) {
    (void)unused;
    bsk_weight weight;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix((uint16_t[]){0}, BSK_F16, 1, 1));
    spec.name = "hers";
    assert_ok(bsk_weight_create(connect_on_host().client, &spec, &weight));
    assert_refused(try_connecting(0, 0), BSK_LIMIT, "connections");
}

static void as_bob(void *unused) {
    (void)unused;
    assert_ok(bsk_weight_unload(connect_on_host().client, "hers"));
    assert_ok(try_connecting(0, 0));
}

TEST(each_user_has_its_own_section) {
    if (geteuid() != 0)
        skip(); /* only root can be two users */
    struct daemon *daemon = daemon_start("[daemon]\nsocket_mode = 0666\n"
                                         "[user 12345]\nconnections = 1\n"
                                         "[user 12346]\nadministrator = yes\n",
                                         "");
    assert_int_equal(child_wait(child_start(ALICE, as_alice, NULL)), 0);
    assert_int_equal(child_wait(child_start(BOB, as_bob, NULL)), 0);
    daemon_stop(daemon);
}

TEST(a_job_overtakes_another_clients_queue) {
    const struct daemon *daemon = *state;
    for (bsk_priority priority = BSK_PRIORITY_LOW; priority <= BSK_PRIORITY_HIGH; priority++) {
        struct memory_target other = connect_as(priority, 1);
        struct gemm_problem slow;
        struct gemm_problem small;
        bsk_ticket tickets[24];
        slow_problem(daemon->target, &slow);
        small_problem(other, &small);
        for (size_t i = 0; i < COUNT_OF(tickets); i++)
            tickets[i] = submit(daemon->target.client, &slow.job.job);
        assert_ok(bsk_wait(daemon->target.client, tickets[0], BSK_FOREVER));
        assert_ok(bsk_run(other.client, &small.job.job));
        assert_int_equal(bsk_wait(daemon->target.client, tickets[COUNT_OF(tickets) - 1], 0),
                         BSK_TIMEOUT);
        assert_right(&small);
        gemm_problem_destroy(&small);
        gemm_problem_destroy(&slow);
        bsk_disconnect(other.client);
    }
}

TEST(slices_change_no_bit) {
    const int64_t depth = backend_is_gpu() ? 1024 : 16;
    const struct gemm_case cases[] = {
        {WEIGHT_BSR, 4200, 2100, depth, 128, 16, 0.6, ROWS_POWER_LAW, BSK_F16, BSK_F16,
         .stays_sparse = true},
        {WEIGHT_DENSE, 8, 70000, depth, .in = BSK_F16, .out = BSK_F16},
        {WEIGHT_DENSE, 2100, 4200, depth, .in = BSK_BF16, .out = BSK_F32},
        {WEIGHT_DENSE, 2100, 2100, depth, .in = BSK_F16, .out = BSK_F16, .activation = BSK_RELU},
        {WEIGHT_IN_BUFFER, 70, 70, depth, .in = BSK_F16, .out = BSK_F32, .batch = 40},
    };
    struct guarded_tensor results[2][COUNT_OF(cases)];
    int64_t launches[2][COUNT_OF(cases)];
    for (int sliced = 0; sliced < 2; sliced++) {
        struct daemon *daemon =
            daemon_start(sliced ? "[daemon]\nslice_us = 1" : "[daemon]\nslice_us = 1000000", "");
        bsk_client *urgent = connect_as(BSK_PRIORITY_HIGH, 1).client; /* or slices are longer */
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            struct gemm_problem problem;
            assert_works(gemm_problem_create(daemon->target, &cases[i], i, &problem, &error));
            int64_t before = device_status("launches");
            assert_ok(bsk_run(daemon->target.client, &problem.job.job));
            launches[sliced][i] = device_status("launches") - before;
            assert_works(guarded_download(&problem.y, "y", &results[sliced][i], &error));
            assert_right(&problem);
            gemm_problem_destroy(&problem);
        }
        bsk_disconnect(urgent);
        daemon_stop(daemon);
    }
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(launches[0][i], 1);
        assert_in_range(launches[1][i], 2, INT32_MAX);
        assert_false(memcmp(results[0][i].host_base, results[1][i].host_base, results[0][i].bytes));
        guarded_destroy(&results[0][i]);
        guarded_destroy(&results[1][i]);
    }
}

/* Each sequence here is the same long run of pages, so the batch takes several launches. */
TEST(a_long_decode_is_cut_between_sequences) {
    struct memory_target target = ((struct daemon *)*state)->target;
    enum { BATCH = 40 };
    int32_t lengths[BATCH] = {backend_is_gpu() ? 1 << 18 : 256};
    const struct mla_case shape = {BATCH, 1, 2, 0, BSK_BF16, .page_size = 64, .lengths = lengths};
    struct mla_problem problem;
    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    for (int b = 0; b < BATCH; b++) /* only the last uses the last page */
        ((int32_t *)problem.lengths.host.data)[b] =
            lengths[0] - (BATCH - 1 - b) - (b < BATCH - 1) * 64;
    problem.cached_tokens *= BATCH;
    problem.job.page_table.stride[0] = problem.page_table.host.stride[0] = 0;
    assert_works(guarded_upload(&problem.lengths, &error));
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_in_range(device_status("launches"), 2, BATCH);
    assert_works(mla_problem_check(&problem, 1 << 20, NULL, &error));

    ((int32_t *)problem.page_table.host.data)[lengths[0] / 64 - 1] = -1;
    assert_works(guarded_upload(&problem.page_table, &error));
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID,
                   "sequence 39 uses page -1");
    mla_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_user_has_its_own_section),
        cmocka_unit_test(priority_and_share_are_within_the_users_rights),
        WITH_DAEMON(a_job_overtakes_another_clients_queue),
        cmocka_unit_test(slices_change_no_bit),
        WITH_DAEMON(a_long_decode_is_cut_between_sequences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
