/* One client's socket: frames in, replies out, and neither ever blocks the loop. */
#pragma once

#include "daemon/core/core.h"

struct connections {
    struct core *core;
    struct list all;
    struct list ended;                       /* closed, with replies that are still unread */
    size_t count;                            /* in both lists, or being freed */
    bool closing;                            /* each is closed as soon as its replies are out */
    void (*closed)(struct connections *set); /* one has gone */
};

/* Takes the socket, and refuses it with a reason if it cannot be served. */
void connections_add(struct connections *set, int socket);

/* Closes each once its replies have been written. */
void connections_finish(struct connections *set);

/* Closes each now, after one try to tell it why. */
void connections_dismiss(struct connections *set, const struct error *reason);
