/* The daemon's settings: defaults, then an INI file. docs/operating.md describes each. */
#pragma once

#include "base/error.h"

/* What one user may hold, over all connections and devices. */
enum quota {
    QUOTA_CONNECTIONS,
    QUOTA_BUFFERS,
    QUOTA_HOST_MEMORY,
    QUOTA_WEIGHTS,
    QUOTA_WEIGHT_HANDLES,
    QUOTA_WEIGHT_MEMORY,
    QUOTA_QUEUED_JOBS,
    QUOTA_PENDING_LOADS,
    QUOTA_COUNT
};

/* Its key in the file's [quota] section. */
const char *quota_name(enum quota quota);

struct config {
    uint64_t socket_mode;
    uint64_t max_connections;
    uint64_t hello_timeout_ms;
    uint64_t spin_us;
    uint64_t quota[QUOTA_COUNT];
};

/* `path` may be NULL, for the defaults alone. */
bool config_load(const char *path, struct config *config, struct error *error);
