/* What libbsk knows of a plan. The doorbells' lock guards it. */
#pragma once

#include "client/lib/client.h"

struct plan {
    struct list bells; /* that are bound to it */
};

/* With the lock held. */
bool plan_find(const bsk_client *client, uint64_t id, struct plan **plan, struct error *error);

/* Waits for the client's streams first. */
void plan_destroy_all(bsk_client *client);
