/* A connected socket that a forked child does not keep, and blocking reads and writes on it. */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "proto/frame.h"

#include <sys/un.h>

/* How long a waiting thread polls. A short job ends sooner than a sleeping thread would wake. */
#define CLIENT_SPIN_NS MILLISECOND

struct client_socket {
    struct list link; /* among the process's sockets */
    int fd;           /* -1 in a forked child */
    bool is_taken;    /* another now uses its connection */
    struct frame_reader reader;
    struct frame_writer writer;
};

bool socket_connect(struct client_socket *socket, const struct sockaddr_un *address,
                    struct error *error);
void socket_close(struct client_socket *socket);

/* It keeps its descriptor's number, which other threads may be polling. */
bool socket_take_over(struct client_socket *socket, struct client_socket *from,
                      struct error *error);

/* One thread at a time may send, and one receive. `fd` is -1, or goes with the message. */
enum frame_result socket_send(struct client_socket *socket, const ProtobufCMessage *message, int fd,
                              struct error *error);

/* FRAME_AGAIN means that the deadline has passed. */
enum frame_result socket_receive(struct client_socket *socket, int64_t deadline,
                                 struct frame *frame, struct error *error);
