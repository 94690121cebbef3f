# Seeded problems and their FP64 references, for the tests and for `bskctl bench`.
# It is a client like any other, and shares no arithmetic with kernels/.
add_library(bsk_verify STATIC
    gemm_formats.c gemm_generator.c gemm_groups.c gemm_problem.c gemm_reference.c gemm_rows.c
    mla_formats.c mla_problem.c mla_reference.c moe_reference.c step_reference.c
    guarded_tensor.c number.c random.c)
target_link_libraries(bsk_verify PUBLIC bsk_base m)
if(BSK_SANITIZE) # the references would take longer than the code that they check
    target_compile_options(bsk_verify PRIVATE -fno-sanitize=all)
endif()
if(BSK_CUDA)
    target_link_libraries(bsk_verify PUBLIC CUDA::cudart)
endif()
