/* Direct jobs on several streams at once, and in graphs. */
#include "kernels/direct/device.h"
#include "tests/support/direct.h"
#include "tests/support/driver.h"
#include "tests/support/gemm_cases.h"
#include "tests/support/raw.h"

#include <semaphore.h>

enum { STREAMS = 4, ROUNDS = 10 };

/* Each adds to y, so that every round counts. */
#define ADDS .in = BSK_F16, .out = BSK_F32, .beta = 1, .stays_sparse = true

enum { SPLIT_K, PERSISTENT, TWO_PASS, KINDS };
static const struct gemm_case shapes[KINDS] = {
    [SPLIT_K] = {SIZE(24, 256, 4096), BLOCKS(16, 16, 0.2), ADDS, .x.offset = 1},
    [PERSISTENT] = {SIZE(1536, 2048, 256), BLOCKS(128, 128, 0.5), ADDS},
    [TWO_PASS] = {WEIGHT_IN_BUFFER, SIZE(200, 256, 256), ADDS, .activation = BSK_RELU},
};

/* A stream, and jobs of its own. */
static struct caller {
    cudaStream_t stream;
    struct gemm_problem problems[KINDS];
    struct checksum alone[KINDS]; /* of y after ROUNDS with nothing beside them */
} callers[STREAMS];

static struct memory_target target;

/* ---- Where weights are mapped, which libbsk does not say ---- */

static const struct direct_library *real_library;
static struct direct_device *last_opened;

