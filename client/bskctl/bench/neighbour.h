/* A noisy neighbour: another process that keeps the daemon busy during the tenants suite. */
#pragma once

#include "client/bskctl/bench/bench.h"

#include <sys/types.h>

enum role {
    ROLE_FLOOD,        /* dense 16384³ GEMMs, several at a time */
    ROLE_CHURN,        /* registers and releases every kind of buffer */
    ROLE_PACKER,       /* quantises a large weight from device memory, again and again */
    ROLE_THREE_SHARES, /* these two flood with jobs of different sizes */
    ROLE_ONE_SHARE,
    ROLE_DECODER, /* decoders.h */
    ROLE_OWN_CUBLAS,
    ROLE_COUNT
};

extern const char *const role_names[ROLE_COUNT];

struct neighbour {
    pid_t pid;
    int socket;
};

bool neighbour_spawn(const struct bench *bench, enum role role, int index,
                     struct neighbour *neighbour, struct error *error);

/* As neighbour_spawn(), but it returns once the neighbour is at work. */
bool neighbour_start(const struct bench *bench, enum role role, struct neighbour *neighbour,
                     struct error *error);

/* `total` gets what it has done so far: its jobs, their seconds on the device, its buffers or
 * weights. */
bool neighbour_get_progress(const struct neighbour *neighbour, double *total, struct error *error);

/* Fails unless `ok`, or if their results were wrong. Harmless for one that was never started. */
bool neighbours_stop(struct neighbour *neighbours, int count, bool ok, struct error *error);

/* In a neighbour: sends `total` if the benchmark has asked. False once the benchmark has hung up.
 */
bool neighbour_report_progress(double total);
