/* The listening socket. A lock beside it tells a live daemon from a stale file, without a race. */
#pragma once

#include "daemon/store/fd_store.h"

#include <sys/types.h>
#include <sys/un.h>

struct listener {
    struct sockaddr_un address;
    int lock;
    int socket;     /* -1 until listener_listen() */
    bool inherited; /* from a service manager, which keeps it listening */
};

/*
 * Takes the socket that a service manager has passed. With none, makes the path this process's, and
 * removes a stale socket from it. `path` may be NULL.
 */
bool listener_claim(const char *path, const struct inherited *passed, struct listener *listener,
                    struct error *error);

/* The socket appears only now, so whoever can connect has a daemon that is ready. */
bool listener_listen(struct listener *listener, mode_t mode, struct error *error);

/* Removes the socket and lets the next daemon claim the path. */
void listener_close(struct listener *listener);
