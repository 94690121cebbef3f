/* The daemon is killed, or loses its device, while processes wait on it in every way they can. */
#include "tests/support/daemon.h"
#include "tests/support/faulty.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#ifdef BSK_CUDA
#include "tests/support/cuda.h"
#endif

enum way { BY_SOCKET, BY_CPU, BY_STREAM, BY_GRAPH, WAYS };
enum { DOORBELLS = 129, REPLAYS = 4 };

struct waiter {
    enum way way;
    _Atomic int runs;
    int64_t failed_at;
    bsk_status status;
    atomic_bool daemon_is_back;
};

#ifdef BSK_CUDA
static bsk_status step_on_stream(enum way way, bsk_client *client, bsk_plan plan) {
    static cudaGraphExec_t graph;
    static cudaStream_t stream;
    stream = stream ? stream : new_stream();
    if (way == BY_GRAPH && !graph)
        graph = graph_of(client, plan, DOORBELLS, stream);
    for (int i = 0; way == BY_GRAPH && i < REPLAYS; i++)
        assert_cuda(cudaGraphLaunch(graph, stream));
    for (int i = 0; way == BY_STREAM && i < DOORBELLS; i++)
        bsk_plan_enqueue(client, plan, stream);
    assert_cuda(cudaStreamSynchronize(stream));
    return bsk_check(client);
}
#endif

static bsk_status run_once(enum way way, bsk_client *client, const struct counter *counter) {
#ifdef BSK_CUDA
    if (way >= BY_STREAM)
        return step_on_stream(way, client, counter->plan);
#endif
    return way == BY_CPU ? bsk_plan_run(client, counter->plan) : bsk_run(client, &counter->job.job);
}

static void wait_on_the_daemon(void *context) {
    struct waiter *waiter = context;
    struct memory_target target = connect_default();
    struct counter counter;
    counter_create(target, &counter);
    while ((waiter->status = run_once(waiter->way, target.client, &counter)) == BSK_OK)
        waiter->runs++;
    waiter->failed_at = clock_now();
    counter_destroy(&counter);
    bsk_disconnect(target.client);
    assert_eventually(waiter->daemon_is_back);
    assert_serves(connect_default()); /* with the CUDA context that it had */
}

static void assert_all_fail_and_recover(struct daemon *daemon, const struct gemm_problem *fatal) {
    int ways = backend_is_gpu() ? WAYS : BY_STREAM;
    struct waiter *waiters = shared_with_children(WAYS * sizeof *waiters);
    pid_t children[WAYS];
    for (int i = 0; i < ways; i++) {
        waiters[i].way = (enum way)i;
        children[i] = child_start(geteuid(), wait_on_the_daemon, &waiters[i]);
    }
    for (int i = 0; i < ways; i++)
        assert_eventually(waiters[i].runs);
    clock_sleep(20 * MILLISECOND); /* into the middle of a graph */

    int64_t fault_at = clock_now();
    if (fatal)
        assert_refused(bsk_run(fatal->x.target.client, &fatal->job.job), BSK_DEVICE_LOST,
                       "device lost");
    else
        kill(daemon->pid, SIGKILL);
    assert_int_equal(process_wait(daemon->process)->status, fatal ? 1 : 128 + SIGKILL);
    daemon_restart(daemon, "");
    for (int i = 0; i < ways; i++) {
        waiters[i].daemon_is_back = true;
        assert_int_equal(child_wait(children[i]), 0);
        print_message("way %d failed after %.0f ms\n", i,
                      (double)(waiters[i].failed_at - fault_at) / MILLISECOND);
        assert_int_equal(waiters[i].status, fatal ? BSK_DEVICE_LOST : BSK_UNAVAILABLE);
        assert_in_range(waiters[i].failed_at - fault_at, 0, SECOND);
    }
}

TEST(the_daemon_is_killed) {
    assert_all_fail_and_recover(*state, NULL);
}

TEST(a_check_needs_no_doorbell_to_see_the_death) {
    struct daemon *daemon = *state;
    bsk_client *client = connect_on_host().client;
    assert_ok(bsk_check(client));
    daemon_kill(daemon, SIGKILL);
    for (int i = 0; i < 2; i++)
        assert_int_equal(bsk_check(client), BSK_UNAVAILABLE);
    daemon_restart(daemon, "");
    assert_int_equal(bsk_check(client), BSK_UNAVAILABLE);
    bsk_disconnect(client);
}

TEST(a_kernel_faults) {
    struct memory_target target = connect_on_host();
    struct gemm_problem problem;
    small_problem(target, &problem);
    problem.job.alpha = FATAL_ALPHA;
    assert_all_fail_and_recover(*state, &problem);
    gemm_problem_destroy(&problem);
    bsk_disconnect(target.client);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    daemon_program = "faulty_bskd";
    const struct CMUnitTest tests[] = {WITH_DAEMON(the_daemon_is_killed),
                                       WITH_DAEMON(a_check_needs_no_doorbell_to_see_the_death),
                                       WITH_DAEMON(a_kernel_faults)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
