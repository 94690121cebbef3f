/* What one client or user can take from the others: connections, memory and the packing threads. */
#include "tests/support/daemon.h"
#include "tests/support/faulty.h"
#include "tests/support/raw.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

enum { ALICE = 12345 };

static bsk_status connect_named(const char *name) {
    bsk_client *client = NULL;
    bsk_status status =
        bsk_connect(&(bsk_connect_options){sizeof(bsk_connect_options), .name = name}, &client);
    bsk_disconnect(client);
    return status;
}

static void pose_as_bskctl(void *unused) {
    (void)unused;
    assert_refused(connect_named("bskctl"), BSK_LIMIT, "max_connections");
}

static void check_full_daemon(const char *config, const char *limit, bool is_full_for_all) {
    struct daemon *daemon = daemon_start(config, "");
    bsk_client *last;
    assert_eventually(bsk_connect(NULL, &last) == BSK_OK);
    for (int i = 0; i < 40; i++) /* more than the spare places */
        assert_refused(connect_named(NULL), BSK_LIMIT, limit);
    assert_eventually(process_run("bskctl status")->status == 0);
    assert_int_equal(device_status("clients"), 3);
    if (is_full_for_all && geteuid() == 0)
        assert_int_equal(child_wait(child_start(ALICE, pose_as_bskctl, NULL)), 0);
    bsk_disconnect(last);
    daemon_stop(daemon);
}

TEST(an_administrators_bskctl_gets_into_a_full_daemon) {
    check_full_daemon("[quota]\nconnections = 2", "for connections", false);
    check_full_daemon("[daemon]\nmax_connections = 2\nsocket_mode = 0666", "max_connections", true);
}

static bsk_status create_square(bsk_client *client, int64_t side, bsk_weight *weight) {
    static uint16_t zeros[512 * 512];
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(zeros, BSK_F16, side, side));
    return bsk_weight_create(client, &spec, weight);
}

#define ROOM_FOR_ONE_SQUARE "[quota]\nweight_memory = 800K"

TEST(closing_a_weight_makes_room_for_the_next) {
    struct daemon *daemon = daemon_start(ROOM_FOR_ONE_SQUARE, "");
    bsk_client *client = daemon->target.client;
    for (int i = 0; i < 30; i++) {
        bsk_weight weight;
        bsk_weight second;
        assert_ok(create_square(client, 512, &weight));
        assert_refused(create_square(client, 512, &second), BSK_LIMIT, "weight_memory");
        assert_ok(bsk_weight_close(client, weight));
    }
    daemon_stop(daemon);
}

static void create_and_say_so(void *created) {
    bsk_weight weight;
    *(bool *)created = create_square(connect_on_host().client, 512, &weight) == BSK_OK;
}

/* The launch thread frees weights, so while it hangs their memory stays in use. */
TEST(a_weight_counts_until_it_is_freed) {
    daemon_program = "faulty_bskd";
    struct daemon *daemon = daemon_start(ROOM_FOR_ONE_SQUARE, "");
    daemon_program = "bskd";
    bsk_client *client = daemon->target.client;
    bool *created = shared_with_children(sizeof *created);
    struct gemm_problem endless;
    bsk_weight weight;
    assert_ok(create_square(client, 512, &weight));
    small_problem(daemon->target, &endless);
    endless.job.alpha = ENDLESS_ALPHA;
    submit(client, &endless.job.job);
    assert_eventually(device_status("launches") == 1);
    assert_ok(bsk_weight_close(client, weight));

    pid_t loader = child_start(geteuid(), create_and_say_so, created);
    assert_eventually(*created || device_status("clients") == 3);
    clock_sleep(300 * MILLISECOND);
    assert_in_range(device_status("weight_bytes"), 512 << 10, 800 << 10);
    daemon_kill(daemon, SIGKILL);
    assert_int_equal(child_wait(loader), 0);
    assert_false(*created);
    gemm_problem_destroy(&endless);
    daemon_forget(daemon);
}

TEST(a_weight_overtakes_another_clients_queue) {
    enum { QUEUED = 256, SIDE = 2048 };
    const struct daemon *daemon = *state;
    Wire__Tensor values = {
        MESSAGE(tensor),     .dtype = WIRE__DTYPE__F16, 2, (int64_t[]){SIDE, SIDE}, 2,
        (int64_t[]){SIDE, 1}};
    Wire__CreateWeight large = {MESSAGE(create_weight), WIRE__STRUCTURE__DENSE, &values,
                                .has_dtype = true, WIRE__DTYPE__NVFP4};
    struct raw raw;
    bsk_weight weight;
    int zeros = raw_memfd((size_t)2 * SIDE * SIDE, F_SEAL_SHRINK);
    raw_open(&raw);
    for (int i = 0; i < QUEUED; i++)
        raw_send(&raw, REQUEST(CREATE_WEIGHT, create_weight, &large), zeros);
    assert_int_equal(raw_receive(&raw)->body_case, WIRE__REPLY__BODY_CREATED);
    assert_ok(create_square(daemon->target.client, 16, &weight));
    assert_in_range(device_status("weights"), 2, QUEUED / 2);
    raw_close(&raw);
    close(zeros);
}

/* Each of these brief clients would cost a whole wait, if the one before it were still a member. */
TEST(a_step_does_not_wait_for_clients_that_have_left) {
    enum { BRIEF_CLIENTS = 20 };
    struct daemon *daemon = daemon_start("[daemon]\ncohort_step_wait_us = 1000000", "");
    struct gemm_problem problems[BRIEF_CLIENTS];
    for (int i = 0; i < BRIEF_CLIENTS; i++) {
        small_problem(connect_default(), &problems[i]);
        bsk_client *client = problems[i].x.target.client;
        if (i == 0)
            assert_ok(bsk_weight_publish(client, problems[i].job.weight, "w", 0));
        assert_ok(bsk_weight_open(client, "w", &problems[i].job.weight));
        problems[i].job.flags = BSK_GEMM_STARTS_STEP;
    }
    int waits = 0;
    for (int i = 0; i < BRIEF_CLIENTS; i++) {
        bsk_client *client = problems[i].x.target.client;
        int64_t start = clock_now();
        assert_ok(bsk_run(client, &problems[i].job.job));
        waits += clock_now() - start >= SECOND;
        gemm_problem_destroy(&problems[i]);
        bsk_disconnect(client);
    }
    assert_in_range(waits, 0, BRIEF_CLIENTS / 2);
    daemon_stop(daemon);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_administrators_bskctl_gets_into_a_full_daemon),
        cmocka_unit_test(closing_a_weight_makes_room_for_the_next),
        cmocka_unit_test(a_weight_counts_until_it_is_freed),
        WITH_DAEMON(a_weight_overtakes_another_clients_queue),
        cmocka_unit_test(a_step_does_not_wait_for_clients_that_have_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
