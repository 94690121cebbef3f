# bskctl links these objects itself, for the requests that libbsk does not export.
add_library(bsk_client OBJECT
    api.c buffer.c client.c concatenate.c connect.c direct.c dispatch.c doorbell.c encode.c
    handles.c job_layout.c kernels_library.c loan.c mapping.c memory.c model.c plan.c plan_api.c
    plan_cache.c reconnect.c region.c ring.c rpc.c
    socket.c submit.c thread.c weight.c cuda/allocation.c cuda/driver.c cuda/stream.c)
target_link_libraries(bsk_client PUBLIC bsk_proto bsk_signatures Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(kernels_library.c PROPERTIES COMPILE_DEFINITIONS
    BSK_CUDA_MAJOR=$<IF:$<BOOL:${BSK_CUDA}>,${CUDAToolkit_VERSION_MAJOR},0>)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/libbsk.map)
add_library(bsk SHARED)
add_library(bsk::bsk ALIAS bsk)
target_link_libraries(bsk PRIVATE bsk_client)
target_include_directories(bsk PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>)
target_link_options(bsk PRIVATE -Wl,--version-script=${exports})
set_target_properties(bsk PROPERTIES VERSION 1.1.0 SOVERSION 1 LINK_DEPENDS ${exports})
