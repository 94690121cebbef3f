/* Programs that doorbells run. Its id and each doorbell that is bound to it hold a plan. */
#pragma once

#include "daemon/core/program.h"

struct plan {
    struct program program;
    struct device *device;
    int references;
    struct list bindings; /* doorbell.c's */
};

/* One with no id, and one reference. */
bool plan_new(const struct session *session, const Wire__Submit *message, enum quota quota,
              struct plan **plan, struct error *error);
void plan_unref(struct plan *plan);

bool plan_create(struct request request, const Wire__Submit *message, struct error *error);
bool plan_find(const struct session *session, uint64_t id, struct plan **plan, struct error *error);

/* Ends its id, and gives the caller that reference. Its buffers may then be removed. */
bool plan_take(struct session *session, uint64_t id, struct plan **plan, struct error *error);
void plan_destroy_all(struct session *session);
