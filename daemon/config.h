/* The daemon's settings: defaults, then an INI file. docs/operating.md describes each. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* What one user may hold, over all connections and devices. */
enum quota {
    QUOTA_CONNECTIONS,
    QUOTA_BUFFERS,
    QUOTA_HOST_BUFFERS,
    QUOTA_HOST_MEMORY,
    QUOTA_DEVICE_ADDRESSES,
    QUOTA_WEIGHTS,
    QUOTA_WEIGHT_HANDLES,
    QUOTA_WEIGHT_MEMORY,
    QUOTA_PLANS,
    QUOTA_PLANNED_JOBS,
    QUOTA_DOORBELLS,
    QUOTA_QUEUED_JOBS,
    QUOTA_PENDING_LOADS,
    QUOTA_COUNT
};

/* The quotas, then what else a user may do. */
enum { RIGHT_PRIORITY = QUOTA_COUNT, RIGHT_SHARE, RIGHT_DIRECT, RIGHT_ADMINISTRATOR, RIGHT_COUNT };

/* Its key in the file. */
const char *quota_name(enum quota quota);

enum { CONFIG_MAX_USERS = 256 };

struct config {
    uint64_t socket_mode;
    uint64_t max_connections;
    uint64_t hello_timeout_ms;
    uint64_t spin_us, doorbell_spin_us;
    uint64_t slice_us;
    uint64_t cohort_step_wait_us, cohort_plan_wait_us;
    uint64_t rights[RIGHT_COUNT]; /* everyone's */

    struct config_user {
        uid_t uid;
        bool given[RIGHT_COUNT];
        uint64_t rights[RIGHT_COUNT];
    } users[CONFIG_MAX_USERS];
    size_t user_count;
};

/* `path` may be NULL, for the defaults alone. */
bool config_load(const char *path, struct config *config, struct error *error);

void config_rights(const struct config *config, uid_t uid, uint64_t theirs[RIGHT_COUNT]);
