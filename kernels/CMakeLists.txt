add_library(bsk_kernels STATIC
    common/cpu_block.c common/fault.c common/pack.c
    bsr/cpu.c bsr/pack.c bsr/pattern.c bsr/plan.c
    dense/cpu.c dense/pack.c dense/plan.c
    mla/cpu.c mla/plan.c)
target_link_libraries(bsk_kernels PUBLIC bsk_base m)

if(BSK_CUDA)
    set(hopper bsr/sm90.cu mla/narrow_sm90.cu mla/wide_sm90.cu)
    set(portable bsr/sm80.cu dense/passes.cu mla/append.cu mla/narrow_sm80.cu)
    set_source_files_properties(${hopper} PROPERTIES
        COMPILE_OPTIONS "-gencode=arch=compute_90a,code=sm_90a")
    # Newer cards compile the PTX as the daemon starts. Hopper is spared that wait.
    set_source_files_properties(${portable} PROPERTIES
        COMPILE_OPTIONS "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")

    # This one is portable too, but on Hopper it overlaps with the kernels around it.
    set_source_files_properties(mla/split.cu PROPERTIES COMPILE_OPTIONS
        "-gencode=arch=compute_80,code=[sm_80,compute_80];-gencode=arch=compute_90,code=sm_90")

    add_library(bsk_gpu STATIC ${hopper} ${portable}
        common/gpu.c common/tensor_map.c
        bsr/launch.c
        dense/cublas.c dense/launch.c
        mla/launch.c mla/split.cu)
    target_link_libraries(bsk_gpu PUBLIC bsk_kernels CUDA::cudart_static CUDA::cublasLt)
endif()
