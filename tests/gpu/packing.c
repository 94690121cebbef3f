/* The GPU packs a weight into the same bytes as the host, and refuses it with the same error. */
#include "tests/support/packing_device.h"

#include "kernels/common/gpu.h"
#include "tests/support/backend.h"
#include "tests/support/check.h"
#include "verify/cuda.h"

/* The default stream, and no scratch memory. */
static const struct gpu_context *context(void) {
    static const struct gpu gpu;
    static const struct gpu_context only = {.gpu = &gpu};
    return &only;
}

static void *allocate(size_t bytes) {
    void *memory;
    assert_works(check_cuda(cudaMalloc(&memory, bytes), &error));
    return memory;
}

static void release(void *memory) {
    assert_works(check_cuda(cudaFree(memory), &error));
}

static bool upload(struct pack_device *device, char *to, const void *from, size_t bytes,
                   struct error *error) {
    (void)device;
    return check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice), error);
}

static bool download(struct pack_device *device, void *to, const char *from, size_t bytes,
                     struct error *error) {
    (void)device;
    return check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost), error);
}

static bool launch(const struct launch *launch, struct error *error) {
    return pack_op.launch(context(), launch, NULL, error) &&
           check_cuda(cudaDeviceSynchronize(), error);
}

static const struct test_device gpu = {
    {.upload = upload, .download = download}, allocate, release, launch};

TEST(every_case_is_packed_as_on_the_host) {
    assert_cases_pack_as_host(&gpu);
}

TEST(random_weights_are_packed_as_on_the_host) {
    assert_random_cases_pack_as_host(&gpu, 600);
}

/* Many blocks share each row's largest magnitude, and race to note the first bad value. */
TEST(large_weights_are_packed_as_on_the_host) {
    static const struct packing_case cases[] = {
        {"large FP8", 0, 1, 1024, 14336, BSK_BF16, BSK_E4M3},
        {"large NVFP4", 0, 1, 1024, 14336, BSK_BF16, BSK_NVFP4},
        {"large and not 2:4", 0, 2, 1024, 4096, BSK_F16, .two_of_four = true, .flaw = FLAW_HUGE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_packs_as_host(&gpu, &cases[i], i);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_case_is_packed_as_on_the_host),
        cmocka_unit_test(random_weights_are_packed_as_on_the_host),
        cmocka_unit_test(large_weights_are_packed_as_on_the_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
