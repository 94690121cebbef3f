/* A client that speaks the protocol by hand, to say what libbsk never would. */
#pragma once

#include "client/lib/socket.h"
#include "proto/protocol.h"

struct raw {
    struct client_socket socket;
    struct arena arena;   /* holds every reply until raw_close() */
    struct frame_fds fds; /* that came with the last reply */
};

/* To $BSK_SOCKET. The first says no hello. */
void raw_connect(struct raw *raw);
void raw_open(struct raw *raw);
void raw_close(struct raw *raw);

void raw_write(struct raw *raw, const void *bytes, size_t count);

/* NULL once the daemon has closed the connection. */
const Wire__Reply *raw_receive(struct raw *raw);

/* `fd` is -1, or goes with the request. */
void raw_send(struct raw *raw, Wire__Request request, int fd);
const Wire__Reply *raw_call(struct raw *raw, Wire__Request request, int fd);

/* A memfd of this size, with these seals. */
int raw_memfd(size_t bytes, int seals);
const Wire__Reply *raw_add_memfd(struct raw *raw, int fd, uint64_t claimed_bytes);
uint64_t raw_buffer(struct raw *raw, size_t bytes);

/* A handle on the weight of this name, and the reply to a request to map it. */
uint64_t raw_open_weight(struct raw *raw, const char *name);
const Wire__Reply *raw_map(struct raw *raw, uint64_t handle);
void raw_send_maps(struct raw *raw, uint64_t handle, int count); /* and reads no reply */

/* The first in the daemon's status. */
const Wire__Device *raw_device(struct raw *raw);

/* An 8x8 product: x, w, then y. */
struct product {
    struct raw raw;
    int64_t shape[3][2], stride[3][2];
    Wire__Tensor x, w, y;
    Wire__Gemm gemm;
};

enum { PRODUCT_BYTES = 384 };

void product_place(struct product *p, uint64_t buffer, uint64_t offset);
const Wire__Reply *product_run(struct product *p);

void assert_error(const Wire__Reply *reply, bsk_status status, const char *cause);

/* Asserts that the daemon gives this reason, then closes the connection; and closes `raw`. */
void assert_disconnected(struct raw *raw, bsk_status status, const char *cause);
