/* Jobs on the client's own CUDA streams, and in its graphs. */
#include "client/lib/client.h"
#include "tests/support/cuda.h"

static struct memory_target target;

static void wait_at_gate(void *open) {
    while (!*(atomic_bool *)open)
        clock_sleep(MILLISECOND);
}

/* Holds the stream here until `open` is set. */
static void close_gate(cudaStream_t stream, atomic_bool *open) {
    *open = false;
    assert_cuda(cudaLaunchHostFunc(stream, wait_at_gate, open));
}

/* A product whose operands pass through the stream: x from `source`, and y to `sink`. */
struct relay {
    struct gemm_problem problem;
    char *source, *sink;
    bsk_plan plan;
};

static void relay_create(struct relay *relay) {
    small_problem(target, &relay->problem);
    assert_cuda(cudaMallocHost((void **)&relay->source, relay->problem.x.bytes));
    assert_cuda(cudaMallocHost((void **)&relay->sink, relay->problem.y.bytes));
    relay->plan = plan_of(target.client, &relay->problem.job.job);
}

static void relay_enqueue(const struct relay *relay, bool planned, cudaStream_t stream) {
    const struct guarded_tensor *x = &relay->problem.x;
    const struct guarded_tensor *y = &relay->problem.y;
    const bsk_job *job = &relay->problem.job.job;
    assert_cuda(
        cudaMemcpyAsync(x->shared_base, relay->source, x->bytes, cudaMemcpyDefault, stream));
    assert_ok(planned ? bsk_plan_enqueue(target.client, relay->plan, stream)
                      : bsk_enqueue(target.client, &job, 1, stream));
    assert_cuda(cudaMemcpyAsync(relay->sink, y->shared_base, y->bytes, cudaMemcpyDefault, stream));
}

static void relay_renew(const struct relay *relay, uint64_t seed) {
    guarded_randomise(&relay->problem.x, &(struct random){seed});
    memcpy(relay->source, relay->problem.x.host_base, relay->problem.x.bytes);
}

static void relay_check(const struct relay *relay) {
    const struct guarded_tensor *y = &relay->problem.y;
    assert_ok(bsk_check(target.client));
    assert_cuda(cudaMemcpy(y->shared_base, relay->sink, y->bytes, cudaMemcpyDefault));
    assert_right(&relay->problem);
}

static void relay_destroy(struct relay *relay) {
    assert_ok(bsk_plan_destroy(target.client, relay->plan));
    assert_cuda(cudaFreeHost(relay->source));
    assert_cuda(cudaFreeHost(relay->sink));
    gemm_problem_destroy(&relay->problem);
}

TEST(jobs_keep_their_place_and_the_host_does_not_wait) {
    cudaStream_t streams[] = {new_stream(), NULL, cudaStreamPerThread};
    struct relay relay;
    atomic_bool open;
    relay_create(&relay);
    for (size_t i = 0; i < 2 * COUNT_OF(streams); i++) {
        close_gate(streams[i / 2], &open);
        relay_enqueue(&relay, i % 2, streams[i / 2]);
        clock_sleep(10 * MILLISECOND);
        relay_renew(&relay, i);
        open = true;
        assert_cuda(cudaStreamSynchronize(streams[i / 2]));
        relay_check(&relay);
    }
    relay_destroy(&relay);
}

TEST(a_graph_replays_on_new_data_even_after_a_long_rest) {
    cudaStream_t stream = new_stream();
    struct relay relay;
    relay_create(&relay);
    capture_begin(stream);
    relay_enqueue(&relay, true, stream);
    assert_refused(
        bsk_enqueue(target.client, (const bsk_job *[]){&relay.problem.job.job}, 1, stream),
        BSK_UNSUPPORTED, "needs a plan");
    cudaGraphExec_t graph = capture_end(stream);
    for (uint64_t i = 0; i < 20; i++) {
        clock_sleep(i == 10 ? 600 * MILLISECOND : 0);
        relay_renew(&relay, i);
        replay(graph, stream);
        relay_check(&relay);
    }
    assert_cuda(cudaGraphExecDestroy(graph));
    relay_destroy(&relay);
}

TEST(each_ring_is_one_run) {
    cudaStream_t streams[] = {new_stream(), new_stream(), new_stream()};
    struct counter counter;
    counter_create(target, &counter);
    cudaGraphExec_t graph = graph_of(target.client, counter.plan, 129, streams[2]);
    for (int i = 0; i < 5; i++)
        assert_cuda(cudaGraphLaunch(graph, streams[2]));
    for (int i = 0; i < 500; i++) {
        assert_ok(bsk_plan_enqueue(target.client, counter.plan, streams[i % 2]));
        assert_ok(bsk_enqueue(target.client, (const bsk_job *[]){&counter.job.job}, 1, streams[0]));
    }
    assert_cuda(cudaDeviceSynchronize());
    assert_ok(bsk_check(target.client));
    assert_int_equal(counter_read(&counter), 5 * 129 + 1000);
    assert_cuda(cudaGraphExecDestroy(graph));
    counter_destroy(&counter);
}

