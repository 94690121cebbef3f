/* What a client that does not use libbsk can get wrong. The daemon names it, and goes on. */
#include "tests/support/daemon.h"
#include "tests/support/raw.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#define PAGE (UINT64_C(2) << 20)

static struct memory_target target;

static void write_frame(struct raw *raw, uint8_t fd_count, const void *message, uint32_t size) {
    const uint8_t header[] = {'b',
                              'k',
                              fd_count,
                              0,
                              (uint8_t)size,
                              (uint8_t)(size >> 8),
                              (uint8_t)(size >> 16),
                              (uint8_t)(size >> 24)};
    raw_write(raw, header, sizeof header);
    if (message)
        raw_write(raw, message, size);
}

TEST(another_protocol) {
    struct raw raw;
    raw_connect(&raw);
    raw_write(&raw, "GET / HTTP/1.1\r\n", 16);
    assert_disconnected(&raw, BSK_PROTOCOL, "not a bsk frame");
}

TEST(garbage_in_a_frame) {
    struct raw raw;
    raw_open(&raw);
    write_frame(&raw, 0, "\xFF\xFF\xFF\xFF\xFF", 5);
    assert_disconnected(&raw, BSK_PROTOCOL, "not a valid Request");
}

TEST(a_cut_off_frame) {
    struct raw raw;
    raw_open(&raw);
    write_frame(&raw, 0, NULL, 100);
    raw_write(&raw, "abc", 3);
    shutdown(raw.socket.fd, SHUT_WR);
    assert_disconnected(&raw, BSK_PROTOCOL, "cut off after 11 of 108 bytes");
}

TEST(an_oversized_frame) {
    struct raw raw;
    raw_open(&raw);
    write_frame(&raw, 0, NULL, FRAME_MAX_BYTES + 1);
    assert_disconnected(&raw, BSK_PROTOCOL, "over the limit");
}

TEST(a_frame_that_decodes_to_too_much) {
    enum { JOBS = 400000 };
    static Wire__Job *jobs[JOBS];
    Wire__Job job = {MESSAGE(job)};
    for (size_t i = 0; i < JOBS; i++)
        jobs[i] = &job;
    Wire__Submit submit = {MESSAGE(submit), .n_jobs = JOBS, .jobs = jobs};
    struct raw raw;
    raw_open(&raw);
    raw_send(&raw, REQUEST(SUBMIT, submit, &submit), -1);
    assert_disconnected(&raw, BSK_LIMIT, "decodes to more than");
}

TEST(missing_and_surplus_descriptors) {
    Wire__Empty empty = {MESSAGE(empty)};
    struct raw raw;
    raw_open(&raw);
    assert_error(raw_call(&raw, REQUEST(GET_STATUS, get_status, &empty), STDIN_FILENO),
                 BSK_PROTOCOL, "takes no descriptors");
    assert_error(raw_add_memfd(&raw, -1, 64), BSK_PROTOCOL, "needs 1 descriptor, not 0");
    write_frame(&raw, 2, "\x08\x01", 2);
    assert_disconnected(&raw, BSK_PROTOCOL, "announced 2 descriptors and carried 0");
}

TEST(hello_comes_first_once_and_in_time) {
    Wire__Empty empty = {MESSAGE(empty)};
    Wire__Hello hello = {MESSAGE(hello), .protocol = 99};
    struct raw idle;
    struct raw raw;
    raw_open(&idle);
    raw_connect(&raw);
    assert_error(raw_call(&raw, REQUEST(GET_STATUS, get_status, &empty), -1), BSK_PROTOCOL,
                 "must be a hello");
    assert_error(raw_call(&raw, REQUEST(HELLO, hello, &hello), -1), BSK_UNSUPPORTED, "protocol 99");
    assert_disconnected(&raw, BSK_PROTOCOL, "no hello came within 1500 ms");

    /* One that has said hello may idle for as long as it likes. */
    assert_error(raw_call(&idle, REQUEST(HELLO, hello, &hello), -1), BSK_PROTOCOL, "already said");
    raw_close(&idle);
}

