/* Describes the daemon's named weights and current models (proto/manifest.proto). */
#pragma once

#include "daemon/core/core.h"

/* A manifest's key in the store is its number, counted on from here. Ids are far smaller. */
#define FIRST_MANIFEST_KEY (UINT64_C(1) << 63)

/* Starts a message's initialiser, as MESSAGE() does. */
#define MANIFEST(type) .base = PROTOBUF_C_MESSAGE_INIT(&manifest__##type##__descriptor)

struct manifest {
    uint8_t *bytes;
    size_t size;
    struct table needed; /* by key: the core's own int that is the descriptor */
};

/* Free it even on failure. */
bool manifest_write(const struct core *core, struct manifest *manifest, struct error *error);
void manifest_free(struct manifest *manifest);
