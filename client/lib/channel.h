/*
 * Requests and replies on one socket, for any number of threads.
 *
 * No thread stands between a caller and its reply. Of the threads that wait, one reads the socket
 * for all, and hands the job on when its own reply has come.
 */
#pragma once

#include "base/table.h"
#include "client/lib/socket.h"
#include "proto/protocol.h"

#include <pthread.h>

/* The outcome of a request. */
struct answer {
    struct arena arena;
    const Wire__Reply *reply;
    struct frame_fds fds;
};

/* Where a ticket's timings go. */
struct timing {
    double *seconds;
    size_t count;
};

struct channel {
    struct client_socket socket;
    pthread_mutex_t send_lock;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool reading;         /* some thread is receiving from the socket */
    struct error failure; /* once set, every call fails with it */

    struct table calls;
    size_t tickets, unanswered;
    struct list completed; /* tickets that are answered but not retired */
    int completion_fd;     /* -1 until asked for; `pump` then keeps reading */
    bool signalled;
    pthread_t pump;
};

bool channel_open(struct channel *channel, const struct sockaddr_un *address, struct error *error);

/* Both wait until every request has been answered. */
void channel_drain(struct channel *channel);
void channel_close(struct channel *channel);

/* Fails in a forked child, where the locks may be held for ever. Check before taking any. */
bool channel_check_process(const struct channel *channel, struct error *error);

/*
 * Sends a request, with descriptor `fd` unless it is -1, and waits for a reply of kind `expected`.
 * On success the caller frees `answer` with answer_free(); it may be NULL.
 */
bool channel_call(struct channel *channel, Wire__Request *request, int fd,
                  Wire__Reply__BodyCase expected, int64_t deadline, struct answer *answer,
                  struct error *error);
void answer_free(struct answer *answer);

/* For a hint that is never answered. It is dropped if the daemon is far behind in its reading. */
void channel_tell(struct channel *channel, Wire__Request *request);

/* Reads until the connection ends, and gives the reason. */
void channel_await_failure(struct channel *channel, struct error *error);

/* A ticket is a request whose reply is collected later. */
bool channel_start(struct channel *channel, Wire__Request *request, struct timing timing,
                   uint64_t *ticket, struct error *error);
bool channel_wait(struct channel *channel, uint64_t ticket, int64_t deadline, struct error *error);
bool channel_wait_any(struct channel *channel, int64_t deadline, uint64_t *ticket,
                      struct error *error);
bool channel_completion_fd(struct channel *channel, int *fd, struct error *error);
