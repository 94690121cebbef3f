/*
 * The daemon's copy of a range of addresses that a client has reserved. The client's VMM buffers
 * lie in it at the same offsets, and each of them holds it.
 */
#pragma once

#include "daemon/core/session.h"

/* A buffer's place in a reservation. */
struct vmm_mapping {
    struct reservation *reservation; /* NULL if it has none */
    uint64_t offset, bytes;
};

/* The place stays the mapping's own until reservation_leave(). */
bool reservation_enter(struct session *session, const Wire__Vmm *place, uint64_t bytes,
                       struct vmm_mapping *mapping, struct error *error);
void reservation_leave(const struct vmm_mapping *mapping);

/* Where the buffer is to be mapped. On a pool thread: the first call reserves the addresses. */
bool reservation_address(const struct vmm_mapping *mapping, char **at, struct error *error);

/* The mapping that starts where this one ends, or NULL. */
struct vmm_mapping *reservation_next(const struct vmm_mapping *mapping);

void reservation_forget_all(struct session *session);
