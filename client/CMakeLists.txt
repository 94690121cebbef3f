add_subdirectory(files)

# The tests ask the daemon the same questions.
add_library(bskctl_requests OBJECT bskctl/daemon.c bskctl/tune/choices.c)
target_link_libraries(bskctl_requests PUBLIC bsk_client bsk_verify PkgConfig::jansson)

add_executable(bskctl
    bskctl/admin.c bskctl/conversion.c bskctl/doctor.c bskctl/holders.c bskctl/load.c bskctl/main.c
    bskctl/metrics.c bskctl/multiply.c bskctl/options.c bskctl/pipeline.c bskctl/print.c
    bskctl/progress.c bskctl/top.c
    bskctl/absorbed.c bskctl/keep.c bskctl/keeping.c bskctl/load_weights.c bskctl/model_files.c
    bskctl/source.c
    bskctl/bench/bench.c bskctl/bench/command.c bskctl/bench/comparison.c bskctl/bench/decoders.c
    bskctl/bench/gemm.c bskctl/bench/handoff.c bskctl/bench/mla.c bskctl/bench/neighbour.c
    bskctl/bench/neighbour_command.c bskctl/bench/prepare.c bskctl/bench/product.c
    bskctl/bench/report.c bskctl/bench/settings.c bskctl/bench/sweep.c bskctl/bench/tenants.c
    bskctl/bench/direct_timing.c bskctl/bench/scattered.c bskctl/bench/timing.c
    bskctl/bench/layers.c bskctl/bench/layers_cases.c bskctl/bench/layers_check.c
    bskctl/bench/layers_point.c bskctl/bench/layers_pools.c bskctl/bench/layers_sequence.c
    bskctl/bench/layers_step.c bskctl/bench/layers_summary.c bskctl/bench/layers_weight.c
    bskctl/bench/moe.c bskctl/bench/moe_cases.c bskctl/bench/moe_layer.c bskctl/bench/moe_point.c
    bskctl/bench/moe_pools.c bskctl/bench/moe_routing.c
    bskctl/bench/step.c bskctl/bench/step_check.c bskctl/bench/step_client.c
    bskctl/bench/step_model.c bskctl/bench/urgent.c
    bskctl/tune/cache.c bskctl/tune/trial.c bskctl/tune/tune.c)
target_link_libraries(bskctl PRIVATE bskctl_requests bsk_client bsk_files bsk_formats)

add_executable(example_sparse_gemm examples/sparse_gemm.c)
target_link_libraries(example_sparse_gemm PRIVATE bsk)
add_executable(example_reconnect examples/reconnect.c)
target_link_libraries(example_reconnect PRIVATE bsk)
add_executable(example_decode examples/decode.c)
target_link_libraries(example_decode PRIVATE bsk PkgConfig::jansson m)

if(BSK_CUDA)
    target_sources(bskctl PRIVATE
        bskctl/bench/peers.c bskctl/bench/peers_cublaslt.c bskctl/bench/peers_cuda.c
        bskctl/bench/peers_cusparse.c bskctl/bench/peers_graph.c bskctl/bench/peers_stream.c)
    target_link_libraries(bskctl PRIVATE CUDA::cublas CUDA::cublasLt CUDA::cusparse)

    foreach(name device_memory direct graph)
        add_executable(example_${name} examples/${name}.c)
        target_link_libraries(example_${name} PRIVATE bsk CUDA::cudart_static)
    endforeach()
endif()
