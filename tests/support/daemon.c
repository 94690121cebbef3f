#include "tests/support/daemon.h"

#include "client/lib/client.h"
#include "tests/support/bskctl.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

const char *daemon_program = "bskd";

struct memory_target connect_default(void) {
    return connect_as(BSK_PRIORITY_DEFAULT, 0);
}

struct memory_target connect_as(bsk_priority priority, uint32_t share) {
    bsk_client *client;
    bsk_info info = {.size = sizeof info};
    bsk_connect_options options = {.size = sizeof options, .priority = priority, .share = share};
    assert_ok(bsk_connect(&options, &client));
    assert_ok(bsk_get_info(client, &info));
    return (struct memory_target){client, info.memory, .cuda_malloc = true};
}

struct memory_target connect_on_host(void) {
    return (struct memory_target){connect_default().client, BSK_MEMORY_HOST};
}

static bool has_exited(pid_t pid) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid;
}

void daemon_restart(struct daemon *daemon, const char *flags) {
    const char *wrapper = getenv("BSK_TEST_WRAPPER");
    bsk_disconnect(daemon->target.client);
    daemon->process = process_start(
        "%s %s --config %s/config --device %s --kernels %s %s", wrapper ? wrapper : "",
        daemon_program, daemon->folder, backend_is_gpu() ? "0" : "cpu",
        strcmp(backend_name(), "portable") ? "best" : "portable", flags);
    bsk_client *probe;
    while (bsk_connect(NULL, &probe) != BSK_OK) {
        if (has_exited(daemon->process.pid))
            fail_test("bskd did not start: %s", process_wait(daemon->process)->err);
        clock_sleep(2 * MILLISECOND);
    }
    daemon->target = connect_default();
    struct ucred peer;
    assert_false(getsockopt(probe->rpc.socket.fd, SOL_SOCKET, SO_PEERCRED, &peer,
                            &(socklen_t){sizeof peer}));
    daemon->pid = peer.pid;
    bsk_disconnect(probe);
}

struct daemon *daemon_start(const char *config, const char *flags) {
    struct daemon *daemon = malloc(sizeof *daemon);
    *daemon = (struct daemon){.folder = "/tmp/bsk-test-XXXXXX"};
    assert_non_null(mkdtemp(daemon->folder));
    assert_int_equal(chmod(daemon->folder, 0755), 0);
    char path[64];
    snprintf(path, sizeof path, "%s/config", daemon->folder);
    FILE *file = fopen(path, "w");
    if (!file)
        fail_test("cannot write %s", path);
    /* With the default, it would take a core from the tests that run beside this one. */
    fprintf(file, "%s\n%s", config, backend_is_gpu() ? "" : "[daemon]\nspin_us = 20\n");
    fclose(file);
    snprintf(daemon->socket, sizeof daemon->socket, "%s/socket", daemon->folder);
    setenv("BSK_SOCKET", daemon->socket, 1);
    daemon_restart(daemon, flags);
    return daemon;
}

void daemon_forget(struct daemon *daemon) {
    bsk_disconnect(daemon->target.client);
    process_run("rm -r %s", daemon->folder);
    free(daemon);
}

const struct outcome *daemon_kill(struct daemon *daemon, int signal) {
    kill(daemon->pid, signal);
    return process_wait(daemon->process);
}

void daemon_stop(struct daemon *daemon) {
    const struct outcome *outcome = daemon_kill(daemon, SIGTERM);
    fputs(outcome->out, stdout); /* a wrapper's verdict */
    if (outcome->status)
        fail_test("bskd ended with status %d: %s", outcome->status, outcome->err);
    daemon_forget(daemon);
}

int daemon_setup(void **state) {
    *state = daemon_start("", "");
    return 0;
}

int daemon_teardown(void **state) {
    daemon_stop(*state);
    return 0;
}

int run_with_daemon(const struct CMUnitTest *tests, size_t count, const char *config,
                    struct memory_target *target) {
    struct daemon *daemon = daemon_start(config, "");
    *target = daemon->target;
    int failures = _cmocka_run_group_tests(backend_name(), tests, count, NULL, NULL);
    daemon_stop(daemon);
    return failures != 0;
}

int64_t device_status(const char *key) {
    json_int_t number;
    assert_unpacks(ask("status"), "{s[{sI}]}", "devices", key, &number);
    return number;
}
