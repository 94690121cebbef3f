/* 256 processes keep checking their results while others are killed at random moments. */
#include "tests/support/daemon.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#ifdef BSK_CUDA
#include "tests/support/cuda.h"
#endif

enum { BYSTANDERS = 256, WITH_CONTEXTS = 2, VICTIMS_AT_ONCE = 10 };

static struct shared_state {
    _Atomic int rounds[BYSTANDERS];
    _Atomic int victims_ready;
    atomic_bool stop;
    size_t free_device_bytes;
} *shared;

static void keep_checking(void *context) {
    _Atomic int *rounds = context;
    struct memory_target target =
        rounds - shared->rounds < WITH_CONTEXTS ? connect_default() : connect_on_host();
    struct gemm_problem problem;
    small_problem(target, &problem);
    bsk_plan plan = plan_of(target.client, &problem.job.job);
    for (; !shared->stop; ++*rounds) {
        assert_ok(*rounds % 2 ? bsk_plan_run(target.client, plan)
                              : bsk_run(target.client, &problem.job.job));
        assert_right(&problem);
        clock_sleep(500 * MILLISECOND);
    }
}

static void ring_from_a_stream(struct memory_target target, bsk_plan plan) {
    if (target.memory == BSK_MEMORY_DEVICE)
        assert_ok(bsk_plan_enqueue(target.client, plan, NULL));
}

/* Goes through every state that a client can be in, over and over. */
static void run_until_killed(void *unused) {
    (void)unused;
    if (backend_is_gpu())
        assert_serves(connect_default()); /* or it would nearly always die in starting CUDA */
    shared->victims_ready++;
    for (bool cuda_malloc = getpid() % 2;; cuda_malloc = !cuda_malloc) {
        struct memory_target target = connect_default();
        struct gemm_problem problem;
        target.cuda_malloc = cuda_malloc;
        small_problem(target, &problem);
        bsk_plan plan = plan_of(target.client, &problem.job.job);
        for (int i = 0; i < 8; i++) {
            submit(target.client, &problem.job.job);
            ring_from_a_stream(target, plan);
            assert_ok(bsk_plan_run(target.client, plan));
        }
        assert_ok(bsk_plan_destroy(target.client, plan));
        gemm_problem_destroy(&problem);
        bsk_disconnect(target.client);
    }
}

static void kill_some(struct random *random) {
    pid_t victims[VICTIMS_AT_ONCE];
    shared->victims_ready = 0;
    for (int i = 0; i < VICTIMS_AT_ONCE; i++)
        victims[i] = child_start(geteuid(), run_until_killed, NULL);
    assert_eventually(shared->victims_ready == VICTIMS_AT_ONCE);
    for (int i = 0; i < VICTIMS_AT_ONCE; i++) {
        clock_sleep(random_below(random, (backend_is_gpu() ? 60 : 10) * MILLISECOND));
        kill(victims[i], SIGKILL);
    }
    for (int i = 0; i < VICTIMS_AT_ONCE; i++)
        assert_int_equal(child_wait(victims[i]), 128 + SIGKILL);
}

static void read_free_memory(void *unused) {
    (void)unused;
#ifdef BSK_CUDA
    if (backend_is_gpu())
        assert_cuda(cudaMemGetInfo(&shared->free_device_bytes, &(size_t){0}));
#endif
}

/* The daemon's heap is for LeakSanitizer to check, in the build that has it. */
struct usage {
    int64_t descriptors, mappings, objects, free_device_bytes;
};

static int64_t count_lines(const char *command, pid_t pid, const char *file) {
    return strtol(process_run("sh -c '%s /proc/%d/%s | wc -l'", command, pid, file)->out, NULL, 10);
}

static struct usage usage_of(pid_t daemon) {
    assert_int_equal(child_wait(child_start(geteuid(), read_free_memory, NULL)), 0);
    return (struct usage){count_lines("ls", daemon, "fd"),
                          count_lines("grep memfd:", daemon, "maps"),
                          device_status("buffers") + device_status("weights") +
                              device_status("plans") + device_status("clients"),
                          (int64_t)shared->free_device_bytes};
}

static bool is_back_to(const struct usage *start, pid_t daemon) {
    struct usage now = usage_of(daemon);
    print_message("%ld descriptors, %ld mappings, %ld objects, %ld bytes free\n", now.descriptors,
                  now.mappings, now.objects, now.free_device_bytes);
    return !memcmp(start, &now, sizeof now);
}

static void await_a_round_from_each(void) {
    int before[BYSTANDERS];
    for (int i = 0; i < BYSTANDERS; i++)
        before[i] = shared->rounds[i];
    for (int i = 0; i < BYSTANDERS; i++)
        assert_eventually(shared->rounds[i] > before[i]);
}

TEST(kills_hurt_nobody_and_leave_nothing) {
    const struct daemon *daemon = *state;
    struct random random = {1};
    pid_t bystanders[BYSTANDERS];
    shared = shared_with_children(sizeof *shared);
    struct usage start = usage_of(daemon->pid);
    is_back_to(&start, daemon->pid);
    for (int i = 0; i < BYSTANDERS; i++)
        bystanders[i] = child_start(geteuid(), keep_checking, &shared->rounds[i]);
    await_a_round_from_each();
    for (int kills = 0; kills < (backend_is_gpu() ? 50 : 1000); kills += VICTIMS_AT_ONCE)
        kill_some(&random);
    await_a_round_from_each();
    shared->stop = true;
    for (int i = 0; i < BYSTANDERS; i++)
        assert_int_equal(child_wait(bystanders[i]), 0);
    assert_eventually(is_back_to(&start, daemon->pid));
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {WITH_DAEMON(kills_hurt_nobody_and_leave_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
