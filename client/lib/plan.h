/* What libbsk knows of a plan. The doorbells' lock guards it. */
#pragma once

#include "client/lib/client.h"

struct plan {
    struct list bindings; /* that are bound to it */
    size_t size;          /* of `jobs`; 0 for a cached plan, which a restart drops */
    uint8_t jobs[];       /* as they went on the wire */
};

enum plan_owner { OWNED_BY_PROGRAM, OWNED_BY_CACHE };

bool plan_create(bsk_client *client, Wire__Submit *message, enum plan_owner owner, bsk_plan *plan,
                 struct error *error);
bool plan_drop(bsk_client *client, uint64_t id, struct error *error);

/* The plan must exist. */
bool plan_is_in_a_graph(bsk_client *client, bsk_plan handle);

/* With the lock held. */
bool plan_find(const bsk_client *client, uint64_t id, struct plan **plan, struct error *error);

/* Waits for the client's streams first. */
void plan_destroy_all(bsk_client *client);

/* For bsk_reconnect(): gives `fresh` the program's plans, with the ids that they had. */
void plan_create_all_again(const bsk_client *client, bsk_client *fresh);
void plan_forget_doorbells(bsk_client *client);
