#include "tests/support/raw.h"

#include "base/clock.h"
#include "base/macros.h"
#include "kernels/formats/layout.h"
#include "tests/support/check.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

void raw_connect(struct raw *raw) {
    struct sockaddr_un address;
    raw->arena = (struct arena){.cap = 1 << 30};
    raw->fds.count = 0;
    assert_works(protocol_address(NULL, &address, &error));
    assert_works(socket_connect(&raw->socket, &address, &error));
}

void raw_open(struct raw *raw) {
    Wire__Hello hello = {MESSAGE(hello), .protocol = PROTOCOL_VERSION};
    raw_connect(raw);
    assert_int_equal(raw_call(raw, REQUEST(HELLO, hello, &hello), -1)->body_case,
                     WIRE__REPLY__BODY_WELCOME);
}

void raw_close(struct raw *raw) {
    socket_close(&raw->socket);
    frame_fds_close(&raw->fds);
    arena_free(&raw->arena);
}

void raw_write(struct raw *raw, const void *bytes, size_t count) {
    assert_int_equal(send(raw->socket.fd, bytes, count, MSG_NOSIGNAL), count);
}

const Wire__Reply *raw_receive(struct raw *raw) {
    struct frame frame;
    struct error unused;
    enum frame_result result =
        socket_receive(&raw->socket, clock_now() + 30 * SECOND, &frame, &unused);
    if (result == FRAME_CLOSED)
        return NULL;
    assert_int_equal(result, FRAME_DONE);
    frame_fds_close(&raw->fds);
    raw->fds = frame.fds;
    const Wire__Reply *reply =
        protocol_decode(&wire__reply__descriptor, frame.message, frame.size, &raw->arena, &unused);
    assert_non_null(reply);
    return reply;
}

void raw_send(struct raw *raw, Wire__Request request, int fd) {
    request.id = 1;
    assert_works(socket_send(&raw->socket, &request.base, fd, &error) == FRAME_DONE);
}

const Wire__Reply *raw_call(struct raw *raw, Wire__Request request, int fd) {
    raw_send(raw, request, fd);
    const Wire__Reply *reply = raw_receive(raw);
    assert_non_null(reply);
    return reply;
}

int raw_memfd(size_t bytes, int seals) {
    int fd = memfd_create("raw", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_false(ftruncate(fd, (off_t)bytes) || fcntl(fd, F_ADD_SEALS, seals));
    return fd;
}

/* Closes `fd`. */
const Wire__Reply *raw_add_memfd(struct raw *raw, int fd, uint64_t claimed_bytes) {
    Wire__Empty empty = {MESSAGE(empty)};
    Wire__AddBuffer add = {MESSAGE(add_buffer), .bytes = claimed_bytes,
                           .source_case = WIRE__ADD_BUFFER__SOURCE_MEMFD, .memfd = &empty};
    const Wire__Reply *reply = raw_call(raw, REQUEST(ADD_BUFFER, add_buffer, &add), fd);
    if (fd >= 0)
        close(fd);
    return reply;
}

uint64_t raw_buffer(struct raw *raw, size_t bytes) {
    const Wire__Reply *reply = raw_add_memfd(raw, raw_memfd(bytes, F_SEAL_SHRINK), bytes);
    assert_int_equal(reply->body_case, WIRE__REPLY__BODY_CREATED);
    return reply->created->id;
}

uint64_t raw_open_weight(struct raw *raw, const char *name) {
    Wire__Name message = {MESSAGE(name), protocol_bytes(name)};
    const Wire__Reply *reply = raw_call(raw, REQUEST(OPEN_WEIGHT, open_weight, &message), -1);
    assert_int_equal(reply->body_case, WIRE__REPLY__BODY_CREATED);
    return reply->created->id;
}

void raw_send_maps(struct raw *raw, uint64_t handle, int count) {
    Wire__MapWeight message = {MESSAGE(map_weight), handle, LAYOUT_VERSION};
    while (count--)
        raw_send(raw, REQUEST(MAP_WEIGHT, map_weight, &message), -1);
}

const Wire__Reply *raw_map(struct raw *raw, uint64_t handle) {
    raw_send_maps(raw, handle, 1);
    const Wire__Reply *reply = raw_receive(raw);
    assert_non_null(reply);
    return reply;
}

const Wire__Device *raw_device(struct raw *raw) {
    Wire__Empty empty = {MESSAGE(empty)};
    const Wire__Reply *reply = raw_call(raw, REQUEST(GET_STATUS, get_status, &empty), -1);
    assert_int_equal(reply->body_case, WIRE__REPLY__BODY_STATUS);
    return reply->status->devices[0];
}

void product_place(struct product *p, uint64_t buffer, uint64_t offset) {
    Wire__Tensor *tensors[] = {&p->x, &p->w, &p->y};
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        p->shape[i][0] = p->shape[i][1] = p->stride[i][0] = 8;
        p->stride[i][1] = 1;
        *tensors[i] = (Wire__Tensor){MESSAGE(tensor), buffer, offset + 128 * i, WIRE__DTYPE__F16, 2,
                                     p->shape[i],     2,      p->stride[i]};
    }
    p->gemm = (Wire__Gemm){MESSAGE(gemm), .x = &p->x, .w = &p->w, .y = &p->y};
}

const Wire__Reply *product_run(struct product *p) {
    Wire__Job job = {MESSAGE(job), .op_case = WIRE__JOB__OP_GEMM, .gemm = &p->gemm};
    Wire__Submit submit = {MESSAGE(submit), .n_jobs = 1, .jobs = &(Wire__Job *){&job}};
    return raw_call(&p->raw, REQUEST(SUBMIT, submit, &submit), -1);
}

void assert_error(const Wire__Reply *reply, bsk_status status, const char *cause) {
    if (!reply || reply->body_case != WIRE__REPLY__BODY_ERROR)
        fail_test("no error came, where one about \"%s\" should have", cause);
    assert_contains(reply->error->text, cause);
    assert_int_equal(reply->error->code, status);
}

void assert_disconnected(struct raw *raw, bsk_status status, const char *cause) {
    assert_error(raw_receive(raw), status, cause);
    assert_null(raw_receive(raw));
    raw_close(raw);
}
