/* kernels/ runs jobs on the caller's own streams and scratch memory, with no daemon. */
#include "tests/support/library.h"

#include "kernels/ops/gpu_ops.h"
#include "tests/support/backend.h"
#include "tests/support/cuda.h"

#include <semaphore.h>

enum { STREAMS = 2, ROUNDS = 20 };

struct caller {
    struct gpu_context context;
    char *scratch;
    struct layer layer;
    struct kernel_status *statuses; /* pinned, and one for each launch in flight */
};

static struct gpu gpu;
static struct caller callers[STREAMS];

static void *allocate(size_t bytes) {
    void *memory;
    assert_cuda(cudaMalloc(&memory, bytes));
    return memory;
}

static void release(void *memory) {
    assert_cuda(cudaFree(memory));
}

static bool give_scratch(const struct gpu_context *context, size_t bytes, char **memory,
                         struct error *error) {
    *memory = CONTAINER_OF(context, struct caller, context)->scratch;
    return gpu_check_scratch(bytes, error);
}

static void clear_scratch(const struct caller *caller) {
    assert_cuda(cudaMemsetAsync(caller->scratch, 0, GPU_SCRATCH_BYTES, caller->context.stream));
}

static void enqueue(const struct caller *caller, int round) {
    for (int i = 0; i < LAYER_JOBS; i++) {
        struct launch launch = whole_launch(&caller->layer.jobs[i]);
        assert_works(launch_on_gpu(&caller->context, &launch,
                                   &caller->statuses[round * LAYER_JOBS + i], &error));
    }
}

static void finish(const struct caller *caller, int rounds) {
    assert_cuda(cudaStreamSynchronize(caller->context.stream));
    for (int i = 0; i < rounds * LAYER_JOBS; i++)
        assert_works(fault_check(&caller->statuses[i].fault, &error));
    assert_layer_is_right(&caller->layer);
}

/* Partial sums lie at its start. */
static bool scratch_is_used(const struct caller *caller) {
    static const char zeros[4096];
    char start[sizeof zeros];
    assert_cuda(cudaStreamSynchronize(caller->context.stream));
    assert_cuda(cudaMemcpy(start, caller->scratch, sizeof start, cudaMemcpyDeviceToHost));
    return memcmp(start, zeros, sizeof zeros) != 0;
}

static void each_uses_its_own_scratch(void) {
    for (int user = 0; user < STREAMS; user++) {
        for (int i = 0; i < STREAMS; i++)
            clear_scratch(&callers[i]);
        assert_cuda(cudaDeviceSynchronize());
        enqueue(&callers[user], 0);
        finish(&callers[user], 1);
        for (int i = 0; i < STREAMS; i++)
            assert_int_equal(scratch_is_used(&callers[i]), i == user);
    }
}

static void wait_for(void *semaphore) {
    sem_wait(semaphore);
}

/* Neither stream starts until both have all of their launches. */
static void both_run_at_once(void) {
    static sem_t enqueued;
    cudaEvent_t start;
    assert_int_equal(sem_init(&enqueued, 0, 0), 0);
    assert_cuda(cudaEventCreateWithFlags(&start, cudaEventDisableTiming));
    assert_cuda(cudaLaunchHostFunc(callers[0].context.stream, wait_for, &enqueued));
    assert_cuda(cudaEventRecord(start, callers[0].context.stream));
    assert_cuda(cudaStreamWaitEvent(callers[1].context.stream, start, 0));
    for (int i = 0; i < ROUNDS * STREAMS; i++)
        enqueue(&callers[i % STREAMS], i / STREAMS);
    sem_post(&enqueued);
    for (int i = 0; i < STREAMS; i++)
        finish(&callers[i], ROUNDS);
    assert_cuda(cudaEventDestroy(start));
}

TEST(jobs_run_on_two_streams) {
    for (int i = 0; i < STREAMS; i++) {
        enum { STATUS_BYTES = sizeof(struct kernel_status[ROUNDS][LAYER_JOBS]) };
        callers[i].context =
            (struct gpu_context){&gpu, new_stream(), allocate(GPU_COUNTER_BYTES), give_scratch};
        callers[i].scratch = allocate(GPU_MOST_SCRATCH_BYTES);
        assert_cuda(cudaMemset(callers[i].context.counters, 0, GPU_COUNTER_BYTES));
        assert_cuda(cudaMallocHost((void **)&callers[i].statuses, STATUS_BYTES));
        memset(callers[i].statuses, 0, STATUS_BYTES);
    }
    assert_works(gpu_start(&gpu, !strcmp(backend_name(), "portable"), &error));
    for (int i = 0; i < STREAMS; i++) {
        callers[i].layer.owner =
            (bsk_client){allocate, release, BSK_MEMORY_DEVICE, {gpu_card(&gpu)}};
        layer_create(&callers[i].layer, (uint64_t)i + 1);
    }

    each_uses_its_own_scratch();
    both_run_at_once();

    gpu_stop(&gpu);
    for (int i = 0; i < STREAMS; i++) {
        layer_destroy(&callers[i].layer);
        release(callers[i].scratch);
        release(callers[i].context.counters);
        assert_cuda(cudaFreeHost(callers[i].statuses));
        assert_cuda(cudaStreamDestroy(callers[i].context.stream));
    }
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(jobs_run_on_two_streams)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