TEST(bad_host_memory) {
    struct raw raw;
    raw_open(&raw);
    assert_error(raw_add_memfd(&raw, raw_memfd(4096, 0), 4096), BSK_INVALID, "F_SEAL_SHRINK");
    assert_error(raw_add_memfd(&raw, open("/dev/null", O_RDWR), 4096), BSK_INVALID, "memfd");
    assert_error(raw_add_memfd(&raw, raw_memfd(4096, F_SEAL_SHRINK), 4097), BSK_INVALID,
                 "holds 4096 bytes, not the 4097 claimed");
    assert_error(raw_add_memfd(&raw, raw_memfd(4096, F_SEAL_SHRINK), 0), BSK_INVALID, "empty");
    assert_error(raw_add_memfd(&raw, raw_memfd(4096, F_SEAL_SHRINK | F_SEAL_WRITE), 4096),
                 BSK_DENIED, "cannot map");
    assert_error(raw_add_memfd(&raw, raw_memfd(1UL << 44, F_SEAL_SHRINK), 1UL << 44), BSK_LIMIT,
                 "host_memory");
    raw_close(&raw);
}

TEST(bad_device_memory) {
    uint8_t handle[PROTOCOL_IPC_HANDLE_BYTES] = {0};
    Wire__CudaIpc ipc = {MESSAGE(cuda_ipc), .device = protocol_bytes("GPU-0123"),
                         .handle = {3, handle}};
    Wire__AddBuffer add = {MESSAGE(add_buffer), .bytes = 64,
                           .source_case = WIRE__ADD_BUFFER__SOURCE_CUDA_IPC, .cuda_ipc = &ipc};
    Wire__Request request = REQUEST(ADD_BUFFER, add_buffer, &add);
    bsk_info info = {.size = sizeof info};
    assert_ok(bsk_get_info(target.client, &info));
    struct raw raw;
    raw_open(&raw);
    assert_error(raw_call(&raw, request, -1), BSK_PROTOCOL, "has 64 bytes");
    ipc.handle.len = sizeof handle;
    assert_error(raw_call(&raw, request, -1), BSK_WRONG_DEVICE, "is on GPU-0123, but");
    assert_error(raw_call(&raw, request, -1), BSK_WRONG_DEVICE, info.device);
    ipc.device = protocol_bytes(info.device);
    if (backend_is_gpu())
        assert_error(raw_call(&raw, request, -1), BSK_INVALID, "cannot open the CUDA IPC handle");
    else
        assert_error(raw_call(&raw, request, -1), BSK_UNSUPPORTED, "host memory only");
    raw_close(&raw);
}

static void product_open(struct product *p) {
    raw_open(&p->raw);
    product_place(p, raw_buffer(&p->raw, PRODUCT_BYTES), 0);
}

TEST(extents_are_exact_and_cannot_wrap) {
    struct product p;
    product_open(&p);
    assert_int_equal(product_run(&p)->body_case, WIRE__REPLY__BODY__NOT_SET);
    p.y.offset = 258;
    assert_error(product_run(&p), BSK_INVALID, "y runs from byte 258 to 386, past the end");
    p.y.offset = UINT64_MAX - 1;
    assert_error(product_run(&p), BSK_INVALID, "past the end");
    p.y.offset = 255;
    assert_error(product_run(&p), BSK_INVALID, "misaligned");
    p.y.offset = 256;
    p.stride[0][0] = INT64_C(1) << 61;
    assert_error(product_run(&p), BSK_INVALID, "x: axis 0");
    p.stride[0][0] = -8;
    assert_error(product_run(&p), BSK_INVALID, "negative");
    p.x.n_stride = 1;
    assert_error(product_run(&p), BSK_INVALID, "2 lengths and 1 strides");
    raw_close(&p.raw);
}

TEST(another_clients_buffer) {
    struct product mine;
    struct product theirs;
    product_open(&mine);
    product_open(&theirs);
    mine.x.buffer = theirs.x.buffer;
    assert_error(product_run(&mine), BSK_NOT_FOUND, "x: this connection has no buffer");
    Wire__Id id = {MESSAGE(id), .id = theirs.x.buffer};
    assert_error(raw_call(&mine.raw, REQUEST(REMOVE_BUFFER, remove_buffer, &id), -1), BSK_NOT_FOUND,
                 "no buffer");
    assert_int_equal(product_run(&theirs)->body_case, WIRE__REPLY__BODY__NOT_SET);
    raw_close(&mine.raw);
    raw_close(&theirs.raw);
}

