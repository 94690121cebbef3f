/* bskd as systemd sees it: readiness, the watchdog, socket activation and the journal. */
#include "tests/support/daemon.h"
#include "tests/support/faulty.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { WATCHDOG_MS = 400, TIMEOUT_MS = 30000 };

static int manager;

static int setup(void **state) {
    (void)state;
    struct sockaddr_un address = {AF_UNIX};
    char microseconds[16];
    int length = snprintf(address.sun_path, sizeof address.sun_path, "@bsk-test-%d", getpid());
    snprintf(microseconds, sizeof microseconds, "%d000", WATCHDOG_MS);
    setenv("NOTIFY_SOCKET", address.sun_path, true);
    setenv("WATCHDOG_USEC", microseconds, true);
    address.sun_path[0] = '\0';
    manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return manager < 0 ||
           bind(manager, (struct sockaddr *)&address,
                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length));
}

static int teardown(void **state) {
    (void)state;
    return close(manager);
}

/* Empty if none comes. */
static const char *next_notice(int timeout_ms) {
    static char text[256];
    ssize_t length = poll(&(struct pollfd){manager, POLLIN}, 1, timeout_ms) > 0
                         ? recv(manager, text, sizeof text - 1, 0)
                         : 0;
    text[length > 0 ? length : 0] = '\0';
    return text;
}

TEST(it_is_ready_then_alive_then_stopping) {
    struct daemon *daemon = daemon_start("", "");
    assert_string_equal(next_notice(TIMEOUT_MS), "READY=1");
    for (int i = 0; i < 6; i++) { /* idle for longer than the limit, and then at work */
        assert_string_equal(next_notice(TIMEOUT_MS), "WATCHDOG=1");
        if (i == 4)
            assert_serves(daemon->target);
    }
    while (*next_notice(0))
        continue;
    kill(daemon->pid, SIGTERM);
    for (const char *notice; strcmp(notice = next_notice(TIMEOUT_MS), "STOPPING=1") != 0;)
        assert_string_equal(notice, "WATCHDOG=1");
    assert_int_equal(process_wait(daemon->process)->status, 0);
    daemon_forget(daemon);
}

static bool manager_is_full(void) {
    struct sockaddr_un address;
    socklen_t length = sizeof address;
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    if (probe < 0)
        fail_test("cannot make a socket");
    assert_false(getsockname(manager, (struct sockaddr *)&address, &length));
    bool full = sendto(probe, "", 1, 0, (struct sockaddr *)&address, length) < 0;
    close(probe);
    return full;
}

TEST(a_manager_that_does_not_read_holds_nothing_up) {
    struct daemon *daemon = daemon_start("", "");
    while (!manager_is_full())
        continue;
    clock_sleep(WATCHDOG_MS * MILLISECOND); /* in which it tries several times */
    assert_serves(daemon->target);
    daemon_stop(daemon);
}

TEST(a_stuck_launch_thread_starves_the_watchdog) {
    struct daemon *daemon = daemon_start("", "");
    struct gemm_problem problem;
    small_problem(daemon->target, &problem);
    problem.job.alpha = ENDLESS_ALPHA;
    submit(daemon->target.client, &problem.job.job);
    assert_eventually(!*next_notice(2 * WATCHDOG_MS));
    assert_int_equal(device_status("clients"), 2); /* the event loop still answers */
    assert_contains(daemon_kill(daemon, SIGKILL)->err, "has finished nothing for");
    gemm_problem_destroy(&problem);
    daemon_forget(daemon);
}

TEST(a_device_with_wrong_sums_is_never_ready) {
    const struct outcome *outcome =
        process_run("env BSK_TEST_WRONG_SUMS=1 faulty_bskd --socket /tmp/bsk-test-%d --device %s",
                    getpid(), backend_is_gpu() ? "0" : "cpu");
    assert_int_equal(outcome->status, 1);
    assert_contains(outcome->err, "failed its self-test: kernel split: a sum is");
    assert_string_equal(next_notice(0), "");
    process_run("rm /tmp/bsk-test-%d.lock", getpid());
}

TEST(the_first_client_starts_it_and_the_socket_outlives_it) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/bsk-test-%d", getpid());
    setenv("BSK_SOCKET", path, true);
    if (process_run("systemd-socket-activate --version")->status)
        skip();
    struct process activator =
        process_start("systemd-socket-activate -E NOTIFY_SOCKET -l %s bskd --device cpu", path);
    assert_eventually(!access(path, F_OK));
    assert_string_equal(next_notice(50), "");
    struct memory_target target = connect_default();
    assert_string_equal(next_notice(TIMEOUT_MS), "READY=1");
    assert_serves(target);
    bsk_disconnect(target.client);
    kill(activator.pid, SIGTERM);
    assert_int_equal(process_wait(activator)->status, 0);
    assert_false(unlink(path));
}

TEST(the_journal_gets_levels) {
    const char *command =
        "sh -c 'JOURNAL_STREAM=$(stat -L -c %d:%i /proc/$$/fd/2) bskd --config /nonexistent'";
    assert_contains(process_run("%s", command)->err, "<3>cannot read /nonexistent");
    assert_contains(process_run("env JOURNAL_STREAM=1:1 bskd --config /nonexistent")->err,
                    "bskd: error: cannot read");
    assert_int_equal(process_run("bskd --log-level loud")->status, 2);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    daemon_program = "faulty_bskd";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(it_is_ready_then_alive_then_stopping, setup, teardown),
        cmocka_unit_test_setup_teardown(a_manager_that_does_not_read_holds_nothing_up, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(a_stuck_launch_thread_starves_the_watchdog, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(a_device_with_wrong_sums_is_never_ready, setup, teardown),
        cmocka_unit_test_setup_teardown(the_first_client_starts_it_and_the_socket_outlives_it,
                                        setup, teardown),
        cmocka_unit_test(the_journal_gets_levels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
