find_program(PROTOC NAMES protoc-c protoc REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
    OUTPUT ${generated}/bsk.pb-c.c ${generated}/bsk.pb-c.h
    COMMAND ${PROTOC} --c_out=${generated} -I${CMAKE_CURRENT_SOURCE_DIR} bsk.proto
    DEPENDS bsk.proto)

add_library(bsk_proto STATIC ${generated}/bsk.pb-c.c frame.c protocol.c released.c)
target_include_directories(bsk_proto SYSTEM PUBLIC ${generated})
target_link_libraries(bsk_proto PUBLIC bsk_base PkgConfig::protobuf_c)
