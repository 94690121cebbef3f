/* Decides whose work a device runs next: whoever has had the least of its time. No threads here. */
#pragma once

#include "base/list.h"

/* One client's claim on a device. */
struct tenant {
    struct list link; /* in the scheduler, while it has work */
    struct list work; /* oldest first */
    int64_t service;  /* nanoseconds, on the scheduler's clock */
};

struct scheduler {
    struct list tenants;
    int64_t clock; /* the service of the tenant last chosen */
};

void tenant_init(struct tenant *tenant);
void scheduler_init(struct scheduler *scheduler);

void scheduler_add(struct scheduler *scheduler, struct tenant *tenant, struct list *work);
/* Harmless if it is not queued. */
void scheduler_remove(struct tenant *tenant, struct list *work);

/* The work to run next, or NULL. It stays queued until it is removed. */
struct list *scheduler_next(struct scheduler *scheduler);

void scheduler_charge(struct tenant *tenant, int64_t ns);
