/*
 * Requests and replies on one socket, for any number of threads.
 *
 * A caller reads its own reply, with no I/O thread in between. One of the waiting threads reads the
 * socket for all, and another takes over when that thread's reply has come.
 */
#pragma once

#include "base/table.h"
#include "client/lib/socket.h"
#include "proto/protocol.h"

#include <pthread.h>

/* A reply, with its memory and the descriptors that came with it. */
struct response {
    struct arena arena;
    const Wire__Reply *reply;
    struct frame_fds fds;
};

/* Where a ticket's timings go. */
struct job_times {
    double *seconds;
    size_t count;
};

struct rpc {
    struct client_socket socket;
    pthread_mutex_t send_lock; /* taken first */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool reading;         /* some thread is receiving from the socket */
    struct error failure; /* once set, every call fails with it */
    bool is_refused;      /* the daemon has said that it is shutting down */

    struct table calls;
    size_t tickets, pending;
    struct list completed; /* tickets that are answered but not retired */
    int completion_fd;     /* -1 until asked for; `reader_thread` then keeps reading */
    bool signalled, has_reader_thread;
    pthread_t reader_thread;
};

bool rpc_open(struct rpc *rpc, const struct sockaddr_un *address, struct error *error);

/* Both wait until every request has been answered. */
void rpc_drain(struct rpc *rpc);
void rpc_close(struct rpc *rpc);

/* Fails in a forked child, where the locks may be held for ever. Check before taking any. */
bool rpc_check_process(const struct rpc *rpc, struct error *error);

/*
 * Sends a request, with descriptor `fd` unless it is -1, and waits for a reply of kind `expected`.
 * On success the caller frees `response` with response_free(); it may be NULL.
 */
bool rpc_call(struct rpc *rpc, Wire__Request *request, int fd, Wire__Reply__BodyCase expected,
              int64_t deadline, struct response *response, struct error *error);
void response_free(struct response *response);

/* For a hint that is never answered. It is dropped if the daemon is far behind in its reading. */
void rpc_notify(struct rpc *rpc, Wire__Request *request);

/* True if the connection has ended, or the daemon is about to end it. */
bool rpc_is_ending(struct rpc *rpc);

/* Reads until the connection ends, and gives the reason. False if it outlasts the deadline. */
bool rpc_await_failure(struct rpc *rpc, int64_t deadline, struct error *reason);

/*
 * Once its own connection has failed: takes over that of `from`, which must have no open request
 * and is then only good for rpc_close(). The tickets that the failure cut off stay, and still fail.
 */
bool rpc_take_socket(struct rpc *rpc, struct rpc *from, struct error *error);

/* A ticket is a request whose reply is collected later. */
bool rpc_start(struct rpc *rpc, Wire__Request *request, struct job_times times, uint64_t *ticket,
               struct error *error);
bool rpc_wait(struct rpc *rpc, uint64_t ticket, int64_t deadline, struct error *error);
bool rpc_wait_any(struct rpc *rpc, int64_t deadline, uint64_t *ticket, struct error *error);
bool rpc_completion_fd(struct rpc *rpc, int *fd, struct error *error);
