/* 256 processes keep checking their results while others are killed at random moments. */
#include "tests/support/daemon.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#ifdef BSK_CUDA
#include "tests/support/cuda.h"
#endif

enum { BYSTANDERS = 256, WITH_CONTEXTS = 2, VICTIMS_AT_ONCE = 10 };

static struct board {
    _Atomic int rounds[BYSTANDERS];
    _Atomic int victims_ready;
    atomic_bool enough;
    size_t free_device_bytes;
} *board;

static void stand_by(void *context) {
    _Atomic int *rounds = context;
    struct venue venue =
        rounds - board->rounds < WITH_CONTEXTS ? connect_venue() : connect_on_host();
    struct gemm_problem problem;
    small_problem(venue, &problem);
    bsk_plan plan = plan_of(venue.client, &problem.job.job);
    for (; !board->enough; ++*rounds) {
        assert_ok(*rounds % 2 ? bsk_plan_run(venue.client, plan)
                              : bsk_run(venue.client, &problem.job.job));
        assert_right(&problem);
        clock_sleep(500 * MILLISECOND);
    }
}

static void ring_from_a_stream(struct venue venue, bsk_plan plan) {
    if (venue.memory == BSK_MEMORY_DEVICE)
        assert_ok(bsk_plan_enqueue(venue.client, plan, NULL));
}

/* Goes through every state that a client can be in, over and over. */
static void await_death(void *unused) {
    (void)unused;
    if (backend_is_gpu())
        assert_serves(connect_venue()); /* or it would nearly always die in starting CUDA */
    board->victims_ready++;
    for (bool cuda_malloc = getpid() % 2;; cuda_malloc = !cuda_malloc) {
        struct venue venue = connect_venue();
        struct gemm_problem problem;
        venue.cuda_malloc = cuda_malloc;
        small_problem(venue, &problem);
        bsk_plan plan = plan_of(venue.client, &problem.job.job);
        for (int i = 0; i < 8; i++) {
            submit(venue.client, &problem.job.job);
            ring_from_a_stream(venue, plan);
            assert_ok(bsk_plan_run(venue.client, plan));
        }
        assert_ok(bsk_plan_destroy(venue.client, plan));
        gemm_problem_destroy(&problem);
        bsk_disconnect(venue.client);
    }
}

static void kill_some(struct random *random) {
    pid_t victims[VICTIMS_AT_ONCE];
    board->victims_ready = 0;
    for (int i = 0; i < VICTIMS_AT_ONCE; i++)
        victims[i] = child_start(geteuid(), await_death, NULL);
    assert_eventually(board->victims_ready == VICTIMS_AT_ONCE);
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
        assert_cuda(cudaMemGetInfo(&board->free_device_bytes, &(size_t){0}));
#endif
}

/* The daemon's heap is LeakSanitizer's business, in the build that has it. */
struct holdings {
    int64_t descriptors, mappings, objects, free_device_bytes;
};

static int64_t count_lines(const char *command, pid_t pid, const char *file) {
    return strtol(process_run("sh -c '%s /proc/%d/%s | wc -l'", command, pid, file)->out, NULL, 10);
}

static struct holdings holdings_of(pid_t daemon) {
    assert_int_equal(child_wait(child_start(geteuid(), read_free_memory, NULL)), 0);
    return (struct holdings){count_lines("ls", daemon, "fd"),
                             count_lines("grep memfd:", daemon, "maps"),
                             device_status("buffers") + device_status("weights") +
                                 device_status("plans") + device_status("clients"),
                             (int64_t)board->free_device_bytes};
}

static bool is_back_to(const struct holdings *start, pid_t daemon) {
    struct holdings now = holdings_of(daemon);
    print_message("%ld descriptors, %ld mappings, %ld objects, %ld bytes free\n", now.descriptors,
                  now.mappings, now.objects, now.free_device_bytes);
    return !memcmp(start, &now, sizeof now);
}

static void await_a_round_from_each(void) {
    int before[BYSTANDERS];
    for (int i = 0; i < BYSTANDERS; i++)
        before[i] = board->rounds[i];
    for (int i = 0; i < BYSTANDERS; i++)
        assert_eventually(board->rounds[i] > before[i]);
}

TEST(kills_hurt_nobody_and_leave_nothing) {
    const struct daemon *daemon = *state;
    struct random random = {1};
    pid_t bystanders[BYSTANDERS];
    board = shared_with_children(sizeof *board);
    struct holdings start = holdings_of(daemon->pid);
    is_back_to(&start, daemon->pid);
    for (int i = 0; i < BYSTANDERS; i++)
        bystanders[i] = child_start(geteuid(), stand_by, &board->rounds[i]);
    await_a_round_from_each();
    for (int kills = 0; kills < (backend_is_gpu() ? 50 : 1000); kills += VICTIMS_AT_ONCE)
        kill_some(&random);
    await_a_round_from_each();
    board->enough = true;
    for (int i = 0; i < BYSTANDERS; i++)
        assert_int_equal(child_wait(bystanders[i]), 0);
    assert_eventually(is_back_to(&start, daemon->pid));
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {WITH_DAEMON(kills_hurt_nobody_and_leave_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
