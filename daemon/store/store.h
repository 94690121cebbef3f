/*
 * Keeps named weights and models in systemd's descriptor store, so that they outlive the daemon.
 * It holds a descriptor for each allocation and each model's file, and one manifest of them all.
 */
#pragma once

#include "daemon/store/update.h"

struct store {
    struct core *core;
    struct table held; /* the keys that systemd has. A running update owns it */
    struct update update;
    struct list answers; /* that the running update lets go */
    bool is_running, is_behind;
    struct error error; /* of the running update */
    uv_work_t work;
    uv_timer_t retry;
};

/* Takes back what the last daemon left. With no store, the daemon then keeps nothing. */
void store_start(struct store *store, struct core *core, const struct table *stored);

/* Once the core is idle. It leaves all in systemd's store. `store` may be all zeros. */
void store_stop(struct store *store);