static bool open_and_note(const char *kernels, struct direct_device **device, struct error *error) {
    bool ok = real_library->open(kernels, device, error);
    last_opened = ok ? *device : NULL;
    return ok;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names.
void *__real_dlsym(void *library, const char *name);

void *__wrap_dlsym(void *library, const char *name) {
    static struct direct_library watched;
    void *symbol = __real_dlsym(library, name);
    if (!symbol || strcmp(name, DIRECT_LIBRARY_SYMBOL) != 0)
        return symbol;
    real_library = symbol;
    watched = *real_library;
    watched.open = open_and_note;
    return &watched;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

/* For the connection that started direct mode last. */
static const char *address_of(bsk_weight weight) {
    const struct mapped_weight *mapped = table_find(&last_opened->weights.by_handle, weight.id);
    assert_non_null(mapped);
    return mapped->packed.data;
}

static unsigned long long access_to(const char *address) {
    const CUmemLocation device = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    unsigned long long flags;
    return DRIVER(cuMemGetAccess)(&flags, &device, (CUdeviceptr)address) == CUDA_SUCCESS
               ? flags
               : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

/* ---- Callers ---- */

static bsk_status enqueue_rounds(const struct caller *caller, int rounds, cudaStream_t stream) {
    bsk_status status = BSK_OK;
    for (int i = 0; !status && i < rounds * KINDS; i++)
        status = enqueue_direct(target.client, &caller->problems[i % KINDS].job.job, stream);
    return status;
}

static void create_caller(struct caller *caller) {
    caller->stream = new_stream();
    for (int kind = 0; kind < KINDS; kind++) {
        struct gemm_problem *problem = &caller->problems[kind];
        assert_works(gemm_problem_create(target, &shapes[kind], (uint64_t)(caller - callers),
                                         problem, &error));
        map_problem(problem);
        assert_right_directly(problem);
    }
    assert_ok(enqueue_rounds(caller, ROUNDS, NULL));
    wait_for_stream();
    for (int kind = 0; kind < KINDS; kind++)
        caller->alone[kind] = take_checksum(&caller->problems[kind].y);
}

/* A fixture. The callers last as long as the program. */
static int create_callers(void **state) {
    (void)state;
    for (int i = 0; i < STREAMS; i++)
        if (!callers[i].stream)
            create_caller(&callers[i]);
    return 0;
}

static void assert_as_if_alone(int count) {
    assert_cuda(cudaDeviceSynchronize());
    assert_ok(bsk_check(target.client));
    for (const struct caller *caller = callers; caller < callers + count; caller++)
        for (int kind = 0; kind < KINDS; kind++)
            assert_string_equal(take_checksum(&caller->problems[kind].y).text,
                                caller->alone[kind].text);
}

static void make_wait(cudaStream_t waiter, cudaStream_t awaited) {
    cudaEvent_t event;
    assert_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    assert_cuda(cudaEventRecord(event, awaited));
    assert_cuda(cudaStreamWaitEvent(waiter, event, 0));
    assert_cuda(cudaEventDestroy(event));
}

static sem_t go;
static atomic_bool gave_up;

static void wait_to_go(void *unused) {
    (void)unused;
    gave_up = sem_timedwait(&go, &(struct timespec){time(NULL) + 15}) != 0;
}

/* No caller's stream starts until release_streams(). */
static void hold_streams(void) {
    assert_false(sem_init(&go, 0, 0));
    assert_cuda(cudaLaunchHostFunc(callers[0].stream, wait_to_go, NULL));
    for (int i = 1; i < STREAMS; i++)
        make_wait(callers[i].stream, callers[0].stream);
}

static void release_streams(void) {
    if (gave_up)
        fail_test("a call waited for a stream that was held back");
    sem_post(&go);
}

static cudaGraphExec_t capture_job(bsk_client *client, const bsk_job *job, cudaStream_t stream) {
    capture_begin(stream);
    assert_ok(enqueue_direct(client, job, stream));
    return capture_end(stream);
}

/* ---- Streams and graphs ---- */

/* So the kernels, cuBLASLt, the weights and the scratch memory all come during the capture. */
TEST(a_capture_may_be_the_first_call) {
    struct gemm_problem problems[KINDS];
    cudaStream_t stream = new_stream();
    for (int kind = 0; kind < KINDS; kind++)
        assert_works(gemm_problem_create(target, &shapes[kind], 1, &problems[kind], &error));
    assert_null(last_opened);
    capture_begin(stream);
    for (int kind = KINDS - 1; kind >= 0; kind--) {
        map_problem(&problems[kind]);
        assert_ok(enqueue_direct(target.client, &problems[kind].job.job, stream));
    }
    cudaGraphExec_t graph = capture_end(stream);
    for (int round = 0; round < 2; round++) {
        replay(graph, stream);
        for (int kind = 0; kind < KINDS; kind++)
            assert_right(&problems[kind]);
    }
    assert_cuda(cudaGraphExecDestroy(graph));
    assert_cuda(cudaStreamDestroy(stream));
    for (int kind = 0; kind < KINDS; kind++)
        gemm_problem_destroy(&problems[kind]);
}

TEST(streams_run_at_once) {
    hold_streams();
    for (int i = 0; i < ROUNDS * STREAMS; i++)
        assert_ok(enqueue_rounds(&callers[i % STREAMS], 1, callers[i % STREAMS].stream));
    release_streams();
    assert_as_if_alone(STREAMS);
}

static void *enqueue_on_the_first_stream(void *caller) {
    return enqueue_rounds(caller, ROUNDS, callers[0].stream) ? strdup(bsk_last_error()) : NULL;
}

static void join(pthread_t thread) {
    void *failure;
    pthread_join(thread, &failure);
    if (failure)
        fail_test("%s", (char *)failure);
}

TEST(threads_share_a_stream) {
    pthread_t threads[STREAMS];
    for (int i = 0; i < STREAMS; i++)
        assert_false(pthread_create(&threads[i], NULL, enqueue_on_the_first_stream, &callers[i]));
    for (int i = 0; i < STREAMS; i++)
        join(threads[i]);
    assert_as_if_alone(STREAMS);
}

TEST(a_capture_may_fork) {
    cudaStream_t origin = callers[0].stream;
    capture_begin(origin);
    for (int i = 1; i < STREAMS; i++)
        make_wait(callers[i].stream, origin);
    for (int i = 0; i < STREAMS; i++)
        assert_ok(enqueue_rounds(&callers[i], ROUNDS, callers[i].stream));
    for (int i = 1; i < STREAMS; i++)
        make_wait(origin, callers[i].stream);
    cudaGraphExec_t graph = capture_end(origin);
    replay(graph, origin);
    assert_as_if_alone(STREAMS);
    assert_cuda(cudaGraphExecDestroy(graph));
}

/* The stream that captured them has direct jobs of its own meanwhile. */
TEST(graphs_from_one_stream_run_at_once) {
    cudaGraphExec_t graphs[STREAMS];
    for (int i = 1; i < STREAMS; i++) {
        capture_begin(callers[0].stream);
        assert_ok(enqueue_rounds(&callers[i], ROUNDS, callers[0].stream));
        graphs[i] = capture_end(callers[0].stream);
        assert_cuda(cudaGraphUpload(graphs[i], callers[i].stream));
    }
    assert_cuda(cudaDeviceSynchronize());
    hold_streams();
    assert_ok(enqueue_rounds(&callers[0], ROUNDS, callers[0].stream));
    for (int i = 1; i < STREAMS; i++)
        assert_cuda(cudaGraphLaunch(graphs[i], callers[i].stream));
    release_streams();
    assert_as_if_alone(STREAMS);
    for (int i = 1; i < STREAMS; i++)
        assert_cuda(cudaGraphExecDestroy(graphs[i]));
}

/* ---- Lifetimes ---- */

/* A second connection, which has the only handle on a problem's weight, and has mapped it. */
struct borrower {
    bsk_client *client;
    struct gemm_problem problem; /* whose operands are the first connection's */
    bsk_gemm job;
    const char *address;
};

static void borrower_create(struct borrower *borrower) {
    struct gemm_problem *problem = &borrower->problem;
    borrower->client = connect_default().client;
    assert_works(gemm_problem_create(target, &shapes[SPLIT_K], 1, problem, &error));
    borrower->job = problem->job;
    assert_ok(bsk_weight_publish(target.client, problem->job.weight, "lent", 0));
    assert_ok(bsk_weight_open(borrower->client, "lent", &borrower->job.weight));
    assert_ok(bsk_weight_unload(target.client, "lent"));
    assert_ok(bsk_weight_close(target.client, problem->job.weight));
    problem->job.weight.id = 0;
    assert_ok(bsk_weight_map(borrower->client, borrower->job.weight));
    borrower->address = address_of(borrower->job.weight);
}

static void borrower_destroy(struct borrower *borrower) {
    bsk_disconnect(borrower->client);
    gemm_problem_destroy(&borrower->problem);
}

TEST(the_gpu_can_only_read_a_mapping) {
    struct borrower borrower;
    borrower_create(&borrower);
    assert_int_equal(access_to(borrower.address), CU_MEM_ACCESS_FLAGS_PROT_READ);
    assert_ok(bsk_weight_close(borrower.client, borrower.job.weight));
    assert_int_equal(access_to(borrower.address), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    borrower_destroy(&borrower);
}

/* `trimmer` is the connection that calls bsk_trim(). */
static void assert_graph_keeps_weight(const struct borrower *borrower, cudaGraphExec_t graph,
                                      bsk_client *trimmer) {
    assert_ok(bsk_trim(trimmer));
    assert_int_equal(access_to(borrower->address), CU_MEM_ACCESS_FLAGS_PROT_READ);
    replay(graph, callers[0].stream);
    assert_right(&borrower->problem);
    assert_cuda(cudaGraphExecDestroy(graph));
    assert_eventually(!bsk_trim(trimmer) && !access_to(borrower->address));
}

TEST(a_graph_keeps_a_closed_weight) {
    struct borrower borrower;
    struct raw raw;
    raw_open(&raw);
    borrower_create(&borrower);
    uint64_t mapped_bytes = raw_device(&raw)->mapped_bytes;
    cudaGraphExec_t graph = capture_job(borrower.client, &borrower.job.job, callers[0].stream);
    assert_ok(bsk_weight_close(borrower.client, borrower.job.weight));
    assert_refused(enqueue_direct(borrower.client, &borrower.job.job, NULL), BSK_NOT_FOUND,
                   "handle");
    assert_int_equal(raw_device(&raw)->mapped_bytes, mapped_bytes);
    assert_graph_keeps_weight(&borrower, graph, borrower.client);
    assert_true(raw_device(&raw)->mapped_bytes < mapped_bytes);
    borrower_destroy(&borrower);
    raw_close(&raw);
}

TEST(a_graph_outlives_its_connection) {
    struct borrower borrower;
    borrower_create(&borrower);
    cudaGraphExec_t graph = capture_job(borrower.client, &borrower.job.job, callers[0].stream);
    bsk_disconnect(borrower.client);
    borrower.client = NULL;
    assert_graph_keeps_weight(&borrower, graph, target.client);
    borrower_destroy(&borrower);
}

static void *close_weight(void *context) {
    const struct borrower *borrower = context;
    return bsk_weight_close(borrower->client, borrower->job.weight) ? strdup(bsk_last_error())
                                                                    : NULL;
}

/* The close has an event to wait for, and scratch memory to free that its stream has outgrown. */
TEST(closing_a_weight_does_not_spoil_another_threads_capture) {
    const struct gemm_problem *two_pass = &callers[1].problems[TWO_PASS];
    cudaStream_t stream = callers[0].stream;
    struct borrower borrower;
    pthread_t thread;
    borrower_create(&borrower);
    assert_ok(enqueue_direct(borrower.client, &borrower.job.job, stream));
    assert_ok(enqueue_direct(borrower.client, &two_pass->job.job, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    assert_right(two_pass);

    capture_begin(stream);
    assert_ok(enqueue_rounds(&callers[0], 1, stream));
    assert_false(pthread_create(&thread, NULL, close_weight, &borrower));
    join(thread);
    assert_ok(enqueue_rounds(&callers[0], ROUNDS - 1, stream));
    cudaGraphExec_t graph = capture_end(stream);
    replay(graph, stream);
    assert_as_if_alone(1);
    assert_int_equal(access_to(borrower.address), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    assert_cuda(cudaGraphExecDestroy(graph));
    borrower_destroy(&borrower);
}

static int64_t free_bytes(void) {
    size_t bytes;
    assert_cuda(cudaMemGetInfo(&bytes, &(size_t){0}));
    return (int64_t)bytes;
}

/* Each stream and each graph takes at least 2 MiB of scratch memory while it lasts. */
TEST(short_lived_streams_and_graphs_do_not_add_up) {
    enum { COUNT = 200, ALLOWED_BYTES = 64 << 20 };
    struct borrower borrower;
    borrower_create(&borrower);
    int64_t before = free_bytes();
    for (int i = 0; i < COUNT; i++) {
        cudaStream_t stream = new_stream();
        assert_ok(enqueue_direct(borrower.client, &borrower.job.job, stream));
        cudaGraphExec_t graph = capture_job(borrower.client, &borrower.job.job, stream);
        replay(graph, stream);
        assert_cuda(cudaGraphExecDestroy(graph));
        assert_cuda(cudaStreamDestroy(stream));
    }
    assert_eventually(!bsk_trim(borrower.client) && before - free_bytes() < ALLOWED_BYTES);
    borrower_destroy(&borrower);
}

/* ---- Memory ---- */

TEST(operands_lie_where_the_gpu_can_reach) {
    struct gemm_problem problem;
    char *pinned;
    small_problem(target, &problem);
    map_problem(&problem);
    bsk_gemm job = problem.job;
    job.x = problem.x.host;
    assert_refused(run_direct(target.client, &job.job), BSK_INVALID, "x: the GPU cannot reach");
    job = problem.job;
    job.y.stride[0] = 1 << 24;
    assert_refused(run_direct(target.client, &job.job), BSK_INVALID, "past the end");

    assert_cuda(cudaMallocHost((void **)&pinned, problem.x.bytes));
    memcpy(pinned, problem.x.host_base, problem.x.bytes);
    problem.job.x.data = pinned + ((char *)problem.x.host.data - problem.x.host_base);
    assert_right_directly(&problem);
    problem.job.x.stride[0] = 1 << 24;
    assert_refused(run_direct(target.client, &problem.job.job), BSK_INVALID, "past the end");
    assert_cuda(cudaFreeHost(pinned));
    gemm_problem_destroy(&problem);
}

/* As any process that holds the descriptor can. */
static void overwrite(const char *name) {
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    char *data;
    struct raw raw;
    raw_open(&raw);
    const Wire__Reply *reply = raw_map(&raw, raw_open_weight(&raw, name));
    assert_int_equal(reply->body_case, WIRE__REPLY__BODY_MAPPING);
    size_t bytes = reply->mapping->allocation_bytes;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor that way.
    void *descriptor = (void *)(intptr_t)raw.fds.fd[0];
    assert_driver(cuMemImportFromShareableHandle, &handle, descriptor,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    assert_driver(cuMemAddressReserve, (CUdeviceptr *)&data, bytes, 0, 0, 0);
    assert_driver(cuMemMap, (CUdeviceptr)data, bytes, 0, handle, 0);
    assert_driver(cuMemSetAccess, (CUdeviceptr)data, bytes, &access, 1);
    assert_cuda(cudaMemset(data, 0xFF, bytes));
    assert_cuda(cudaDeviceSynchronize());
    assert_driver(cuMemUnmap, (CUdeviceptr)data, bytes);
    assert_driver(cuMemAddressFree, (CUdeviceptr)data, bytes);
    assert_driver(cuMemRelease, handle);
    raw_close(&raw);
}

/* The daemon's kernels take their addresses from a private copy of the weight's tables. */
TEST(an_owner_who_overwrites_a_weight_spoils_only_its_results) {
    for (int kind = SPLIT_K; kind <= PERSISTENT; kind++) {
        struct memory_target owner = connect_default();
        struct gemm_problem problem;
        assert_works(gemm_problem_create(owner, &shapes[kind], 1, &problem, &error));
        assert_ok(bsk_weight_publish(owner.client, problem.job.weight, "spoilt", 0));
        overwrite("spoilt");
        assert_ok(bsk_run(owner.client, &problem.job.job));
        assert_fails(gemm_problem_check(&problem, 16, &error), BSK_SYSTEM, "nan");
        assert_serves(target);
        gemm_problem_destroy(&problem);
        bsk_disconnect(owner.client);
    }
}

#define WITH_CALLERS(test) cmocka_unit_test_setup(test, create_callers)

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_capture_may_be_the_first_call),
        WITH_CALLERS(streams_run_at_once),
        WITH_CALLERS(threads_share_a_stream),
        WITH_CALLERS(a_capture_may_fork),
        WITH_CALLERS(graphs_from_one_stream_run_at_once),
        cmocka_unit_test(the_gpu_can_only_read_a_mapping),
        WITH_CALLERS(a_graph_keeps_a_closed_weight),
        WITH_CALLERS(a_graph_outlives_its_connection),
        WITH_CALLERS(closing_a_weight_does_not_spoil_another_threads_capture),
        cmocka_unit_test(short_lived_streams_and_graphs_do_not_add_up),
        cmocka_unit_test(operands_lie_where_the_gpu_can_reach),
        cmocka_unit_test(an_owner_who_overwrites_a_weight_spoils_only_its_results),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
