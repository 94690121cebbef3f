/* Another process that keeps the daemon busy while the tenants suite measures. */
#pragma once

#include "client/bskctl/bench/bench.h"

#include <sys/types.h>

enum role {
    ROLE_FLOOD,        /* dense 16384³ GEMMs, several at a time */
    ROLE_CHURN,        /* registers and releases every kind of buffer */
    ROLE_THREE_SHARES, /* these two flood with jobs of different sizes */
    ROLE_ONE_SHARE,
    ROLE_COUNT
};

struct neighbour {
    pid_t pid;
    int socket;
};

/* Returns once it is at work. */
bool neighbour_start(const struct bench *bench, enum role role, struct neighbour *neighbour,
                     struct error *error);

/* `total` gets what it has done so far: its jobs' seconds on the device, or its buffers. */
bool neighbour_ask(const struct neighbour *neighbour, double *total, struct error *error);

/* Fails if its results were wrong. Harmless if it was never started. */
bool neighbour_stop(struct neighbour *neighbour, struct error *error);
