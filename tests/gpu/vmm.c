/* Memory from cuMemMap(), in chunks, as PyTorch's expandable segments are. */

#include "tests/support/driver.h"

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#define CHUNK (UINT64_C(2) << 20)

enum { CHUNKS = 4, ALICE = 12345 };

static struct memory_target target;

static char *reserve(void) {
    char *base;
    assert_cuda(cudaSetDevice(0));
    assert_driver(cuMemAddressReserve, (CUdeviceptr *)&base, CHUNKS * CHUNK, 0, 0, 0);
    return base;
}

static void map_chunk(char *at, CUmemAllocationHandleType sharing) {
    CUmemAllocationProp properties = {
        CU_MEM_ALLOCATION_TYPE_PINNED, sharing, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    assert_driver(cuMemCreate, &handle, CHUNK, &properties, 0);
    assert_driver(cuMemMap, (CUdeviceptr)at, CHUNK, 0, handle, 0);
    assert_driver(cuMemSetAccess, (CUdeviceptr)at, CHUNK, &access, 1);
    assert_driver(cuMemRelease, handle);
}

static void use_the_allocator(void *unused) {
    (void)unused;
    struct memory_target own = connect_default();
    own.cuda_malloc = false;
    assert_serves(own);
}

/* CUDA needs the namespace's own /proc. */
static void as_a_container(void *unused) {
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("proc", "/proc", "proc", 0, NULL))
        _exit(EXIT_SKIPPED);
    use_the_allocator(unused);
}

static void start_a_container(void *unused) {
    if (unshare(CLONE_NEWPID | CLONE_NEWNS))
        _exit(EXIT_SKIPPED);
    _exit(child_wait(child_start(geteuid(), as_a_container, unused)));
}

/* These two come first: a child cannot use CUDA once its parent has. */
TEST(the_allocator_works_across_users) {
    as_user(ALICE, use_the_allocator);
}

TEST(the_allocator_works_across_pid_namespaces) {
    int status = child_wait(child_start(geteuid(), start_a_container, NULL));
    if (status == EXIT_SKIPPED)
        skip();
    assert_int_equal(status, 0);
}

static void assert_right_with_x_at(char *at, struct gemm_problem *problem, uint64_t seed) {
    guarded_randomise(&problem->x, &(struct random){seed});
    assert_cuda(cudaMemcpy(at, problem->x.host.data, 2 * CHUNK, cudaMemcpyDefault));
    assert_cuda(cudaDeviceSynchronize());
    assert_ok(bsk_run(target.client, &problem->job.job));
    assert_right(problem);
}

TEST(a_tensor_spans_chunks_and_a_remapped_one_is_never_stale) {
    const struct gemm_case shape = {WEIGHT_BSR, 2048, 128,           1024,          128,
                                    128,        1,    .in = BSK_F16, .out = BSK_F16};
    struct gemm_problem problem;
    char *base = reserve();
    char *x = base + CHUNK + 4096;
    for (size_t i = 1; i < CHUNKS; i++)
        map_chunk(base + i * CHUNK, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    problem.job.x.data = x;
    int64_t buffers = device_status("buffers");
    assert_refused(bsk_register_range(target.client, base, 2 * CHUNK), BSK_INVALID,
                   "not CUDA device");
    assert_ok(bsk_register(target.client, x));
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID, "bsk_register_range()");
    assert_ok(bsk_register_range(target.client, x, 2 * CHUNK));
    assert_ok(bsk_unregister(target.client, x));
    assert_int_equal(device_status("buffers"), buffers + 3);
    assert_right_with_x_at(x, &problem, 1);

    assert_driver(cuMemUnmap, (CUdeviceptr)(base + 2 * CHUNK), CHUNK);
    map_chunk(base + 2 * CHUNK, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID, "freed after");
    assert_ok(bsk_register(target.client, base + 2 * CHUNK));
    assert_right_with_x_at(x, &problem, 2);

    assert_ok(bsk_unregister_range(target.client, x, 2 * CHUNK));
    assert_int_equal(device_status("buffers"), buffers);
    gemm_problem_destroy(&problem);
}

TEST(memory_that_cannot_be_exported_is_refused_by_name) {
    char *base = reserve();
    map_chunk(base, CU_MEM_HANDLE_TYPE_NONE);
    assert_refused(bsk_register(target.client, base), BSK_UNSUPPORTED, "POSIX file descriptor");
}

/* Only a host with an IMEX channel can make one. */
TEST(a_fabric_handle_is_refused_by_name) {
    CUmemAllocationProp properties = {
        CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_FABRIC, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle;
    char *base = reserve();
    if (DRIVER(cuMemCreate)(&handle, CHUNK, &properties, 0) != CUDA_SUCCESS)
        skip();
    assert_driver(cuMemRelease, handle);
    map_chunk(base, CU_MEM_HANDLE_TYPE_FABRIC);
    assert_refused(bsk_register(target.client, base), BSK_UNSUPPORTED, "fabric handle");
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_allocator_works_across_users),
        cmocka_unit_test(the_allocator_works_across_pid_namespaces),
        cmocka_unit_test(a_tensor_spans_chunks_and_a_remapped_one_is_never_stale),
        cmocka_unit_test(memory_that_cannot_be_exported_is_refused_by_name),
        cmocka_unit_test(a_fabric_handle_is_refused_by_name),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "[daemon]\nsocket_mode = 0666", &target);
}
