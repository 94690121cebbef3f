/* What libbsk knows of a plan. The doorbells' lock guards it. */
#pragma once

#include "client/lib/client.h"

struct plan {
    struct list bindings; /* that are bound to it */
};

bool plan_create(bsk_client *client, Wire__Submit *message, bsk_plan *plan, struct error *error);
bool plan_drop(bsk_client *client, uint64_t id, struct error *error);

/* The plan must exist. */
bool plan_is_in_a_graph(bsk_client *client, bsk_plan handle);

/* With the lock held. */
bool plan_find(const bsk_client *client, uint64_t id, struct plan **plan, struct error *error);

/* Waits for the client's streams first. */
void plan_destroy_all(bsk_client *client);