/* A page of a reservation of four. */
static const Wire__Reply *add_page(struct raw *raw, uint64_t offset, size_t true_bytes) {
    bsk_info info = {.size = sizeof info};
    assert_ok(bsk_get_info(target.client, &info));
    Wire__Vmm vmm = {MESSAGE(vmm), protocol_bytes(info.device), 7, 4 * PAGE, offset};
    Wire__AddBuffer add = {MESSAGE(add_buffer), PAGE, WIRE__ADD_BUFFER__SOURCE_VMM, .vmm = &vmm};
    int fd = raw_memfd(true_bytes, F_SEAL_SHRINK);
    const Wire__Reply *reply = raw_call(raw, REQUEST(ADD_BUFFER, add_buffer, &add), fd);
    close(fd);
    return reply;
}

TEST(a_tensor_runs_on_only_into_mapped_parts_of_a_reservation) {
    struct product p;
    raw_open(&p.raw);
    assert_error(add_page(&p.raw, 4 * PAGE, PAGE), BSK_INVALID, "not whole pages");
    assert_error(add_page(&p.raw, 8, PAGE), BSK_INVALID, "not whole pages");
    assert_error(add_page(&p.raw, 3 * PAGE, 8), BSK_INVALID,
                 backend_is_gpu() ? "not an exported CUDA allocation" : "holds 8 bytes");
    if (!backend_is_gpu()) { /* gpu/vmm.c has the rest */
        product_place(&p, add_page(&p.raw, PAGE, PAGE)->created->id, PAGE - 64);
        assert_error(add_page(&p.raw, PAGE, PAGE), BSK_IN_USE, "still mapped");
        assert_error(product_run(&p), BSK_INVALID, "past the end");
        Wire__Id *second = add_page(&p.raw, 2 * PAGE, PAGE)->created;
        assert_int_equal(product_run(&p)->body_case, WIRE__REPLY__BODY__NOT_SET);
        raw_call(&p.raw, REQUEST(REMOVE_BUFFER, remove_buffer, second), -1);
        assert_error(product_run(&p), BSK_INVALID, "past the end");
    }
    raw_close(&p.raw);
}

TEST(unknown_fields_and_values) {
    struct product p;
    product_open(&p);
    p.y.dtype = (Wire__Dtype)77;
    assert_error(product_run(&p), BSK_UNSUPPORTED, "no dtype 77 in Tensor");
    ProtobufCMessageUnknownField newer = {99, PROTOBUF_C_WIRE_TYPE_VARINT, 1, (uint8_t[]){1}};
    p.gemm.base.n_unknown_fields = 1;
    p.gemm.base.unknown_fields = &newer;
    assert_error(product_run(&p), BSK_UNSUPPORTED, "no field 99 in Gemm");
    assert_error(raw_call(&p.raw, (Wire__Request){MESSAGE(request)}, -1), BSK_PROTOCOL, "no body");
    raw_close(&p.raw);
}

TEST(a_name_with_a_nul_in_it) {
    Wire__Name name = {MESSAGE(name), .name = {3, (uint8_t *)"a\0b"}};
    struct raw raw;
    raw_open(&raw);
    assert_error(raw_call(&raw, REQUEST(OPEN_WEIGHT, open_weight, &name), -1), BSK_INVALID,
                 "control");
    raw_close(&raw);
}

static int others_go_on(void **state) {
    (void)state;
    assert_serves(target);
    return 0;
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(another_protocol, others_go_on),
        cmocka_unit_test_teardown(garbage_in_a_frame, others_go_on),
        cmocka_unit_test_teardown(a_cut_off_frame, others_go_on),
        cmocka_unit_test_teardown(an_oversized_frame, others_go_on),
        cmocka_unit_test_teardown(a_frame_that_decodes_to_too_much, others_go_on),
        cmocka_unit_test_teardown(missing_and_surplus_descriptors, others_go_on),
        cmocka_unit_test_teardown(hello_comes_first_once_and_in_time, others_go_on),
        cmocka_unit_test_teardown(bad_host_memory, others_go_on),
        cmocka_unit_test_teardown(bad_device_memory, others_go_on),
        cmocka_unit_test_teardown(extents_are_exact_and_cannot_wrap, others_go_on),
        cmocka_unit_test_teardown(another_clients_buffer, others_go_on),
        cmocka_unit_test_teardown(a_tensor_runs_on_only_into_mapped_parts_of_a_reservation,
                                  others_go_on),
        cmocka_unit_test_teardown(unknown_fields_and_values, others_go_on),
        cmocka_unit_test_teardown(a_name_with_a_nul_in_it, others_go_on),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "[daemon]\nhello_timeout_ms = 1500\n", &target);
}
