/*
 * One change of what the store holds. The new descriptors go in first, then the manifest that
 * lists them, and only then does anything go out. So after a kill at any point, the newest manifest
 * is the old one or the new one, and has its descriptors unless the store was full.
 */
#pragma once

#include "daemon/store/manifest.h"

struct update {
    struct table *held; /* the keys that the store has, which this keeps true */
    uint64_t manifest_key;
    struct manifest manifest;
    struct table missing; /* an fd_table: copies of the needed descriptors that it lacks */
};

/* On the event loop. Set the first two members, and free it even on failure. */
bool update_prepare(struct update *update, const struct core *core, struct error *error);

/* On another thread. It fails with BSK_LIMIT if it has done all that the store has room for. */
bool update_run(struct update *update, struct error *error);

void update_free(struct update *update);
