/* A private bskd for a test, on the backend that the test program's argument names. */
#pragma once

#include "base/clock.h"
#include "tests/support/backend.h"
#include "tests/support/check.h"
#include "tests/support/jobs.h"
#include "tests/support/process.h"

/* "bskd", unless a test wants "faulty_bskd". */
extern const char *daemon_program;

struct daemon {
    struct process process;
    pid_t pid; /* bskd's own, even under a wrapper */
    char folder[32], socket[64];
    struct memory_target target; /* a first client */
};

/*
 * `config` is the text of its configuration file, and `flags` follow the usual ones. Sets
 * $BSK_SOCKET. $BSK_TEST_WRAPPER, if set, is a command to run the daemon under.
 */
struct daemon *daemon_start(const char *config, const char *flags);

/* Starts another on the same socket, once the last has been waited for. */
void daemon_restart(struct daemon *daemon, const char *flags);

/* Sends the signal, and waits for it to end. */
const struct outcome *daemon_kill(struct daemon *daemon, int signal);

/* Sends SIGTERM, and asserts a clean exit. */
void daemon_stop(struct daemon *daemon);

/* Cleans up after one that has been waited for. */
void daemon_forget(struct daemon *daemon);

/* As cmocka fixtures: `*state` is the daemon. */
int daemon_setup(void **state);
int daemon_teardown(void **state);
#define WITH_DAEMON(test) cmocka_unit_test_setup_teardown(test, daemon_setup, daemon_teardown)

static inline bsk_client *client_of(void **state) {
    return ((struct daemon *)*state)->target.client;
}

/* Runs tests that share one daemon, and through `target` one client. Returns an exit status. */
int run_with_daemon(const struct CMUnitTest *tests, size_t count, const char *config,
                    struct memory_target *target);

struct memory_target connect_default(void);
struct memory_target connect_as(bsk_priority priority, uint32_t share);

/* It starts no CUDA context, so this process's children still can. */
struct memory_target connect_on_host(void);

/* A number from `bskctl status --json`, for the first device. */
int64_t device_status(const char *key);

#define assert_eventually(condition)                                                               \
    for (int64_t give_up = clock_now() + 30 * SECOND; !(condition); clock_sleep(5 * MILLISECOND))  \
        if (clock_now() > give_up)                                                                 \
    fail_test("%s never came true", #condition)
