/*
 * The daemon's double of a range of addresses that a client has reserved. The client's VMM buffers
 * lie in it at the same offsets, and each of them holds it.
 */
#pragma once

#include "daemon/core/buffer.h"

/* Gives `buffer` its place, which stays its own until reservation_leave(). */
bool reservation_enter(struct session *session, const Wire__Vmm *place, struct buffer *buffer,
                       struct error *error);
void reservation_leave(struct buffer *buffer);

/* Where `buffer` is to be mapped. On a pool thread: the first call reserves the addresses. */
bool reservation_address(const struct buffer *buffer, char **at, struct error *error);

/* The buffer that starts where this one ends, if the client still has it; or NULL. */
struct buffer *reservation_next(const struct buffer *buffer);

void reservation_forget_all(struct session *session);
