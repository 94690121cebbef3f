add_library(bsk_daemon STATIC
    config.c log.c
    backend/backend.c backend/cpu.c backend/memfd.c backend/self_test.c
    core/account.c core/buffer.c core/check_gemm.c core/check_mla.c core/check_quantise.c
    core/check_rowwise.c core/chore.c core/core.c core/description.c core/dispatch.c core/doorbell.c
    core/hello.c core/model.c core/name.c core/operand.c core/packing.c core/plan.c core/program.c
    core/report.c core/reservation.c core/session.c core/submission.c core/tuning.c core/weight.c
    core/launch/belfry.c core/launch/cohort.c core/launch/launcher.c core/launch/merge.c
    core/launch/queue.c core/launch/scheduler.c core/launch/slice.c
    server/connection.c server/listener.c server/notify.c server/server.c server/watchdog.c)
target_link_libraries(bsk_daemon PUBLIC
    bsk_kernels bsk_proto PkgConfig::uv PkgConfig::inih PkgConfig::systemd Threads::Threads)
if(BSK_CUDA)
    target_sources(bsk_daemon PRIVATE backend/cuda.c backend/cuda_memory.c backend/cuda_vmm.c)
    target_link_libraries(bsk_daemon PUBLIC bsk_gpu)
endif()

add_executable(bskd main.c)
target_link_libraries(bskd PRIVATE bsk_daemon)
