/* One reference to each buffer and weight that some jobs use, until refs_release(). */
#pragma once

#include "daemon/core/buffer.h"
#include "daemon/core/handle.h"

struct resource_refs {
    const struct session *session;
    struct table buffers, weights;
    bool met_host_memory; /* refs_add_tensor() only ever sets it */
};

/* Turns a tensor on the wire into one whose every element lies in the session's buffers. */
bool refs_add_tensor(struct resource_refs *refs, const char *name, const Wire__Tensor *message,
                     bsk_tensor *tensor, struct error *error);
bool refs_add_weight(struct resource_refs *refs, uint64_t id, struct handle **handle,
                     struct error *error);
void refs_release(struct resource_refs *refs);
