cmake_minimum_required(VERSION 3.22)
project(bsk VERSION 0.1.0 LANGUAGES C)

option(BSK_PROGRAMS "Build bskd, bskctl and the examples, and not only libbsk" ${PROJECT_IS_TOP_LEVEL})
option(BSK_TESTS "Build the tests, which need cmocka" OFF)
include(cmake/Toolchain.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)

add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(proto)
add_subdirectory(client/lib)
if(NOT BSK_PROGRAMS)
    return()
endif()

pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(inih REQUIRED IMPORTED_TARGET inih)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

add_subdirectory(daemon)
add_subdirectory(verify)
add_subdirectory(client)
add_subdirectory(deploy)

if(BSK_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
