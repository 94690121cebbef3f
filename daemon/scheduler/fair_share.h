/*
 * Decides whose work a device runs next. No threads and no clock here.
 *
 * The same rule chooses a priority class, then a user in it, then one of that user's tenants:
 * whoever has had the least of the device's time for its weight. Each class weighs 16 times the one
 * below, so an urgent job goes next and the lowest class never starves. A user weighs as much as
 * its tenants that have work, up to its max_share, so more connections buy no more than that.
 */
#pragma once

#include "base/list.h"

#include <bsk/types.h>

/* The device, a class, a user in a class, or a tenant, whose members are work. */
struct fair_share_node {
    struct list link; /* among its parent's members, while it has members itself */
    struct list members;
    double weight;
    double service; /* the nanoseconds that it has had, divided by its weight */
    double clock;   /* the service of the member last chosen */
};

/* One user's node in one class. */
struct user_share {
    struct fair_share_node node;
    uint64_t shares; /* the sum over its tenants that have work */
    uint64_t max_share;
};

/* One client's node. Its weight is the client's share. */
struct tenant {
    struct fair_share_node node;
    struct user_share *user;
    bsk_priority priority;
};

struct scheduler {
    struct fair_share_node device;
    struct fair_share_node classes[BSK_PRIORITY_HIGH + 1];
};

void user_share_init(struct user_share *user, uint64_t max_share);
void tenant_init(struct tenant *tenant, struct user_share *user, bsk_priority priority,
                 uint32_t share);
void scheduler_init(struct scheduler *scheduler);

void scheduler_add(struct scheduler *scheduler, struct tenant *tenant, struct list *work);
/* Harmless if the work is not queued. */
void scheduler_remove(struct scheduler *scheduler, struct tenant *tenant, struct list *work);

static inline bool scheduler_is_empty(const struct scheduler *scheduler) {
    return list_empty(&scheduler->device.members);
}

/* The work to run next, or NULL. It stays queued until it is removed. */
struct list *scheduler_next(struct scheduler *scheduler);

/* `ns` may be negative, to correct an estimate. */
void scheduler_charge(struct scheduler *scheduler, struct tenant *tenant, int64_t ns);
