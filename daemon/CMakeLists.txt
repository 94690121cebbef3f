file(GLOB parts CONFIGURE_DEPENDS core/*.c scheduler/*.c server/*.c store/*.c)
add_library(bsk_daemon STATIC config.c log.c self_test.c ${parts})
target_link_libraries(bsk_daemon PUBLIC
    bsk_kernels bsk_proto PkgConfig::uv PkgConfig::inih PkgConfig::systemd Threads::Threads)

add_executable(bskd main.c)
target_link_libraries(bskd PRIVATE bsk_daemon)
