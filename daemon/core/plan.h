/* Programs that doorbells run. A plan is held by its id, and by each doorbell bound to it. */
#pragma once

#include "daemon/core/program.h"

struct plan {
    struct program program;
    struct device *device;
    int references;
    struct list bindings; /* of the doorbells bound to it; doorbell.c keeps this */
};

/* Makes a plan with no id, and one reference. */
bool plan_new(const struct session *session, const Wire__Submit *message, enum quota quota,
              struct plan **plan, struct error *error);
void plan_unref(struct plan *plan);

bool plan_create(struct request request, const Wire__Submit *message, struct error *error);
bool plan_find(const struct session *session, uint64_t id, struct plan **plan, struct error *error);

/* Ends its id, and gives the caller that reference. Its buffers may then be removed. */
bool plan_take(struct session *session, uint64_t id, struct plan **plan, struct error *error);
void plan_destroy_all(struct session *session);
