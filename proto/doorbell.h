/*
 * The page that the daemon shares with one connection, so that a plan can be run without a message.
 *
 * A CPU or a CUDA stream rings doorbell i in three steps, the same each time, so that a graph can
 * replay them: set rung[i]; wait until `done` or `dead` is set; clear `done`.
 *
 * It holds flags only. Whatever a client writes here, the daemon at worst runs that client's plans.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

enum { DOORBELL_VERSION = 1, DOORBELL_COUNT = 16384 };

enum doorbell_outcome { DOORBELL_SUCCEEDED = 1, DOORBELL_FAILED };

struct doorbell {
    /* A stream waits on these two as one 64-bit word. */
    alignas(8) _Atomic uint32_t done; /* an outcome, from the daemon */
    _Atomic uint32_t dead;            /* from libbsk, for good, once the daemon has gone */

    /* Counted since it was bound, and written after `done`. So once this has reached the number of
     * rings and `done` is clear again, the ringer has passed. */
    _Atomic uint32_t runs;
    _Atomic uint32_t sleeper; /* from the client: a thread waits on `done` as a futex */
};

struct doorbell_page {
    uint32_t version;
    _Atomic uint32_t listening; /* the daemon is polling hard. If not, Wake hurries it */
    _Atomic uint32_t failed;    /* TakeError has something. Set before the run's `done` */
    alignas(64) _Atomic uint32_t rung[DOORBELL_COUNT]; /* side by side, to be quick to poll */
    struct doorbell bells[DOORBELL_COUNT];
};
