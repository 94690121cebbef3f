/*
 * The page that the daemon shares with one connection, so that a plan can be run without a message.
 *
 * A CPU or a CUDA stream rings a doorbell in two steps, the same each time, so that a graph can
 * replay them: set its state to DOORBELL_RUNG, then wait for an outcome there or for `dead`.
 *
 * It holds flags only. Whatever a client writes here, the daemon at worst runs that client's plans.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

enum { DOORBELL_VERSION = 1, DOORBELL_COUNT = 16384 };

/* The daemon clears a ring as it takes it. An outcome stays until the next ring. */
enum {
    DOORBELL_SUCCEEDED = 1,
    DOORBELL_FAILED = 2,
    DOORBELL_OUTCOMES = DOORBELL_SUCCEEDED | DOORBELL_FAILED,
    DOORBELL_RUNG = 4
};

/* A stream waits on both as one 64-bit word. */
struct doorbell {
    alignas(8) _Atomic uint32_t state;
    _Atomic uint32_t dead; /* from libbsk, for good, once the daemon has gone */
};

struct doorbell_page {
    uint32_t version;
    _Atomic uint32_t listening; /* the daemon is polling hard. If not, Wake hurries it */
    _Atomic uint32_t failed;    /* TakeError has something. Set before the run's outcome */
    alignas(64) struct doorbell doorbells[DOORBELL_COUNT];
    _Atomic uint32_t runs[DOORBELL_COUNT];     /* since it was bound; written after the outcome */
    _Atomic uint32_t sleepers[DOORBELL_COUNT]; /* a client's thread waits on the state as a futex */
};
