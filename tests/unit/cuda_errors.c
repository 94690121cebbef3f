/* Which of CUDA's errors end the daemon. It needs no GPU. */
#include "kernels/common/gpu.h"
#include "tests/support/check.h"

/* Those of which driver_types.h says that the process must be relaunched. */
TEST(an_error_that_ends_the_context_loses_the_device) {
    const cudaError_t fatal[] = {cudaErrorContained,          cudaErrorIllegalAddress,
                                 cudaErrorLaunchTimeout,      cudaErrorAssert,
                                 cudaErrorHardwareStackError, cudaErrorIllegalInstruction,
                                 cudaErrorMisalignedAddress,  cudaErrorInvalidAddressSpace,
                                 cudaErrorInvalidPc,          cudaErrorLaunchFailure,
                                 cudaErrorTensorMemoryLeak,   cudaErrorMpsClientTerminated,
                                 cudaErrorExternalDevice};
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        assert_fails(gpu_check(fatal[i], "run", &error), BSK_DEVICE_LOST, "device lost");
}

TEST(any_other_fails_only_its_call) {
    assert_fails(gpu_check(cudaErrorMemoryAllocation, "allocate", &error), BSK_NO_MEMORY,
                 "cannot allocate");
    assert_fails(gpu_check(cudaErrorInvalidValue, "launch", &error), BSK_SYSTEM, "cannot launch");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_that_ends_the_context_loses_the_device),
        cmocka_unit_test(any_other_fails_only_its_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
