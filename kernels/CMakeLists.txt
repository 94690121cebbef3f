add_library(bsk_kernels STATIC
    common/cpu_block.c common/fault.c common/pack.c
    bsr/band.c bsr/form.c bsr/pack.c bsr/pattern.c bsr/values.c
    dense/cpu.c dense/pack.c dense/plan.c
    formats/converter.c formats/quantise_cpu.c formats/scales.c formats/tile.c
    mla/cpu.c mla/plan.c
    packed/cpu.c packed/cut.c packed/plan.c packed/variant.c
    rowwise/cpu.c)
target_link_libraries(bsk_kernels PUBLIC bsk_base m)

if(BSK_CUDA)
    set(hopper
        mla/narrow_sm90.cu mla/wide_sm90.cu
        packed/coarse_sm90.cu packed/fine_sm90.cu packed/quantised_sm90.cu
        packed/sparse24_sm90.cu packed/stream_sm90.cu)
    set(portable
        dense/passes.cu formats/quantise.cu mla/append.cu mla/narrow_sm80.cu rowwise/rowwise.cu)
    set(overlapping mla/split.cu packed/merge.cu packed/stream_sm80.cu)
    set_source_files_properties(${hopper} PROPERTIES
        COMPILE_OPTIONS "-gencode=arch=compute_90a,code=sm_90a")
    # Newer cards compile the PTX as the daemon starts. Hopper is spared that wait.
    set_source_files_properties(${portable} PROPERTIES
        COMPILE_OPTIONS "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")

    # These are portable too, but on Hopper they overlap with the kernels around them.
    set_source_files_properties(${overlapping} PROPERTIES COMPILE_OPTIONS
        "-gencode=arch=compute_80,code=[sm_80,compute_80];-gencode=arch=compute_90,code=sm_90")

    add_library(bsk_gpu STATIC ${hopper} ${portable} ${overlapping}
        common/gpu.c common/tensor_map.c
        dense/cublas.c dense/launch.c
        mla/launch.c
        packed/launch.c)
    target_link_libraries(bsk_gpu PUBLIC bsk_kernels CUDA::cudart_static CUDA::cublasLt)
endif()
