find_program(PROTOC NAMES protoc-c protoc REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(name bsk manifest)
    add_custom_command(
        OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
        COMMAND ${PROTOC} --c_out=${generated} -I${CMAKE_CURRENT_SOURCE_DIR} ${name}.proto
        DEPENDS ${name}.proto)
endforeach()

add_library(bsk_proto STATIC
    ${generated}/bsk.pb-c.c ${generated}/manifest.pb-c.c frame.c protocol.c released.c)
target_include_directories(bsk_proto SYSTEM PUBLIC ${generated})
target_link_libraries(bsk_proto PUBLIC bsk_base PkgConfig::protobuf_c)
