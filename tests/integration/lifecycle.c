/* bskd as a process: starting, stopping, dying, and outliving its clients. */
#include "tests/support/daemon.h"

#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

TEST(a_second_daemon_is_refused) {
    struct daemon *daemon = *state;
    const struct outcome *second = process_run("bskd --device cpu");
    assert_int_equal(second->status, 1);
    assert_contains(second->err, "another bskd is already serving");

    process_run("rm %s.lock", daemon->socket);
    assert_contains(process_run("bskd --device cpu")->err, "already serving");
    struct memory_target newcomer = connect_default();
    assert_serves(newcomer);
    bsk_disconnect(newcomer.client);
}

TEST(a_file_in_the_sockets_place_is_kept) {
    const struct daemon *daemon = *state;
    const struct outcome *outcome =
        process_run("bskd --device cpu --socket %s/config", daemon->folder);
    assert_int_equal(outcome->status, 1);
    assert_contains(outcome->err, "is not a socket");
    assert_int_equal(process_run("test -f %s/config", daemon->folder)->status, 0);
}

TEST(a_killed_daemon_fails_its_clients_and_is_replaced) {
    struct daemon *daemon = *state;
    bsk_client *client = daemon->target.client;
    struct gemm_problem problem;
    bsk_info before = {.size = sizeof before};
    int fd;
    slow_problem(daemon->target, &problem);
    assert_ok(bsk_get_info(client, &before));
    assert_ok(bsk_completion_fd(client, &fd));
    kill(daemon->process.pid, SIGSTOP);
    bsk_ticket ticket = submit(client, &problem.job.job);
    kill(daemon->process.pid, SIGKILL);
    process_wait(daemon->process);

    assert_refused(bsk_wait(client, ticket, BSK_FOREVER), BSK_UNAVAILABLE, "closed the connection");
    assert_refused(bsk_run(client, &problem.job.job), BSK_UNAVAILABLE, "closed the connection");
    assert_int_equal(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0), 1);
    gemm_problem_destroy(&problem);

    assert_int_equal(access(daemon->socket, F_OK), 0);
    daemon_restart(daemon, "");
    bsk_info after = {.size = sizeof after};
    assert_ok(bsk_get_info(daemon->target.client, &after));
    assert_int_not_equal(before.instance, after.instance);
    assert_serves(daemon->target);
}

TEST(writing_to_a_dead_daemon_raises_no_signal) {
    struct daemon *daemon = daemon_start("", "");
    bsk_weight weight;
    kill(daemon->process.pid, SIGKILL);
    process_wait(daemon->process);
    assert_refused(bsk_weight_open(daemon->target.client, "w", &weight), BSK_UNAVAILABLE, "closed");
    daemon_forget(daemon);
}

TEST(sigterm_finishes_accepted_work) {
    struct daemon *daemon = daemon_start("", "");
    bsk_client *client = daemon->target.client;
    struct gemm_problem problem;
    bsk_ticket tickets[8];
    bsk_weight weight;
    slow_problem(daemon->target, &problem);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        tickets[i] = submit(client, &problem.job.job);
    assert_int_equal(bsk_weight_open(client, "w", &weight), BSK_NOT_FOUND); /* so all were read */

    kill(daemon->process.pid, SIGTERM);
    assert_eventually(access(daemon->socket, F_OK) != 0);
    assert_int_equal(bsk_run(client, &problem.job.job), BSK_UNAVAILABLE);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        assert_ok(bsk_wait(client, tickets[i], BSK_FOREVER));
    assert_works(gemm_problem_check(&problem, 64, &error));
    assert_int_equal(process_wait(daemon->process)->status, 0);
    gemm_problem_destroy(&problem);
    daemon_forget(daemon);
}

/* Its own child keeps the socket open: a raw clone runs no fork handlers. */
static void flood_and_die(void *hold_open) {
    struct memory_target target = connect_default();
    struct gemm_problem problem;
    slow_problem(target, &problem);
    for (int i = 0; i < 4000; i++)
        submit(target.client, &problem.job.job);
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
        const int *pipe_ends = hold_open;
        char byte;
        close(pipe_ends[1]);
        syscall(SYS_exit_group, read(pipe_ends[0], &byte, 1));
    }
    raise(SIGKILL);
}

TEST(a_killed_client_leaves_nothing_behind) {
    int pipe_ends[2];
    assert_int_equal(pipe(pipe_ends), 0);
    assert_int_equal(child_wait(child_start(geteuid(), flood_and_die, pipe_ends)), 128 + SIGKILL);
    assert_eventually(device_status("buffers") == 0 && device_status("weights") == 0);
    assert_true(device_status("jobs") < 4000);
    assert_serves(((struct daemon *)*state)->target);
    close(pipe_ends[0]);
    close(pipe_ends[1]);
}

TEST(each_device_has_its_own_clients_and_names) {
    struct daemon *daemon = daemon_start("", "--device cpu,cpu");
    struct memory_target second = {.memory = BSK_MEMORY_HOST};
    bsk_connect_options options = {.size = sizeof options, .device = "cpu-1"};
    assert_ok(bsk_connect(&options, &second.client));
    assert_serves(second);
    assert_int_equal(device_status("jobs"), 0);

    bsk_weight weight;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix((uint16_t[]){0}, BSK_F16, 1, 1));
    spec.name = "w";
    assert_ok(bsk_weight_create(second.client, &spec, &weight));
    assert_int_equal(bsk_weight_open(daemon->target.client, "w", &weight), BSK_NOT_FOUND);
    assert_int_equal(process_run("bskctl unload w --device 0")->status, 1);
    assert_contains(process_run("bskctl unload w")->out, "cpu-1");
    assert_string_equal(
        process_run("sh -c 'cat /proc/%d/task/*/comm | grep -c launch'", daemon->process.pid)->out,
        "2\n");
    bsk_disconnect(second.client);
    daemon_stop(daemon);
}

TEST(wrong_usage) {
    const char *folder = ((struct daemon *)*state)->folder;
    assert_int_equal(process_run("bskd --nonsense")->status, 2);
    assert_int_equal(process_run("bskd --kernels fast")->status, 2);
    assert_contains(process_run("bskd --help")->out, "--device");
    assert_contains(process_run("bskd --config %s/none", folder)->err, "No such file");

    /* The cpu backend is never a fallback. */
    const struct outcome *outcome =
        process_run("env CUDA_VISIBLE_DEVICES= bskd --socket %s/other", folder);
    assert_int_equal(outcome->status, 1);
    assert_contains(outcome->err, "--device cpu");
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(a_second_daemon_is_refused),
        WITH_DAEMON(a_file_in_the_sockets_place_is_kept),
        WITH_DAEMON(a_killed_daemon_fails_its_clients_and_is_replaced),
        cmocka_unit_test(writing_to_a_dead_daemon_raises_no_signal),
        cmocka_unit_test(sigterm_finishes_accepted_work),
        WITH_DAEMON(a_killed_client_leaves_nothing_behind),
        cmocka_unit_test(each_device_has_its_own_clients_and_names),
        WITH_DAEMON(wrong_usage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
