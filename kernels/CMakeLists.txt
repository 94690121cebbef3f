# A new operation or format needs no line here: a file's name says how it is built.
#   signature*.c                        for libbsk too
#   launch.c, cuda*.c, gpu*.c           only with CUDA, as are cublas.c and tensor_map.c
#   *_sm90.cu                           for Hopper alone; any other .cu is for every card
file(GLOB_RECURSE host RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE device CONFIGURE_DEPENDS *.cu)

# Moves the files of `from` that match into `to`.
macro(take to from pattern)
    set(${to} ${${from}})
    list(FILTER ${to} INCLUDE REGEX "${pattern}")
    list(FILTER ${from} EXCLUDE REGEX "${pattern}")
endmacro()

take(signatures host "/signature[^/]*\\.c$")
add_library(bsk_signatures STATIC ${signatures})
target_link_libraries(bsk_signatures PUBLIC bsk_base)
if(NOT BSK_PROGRAMS)
    return()
endif()

# bskctl takes the formats' names from their table, without the rest.
take(formats host "^formats/")
add_library(bsk_formats STATIC ${formats})
target_link_libraries(bsk_formats PUBLIC bsk_base m)

take(with_cuda host "/(launch|cublas|tensor_map|cuda[^/]*|gpu[^/]*)\\.c$")
take(direct host "^direct/")
take(direct_with_cuda with_cuda "^direct/")
add_library(bsk_kernels STATIC ${host})
target_link_libraries(bsk_kernels PUBLIC bsk_formats bsk_signatures Threads::Threads)

# What libbsk loads for direct mode. Its name has the version, because the two must match.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/direct/library.map)
add_library(bsk_direct MODULE ${direct})
target_link_libraries(bsk_direct PRIVATE bsk_kernels)
target_link_options(bsk_direct PRIVATE -Wl,--version-script=${exports})
set_target_properties(bsk_direct PROPERTIES
    OUTPUT_NAME bsk-kernels SUFFIX .so.${PROJECT_VERSION} LINK_DEPENDS ${exports})

if(BSK_CUDA)
    target_sources(bsk_direct PRIVATE ${direct_with_cuda})
    target_sources(bsk_kernels PRIVATE ${with_cuda} ${device})
    target_link_libraries(bsk_kernels PUBLIC CUDA::cudart CUDA::cublasLt)
    take(hopper device "_sm90\\.cu$")
    set_source_files_properties(${hopper} PROPERTIES
        COMPILE_OPTIONS "-gencode=arch=compute_90a,code=sm_90a")
    # Newer cards compile the PTX as the daemon starts. Hopper has code of its own, in which a
    # kernel can overlap with those around it.
    set_source_files_properties(${device} PROPERTIES COMPILE_OPTIONS
        "-gencode=arch=compute_80,code=[sm_80,compute_80];-gencode=arch=compute_90,code=sm_90")
endif()
