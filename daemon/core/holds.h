/* The buffers and weights that some jobs use. Each is held once, until holds_release(). */
#pragma once

#include "daemon/core/buffer.h"
#include "daemon/core/weight.h"

struct holds {
    const struct session *session;
    struct table buffers, weights;
    bool met_host_memory; /* holds_tensor() only ever sets it */
};

/* Turns a tensor on the wire into one whose every element lies in the session's buffers. */
bool holds_tensor(struct holds *holds, const char *name, const Wire__Tensor *message,
                  bsk_tensor *tensor, struct error *error);
bool holds_weight(struct holds *holds, uint64_t id, struct handle **handle, struct error *error);
void holds_release(struct holds *holds);
