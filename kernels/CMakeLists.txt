add_library(bsk_kernels STATIC
    common/cpu_block.c common/pack.c
    bsr/cpu.c bsr/pack.c bsr/pattern.c bsr/plan.c
    dense/cpu.c dense/pack.c dense/plan.c)
target_link_libraries(bsk_kernels PUBLIC bsk_base m)

if(BSK_CUDA)
    set(hopper bsr/sm90.cu)
    set(portable bsr/sm80.cu dense/passes.cu)
    set_source_files_properties(${hopper} PROPERTIES
        COMPILE_OPTIONS "-gencode=arch=compute_90a,code=sm_90a")
    # Newer cards compile the PTX as the daemon starts. Hopper is spared that wait.
    set_source_files_properties(${portable} PROPERTIES
        COMPILE_OPTIONS "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")

    add_library(bsk_gpu STATIC ${hopper} ${portable}
        common/gpu.c common/tensor_map.c
        bsr/launch.c
        dense/cublas.c dense/launch.c)
    target_link_libraries(bsk_gpu PUBLIC bsk_kernels CUDA::cudart_static CUDA::cublasLt)
endif()