TEST(a_failed_job_releases_the_stream_and_is_reported_once) {
    cudaStream_t stream = new_stream();
    struct counter counter;
    struct failing_job failing;
    counter_create(target, &counter);
    failing_job_create(target, &failing);
    cudaGraphExec_t graph = graph_of(target.client, failing.plan, 2, stream);
    for (int i = 0; i < 2; i++) {
        if (i)
            assert_cuda(cudaGraphLaunch(graph, stream));
        else
            assert_ok(bsk_plan_enqueue(target.client, failing.plan, stream));
        assert_ok(bsk_plan_enqueue(target.client, counter.plan, stream));
        assert_cuda(cudaStreamSynchronize(stream));
        assert_refused(bsk_check(target.client), BSK_INVALID, FAILING_JOB_CAUSE);
        assert_ok(bsk_check(target.client));
    }
    assert_int_equal(counter_read(&counter), 2);
    assert_cuda(cudaGraphExecDestroy(graph));
    counter_destroy(&counter);
    failing_job_destroy(&failing);
}

TEST(a_destroyed_plan_ends_its_queued_runs_and_fails_its_graphs) {
    cudaStream_t stream = new_stream();
    struct counter counter;
    struct counter other;
    atomic_bool open;
    counter_create(target, &counter);
    counter_create(target, &other);
    cudaGraphExec_t graph = graph_of(target.client, counter.plan, 1, stream);
    close_gate(stream, &open);
    for (int i = 0; i < 3; i++)
        assert_ok(bsk_plan_enqueue(target.client, counter.plan, stream));
    assert_ok(bsk_plan_destroy(target.client, counter.plan));
    assert_ok(bsk_plan_enqueue(target.client, other.plan, stream));
    open = true;
    assert_cuda(cudaStreamSynchronize(stream));
    assert_ok(bsk_check(target.client));

    replay(graph, stream);
    assert_refused(bsk_check(target.client), BSK_NOT_FOUND, "after it had been destroyed");
    assert_int_equal(counter_read(&counter), 3);
    assert_int_equal(counter_read(&other), 1);
    assert_cuda(cudaGraphExecDestroy(graph));
    counter_destroy(&counter);
    counter_destroy(&other);
}

TEST(doorbells_are_used_again_and_outlast_their_connection) {
    cudaStream_t stream = new_stream();
    struct memory_target own = connect_default();
    struct counter counter;
    counter_create(own, &counter);
    for (int i = 0; i < 50; i++) {
        cudaGraphExec_t graph = graph_of(own.client, counter.plan, 4, stream);
        replay(graph, stream);
        assert_cuda(cudaGraphExecDestroy(graph));
    }
    assert_int_equal(counter_read(&counter), 200);
    assert_in_range(own.client->doorbells->all.count, 4, 40);

    cudaGraphExec_t orphan = graph_of(own.client, counter.plan, 4, stream);
    counter_destroy(&counter);
    bsk_disconnect(own.client);
    replay(orphan, stream);
}

static uint32_t graph_nodes(bsk_client *client) {
    bsk_info info = {.size = sizeof info};
    assert_ok(bsk_get_info(client, &info));
    return info.graph_nodes;
}

TEST(a_prepared_dispatch_runs_once_and_only_when_it_is_tried) {
    struct memory_target own = connect_default();
    struct counter counter;
    cudaStream_t stream = new_stream();
    counter_create(own, &counter);
    const bsk_job *job = &counter.job.job;
    assert_int_equal(bsk_try_dispatch(own.client, &job, 1, stream), BSK_TIMEOUT);
    assert_ok(bsk_prepare_dispatch(own.client, &job, 1, stream));
    assert_ok(bsk_try_dispatch(own.client, &job, 1, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    assert_int_equal(counter_read(&counter), 1);

    capture_begin(stream);
    assert_ok(bsk_prepare_dispatch(own.client, &job, 1, stream));
    assert_ok(bsk_try_dispatch(own.client, &job, 1, stream));
    cudaGraphExec_t graph = capture_end(stream);
    replay(graph, stream);
    assert_int_equal(counter_read(&counter), 2);
    assert_int_equal(graph_nodes(own.client), 1);
    assert_cuda(cudaGraphExecDestroy(graph));
    assert_eventually(graph_nodes(own.client) == 0);
    counter_destroy(&counter);
    bsk_disconnect(own.client);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_keep_their_place_and_the_host_does_not_wait),
        cmocka_unit_test(a_graph_replays_on_new_data_even_after_a_long_rest),
        cmocka_unit_test(each_ring_is_one_run),
        cmocka_unit_test(a_failed_job_releases_the_stream_and_is_reported_once),
        cmocka_unit_test(a_destroyed_plan_ends_its_queued_runs_and_fails_its_graphs),
        cmocka_unit_test(doorbells_are_used_again_and_outlast_their_connection),
        cmocka_unit_test(a_prepared_dispatch_runs_once_and_only_when_it_is_tried),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
