/* A graph goes on when its weights are remapped. */
#include "tests/support/cuda.h"
#include "tests/support/direct.h"
#include "tests/support/models.h"

enum { LAYERS = 2, REPLAYS = 500 };

static struct memory_target target;

/* It adds each weight to the counter. */
static cudaGraphExec_t capture_sum(struct counter *counter, const bsk_weight *weights,
                                   cudaStream_t stream) {
    capture_begin(stream);
    for (int i = 0; i < LAYERS; i++) {
        const bsk_job *job = reading_job(counter, weights[i]);
        counter->job.beta = 1;
        assert_ok(enqueue_direct(target.client, job, stream));
    }
    return capture_end(stream);
}

static int64_t weights_after_trim(void) {
    assert_ok(bsk_trim(target.client));
    return device_status("weights");
}

TEST(a_graph_reads_and_keeps_the_new_weights) {
    bsk_client *client = target.client;
    cudaStream_t unseen = new_stream();
    struct counter counter;
    bsk_weight old[LAYERS];
    bsk_weight next[LAYERS];
    counter_create(target, &counter);
    publish_model(client, "m", "ab", 1);
    bsk_model first = open_layers(client, "m", "ab", old);
    map_all_of(client, old, LAYERS);
    cudaGraphExec_t graph = capture_sum(&counter, old, new_stream());
    publish_model(client, "m", "ba", 1000);
    bsk_model second = open_layers(client, "m", "ab", next);

    /* The remap must wait for these. */
    for (int i = 0; i < REPLAYS; i++)
        assert_cuda(cudaGraphLaunch(graph, unseen));
    assert_ok(bsk_weight_remap(client, old, next, LAYERS));
    assert_cuda(cudaStreamQuery(unseen));
    assert_int_equal(counter_read(&counter), LAYERS * REPLAYS);

    close_layers(client, first, old, LAYERS);
    assert_eventually(device_status("allocations") == 1);
    replay(graph, unseen);
    assert_int_equal(counter_read(&counter), LAYERS * (REPLAYS + 1000));

    close_layers(client, second, next, LAYERS);
    assert_ok(bsk_model_unload(client, "m"));
    assert_int_equal(weights_after_trim(), LAYERS);
    replay(graph, unseen);
    assert_int_equal(counter_read(&counter), LAYERS * (REPLAYS + 2000));
    assert_cuda(cudaGraphExecDestroy(graph));
    assert_eventually(weights_after_trim() == 0);
    counter_destroy(&counter);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_graph_reads_and_keeps_the_new_weights)};
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
