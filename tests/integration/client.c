/* libbsk: waiting, threads, forks, and programs built against other releases. */
#include "proto/protocol.h"
#include "tests/support/daemon.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct gemm_case small = {WEIGHT_BSR,    8, 32, 32, 16, 16, 1, .in = BSK_F16,
                                       .out = BSK_F16};

static struct daemon *daemon_under_test;
static struct memory_target target;

static void pause_daemon(void) {
    kill(daemon_under_test->process.pid, SIGSTOP);
    waitpid(daemon_under_test->process.pid, NULL, WUNTRACED);
}

static void resume_daemon(void) {
    kill(daemon_under_test->process.pid, SIGCONT);
}

static bool is_readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

TEST(a_timeout_does_not_cancel) {
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &small, 1, &problem, &error));
    pause_daemon();
    bsk_ticket ticket = submit(target.client, &problem.job.job);
    bsk_status polled = bsk_wait(target.client, ticket, 0);
    bsk_status waited = bsk_wait(target.client, ticket, 20);
    resume_daemon();
    assert_int_equal(polled, BSK_TIMEOUT);
    assert_int_equal(waited, BSK_TIMEOUT);
    assert_ok(bsk_wait(target.client, ticket, BSK_FOREVER));
    assert_works(gemm_problem_check(&problem, 1, &error));
    assert_refused(bsk_wait(target.client, ticket, 0), BSK_NOT_FOUND, "retired");
    gemm_problem_destroy(&problem);
}

TEST(the_descriptor_is_readable_while_a_completion_waits) {
    struct memory_target own = connect_default();
    struct gemm_problem problem;
    int fd;
    bsk_ticket done;
    assert_works(gemm_problem_create(own, &small, 1, &problem, &error));
    assert_ok(bsk_completion_fd(own.client, &fd));
    assert_ok(bsk_run(own.client, &problem.job.job));
    assert_false(is_readable(fd, 0));
    assert_int_equal(bsk_wait_any(own.client, 0, &done), BSK_TIMEOUT);

    uint64_t sum =
        submit(own.client, &problem.job.job).id + submit(own.client, &problem.job.job).id;
    for (int i = 0; i < 2; i++) {
        assert_true(is_readable(fd, 30000));
        assert_ok(bsk_wait_any(own.client, 0, &done));
        assert_ok(bsk_wait(own.client, done, 0));
        sum -= done.id;
    }
    assert_int_equal(sum, 0);
    assert_false(is_readable(fd, 0));
    gemm_problem_destroy(&problem);
    bsk_disconnect(own.client);
}

/* Two halves make the whole only if the second job sees the first's output. */
TEST(jobs_run_in_order_and_are_timed) {
    struct gemm_case shape = small;
    shape.out = BSK_F32;
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    bsk_gemm first = problem.job;
    bsk_gemm second = problem.job;
    first.alpha = second.alpha = 0.5F;
    second.beta = 1;
    double seconds[] = {-1, -1, -1};
    bsk_submit_options options = {sizeof options, seconds};
    bsk_ticket ticket;
    assert_ok(bsk_submit(target.client, (const bsk_job *[]){&first.job, &second.job}, 2, &options,
                         &ticket));
    assert_ok(bsk_wait(target.client, ticket, BSK_FOREVER));
    assert_works(gemm_problem_check(&problem, 1, &error));
    assert_true(seconds[0] > 0 && seconds[1] > 0 && seconds[2] == -1);
    gemm_problem_destroy(&problem);
}

TEST(tickets_have_a_limit_and_none_is_lost) {
    static bsk_ticket tickets[PROTOCOL_MAX_TICKETS];
    struct gemm_problem problem;
    bsk_ticket extra;
    assert_works(gemm_problem_create(target, &small, 1, &problem, &error));
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        tickets[i] = submit(target.client, &problem.job.job);
    assert_refused(
        bsk_submit(target.client, (const bsk_job *[]){&problem.job.job}, 1, NULL, &extra),
        BSK_LIMIT, "await bsk_wait()");
    for (size_t i = COUNT_OF(tickets); i--;)
        assert_ok(bsk_wait(target.client, tickets[i], BSK_FOREVER));
    gemm_problem_destroy(&problem);
}

