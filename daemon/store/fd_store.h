/*
 * systemd's descriptor store, in which each descriptor has a 64-bit key for a name. The manager
 * takes the messages in order, and still takes those of a process that has just been killed.
 *
 * The calls that send block while the manager is busy, so they are not for the event loop.
 */
#pragma once

#include "daemon/store/fd_table.h"

/* True if the service manager says that this service has a store. */
bool fd_store_is_offered(void);

/* The descriptors that the service manager has passed. */
struct inherited {
    struct table stored; /* an fd_table, by key */
    int socket;          /* the last of the others */
    int sockets;         /* their number */
};

/* Before any thread starts. Free `stored` even on failure: the manager keeps its own copies. */
bool inherited_take(struct inherited *inherited, struct error *error);

enum { FD_STORE_MOST_COUNTED = 64 };

/* How many more descriptors it has room for, counting up to `most`. */
bool fd_store_count_room(int most, int *room, struct error *error);

/* A store with no room drops the descriptor, and does not say so. `key` is not 0. */
bool fd_store_add(uint64_t key, int fd, struct error *error);
bool fd_store_remove(uint64_t key, struct error *error);

/* Returns once the manager has dealt with all that was sent. */
bool fd_store_flush(struct error *error);
