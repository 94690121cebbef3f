cmake_minimum_required(VERSION 3.22)
project(bsk VERSION 0.1.0 LANGUAGES C)

include(cmake/Toolchain.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(inih REQUIRED IMPORTED_TARGET inih)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(daemon)
add_subdirectory(verify)
add_subdirectory(client)

option(BSK_TESTS "Build the tests, which need cmocka" OFF)
if(BSK_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