TEST(releasing_waits_for_the_job) {
    struct gemm_problem problem;
    slow_problem(target, &problem);
    bsk_ticket ticket = submit(target.client, &problem.job.job);
    assert_ok(bsk_weight_close(target.client, problem.job.weight));
    assert_ok(bsk_free(target.client, problem.x.shared_base));
    assert_ok(bsk_wait(target.client, ticket, 0));
    assert_works(gemm_problem_check(&problem, 64, &error));
    gemm_problem_destroy(&problem);
}

static void *keep_busy(void *shares_a_client) {
    struct memory_target mine = shares_a_client ? target : connect_default();
    for (int i = 0; i < 10; i++)
        assert_serves(mine);
    if (!shares_a_client)
        bsk_disconnect(mine.client);
    return NULL;
}

TEST(many_threads_on_one_client_and_on_their_own) {
    pthread_t threads[24];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_busy, i % 2 ? &target : NULL), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

static void in_forked_child(void *unused) {
    (void)unused;
    bsk_weight weight;
    assert_refused(bsk_weight_open(target.client, "w", &weight), BSK_UNAVAILABLE, "fork");
    bsk_disconnect(target.client);
    assert_serves((struct memory_target){connect_default().client, BSK_MEMORY_HOST});
}

TEST(a_forked_child_connects_again) {
    assert_int_equal(child_wait(child_start(geteuid(), in_forked_child, NULL)), 0);
    assert_serves(target);
}

TEST(structs_from_a_later_release) {
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &small, 1, &problem, &error));
    struct {
        bsk_gemm gemm;
        uint64_t newer;
    } job = {problem.job, 0};
    job.gemm.job.size = sizeof job;
    assert_ok(bsk_run(target.client, &job.gemm.job));
    assert_works(gemm_problem_check(&problem, 1, &error));
    job.newer = 1;
    assert_refused(bsk_run(target.client, &job.gemm.job), BSK_UNSUPPORTED, "upgrade libbsk");

    struct {
        bsk_info info;
        uint64_t newer;
    } answer = {{.size = sizeof answer}, 7};
    assert_ok(bsk_get_info(target.client, &answer.info));
    assert_string_equal(answer.info.version, BSK_VERSION);
    assert_int_equal(answer.info.size, sizeof answer);
    assert_int_equal(answer.newer, 0);
    gemm_problem_destroy(&problem);
}

TEST(connecting_explains_its_failures) {
    bsk_client *client;
    char long_path[200] = {0};
    memset(long_path, 'a', sizeof long_path - 1);
    bsk_connect_options options = {.size = sizeof options, .socket = daemon_under_test->folder};
    assert_refused(bsk_connect(&options, &client), BSK_UNAVAILABLE, "start bskd");
    options.socket = long_path;
    assert_refused(bsk_connect(&options, &client), BSK_INVALID, "the limit is 107");
    options = (bsk_connect_options){.size = sizeof options, .device = "GPU-none"};
    assert_refused(bsk_connect(&options, &client), BSK_NOT_FOUND, "does not serve that device");
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_timeout_does_not_cancel),
        cmocka_unit_test(the_descriptor_is_readable_while_a_completion_waits),
        cmocka_unit_test(jobs_run_in_order_and_are_timed),
        cmocka_unit_test(tickets_have_a_limit_and_none_is_lost),
        cmocka_unit_test(releasing_waits_for_the_job),
        cmocka_unit_test(many_threads_on_one_client_and_on_their_own),
        cmocka_unit_test(a_forked_child_connects_again),
        cmocka_unit_test(structs_from_a_later_release),
        cmocka_unit_test(connecting_explains_its_failures),
    };
    daemon_under_test = daemon_start("", "");
    target = daemon_under_test->target;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    daemon_stop(daemon_under_test);
    return failures != 0;
}
