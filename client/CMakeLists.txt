# bskctl links these objects itself, for the requests that libbsk does not export.
add_library(bsk_client OBJECT
    lib/api.c lib/channel.c lib/client.c lib/doorbell.c lib/encode.c lib/memory.c lib/plan.c
    lib/region.c lib/ring.c lib/socket.c lib/submit.c lib/thread.c lib/weight.c
    lib/cuda/allocation.c lib/cuda/driver.c lib/cuda/stream.c)
target_link_libraries(bsk_client PUBLIC bsk_proto Threads::Threads ${CMAKE_DL_LIBS})

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/lib/libbsk.map)
add_library(bsk SHARED)
target_link_libraries(bsk PRIVATE bsk_client)
target_include_directories(bsk PUBLIC include)
target_link_options(bsk PRIVATE -Wl,--version-script=${exports})
set_target_properties(bsk PROPERTIES VERSION 1.0.0 SOVERSION 1 LINK_DEPENDS ${exports})

# The tests ask the daemon the same questions.
add_library(bskctl_requests OBJECT bskctl/daemon.c bskctl/tune/choices.c)
target_link_libraries(bskctl_requests PUBLIC bsk_client bsk_verify PkgConfig::jansson)

add_executable(bskctl
    bskctl/admin.c bskctl/main.c bskctl/options.c bskctl/print.c
    bskctl/bench/bench.c bskctl/bench/gemm.c bskctl/bench/handoff.c bskctl/bench/mla.c
    bskctl/bench/neighbour.c bskctl/bench/product.c bskctl/bench/sweep.c bskctl/bench/tenants.c
    bskctl/bench/timing.c
    bskctl/tune/cache.c bskctl/tune/trial.c bskctl/tune/tune.c)
target_link_libraries(bskctl PRIVATE bskctl_requests bsk_client)

add_executable(example_sparse_gemm examples/sparse_gemm.c)
target_link_libraries(example_sparse_gemm PRIVATE bsk)

if(BSK_CUDA)
    target_sources(bskctl PRIVATE
        bskctl/bench/peers.c bskctl/bench/peers_cusparse.c bskctl/bench/peers_stream.c)
    target_link_libraries(bskctl PRIVATE CUDA::cublas CUDA::cusparse)

    foreach(name device_memory graph)
        add_executable(example_${name} examples/${name}.c)
        target_link_libraries(example_${name} PRIVATE bsk CUDA::cudart_static)
    endforeach()
endif()
