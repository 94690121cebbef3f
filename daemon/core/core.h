/*
 * The daemon's state, apart from its sockets. All of core/ runs on the event loop, except the
 * functions that the thread pool runs (pool_work.h). The launch threads are in scheduler/.
 */
#pragma once

#include "base/table.h"
#include "daemon/core/account.h"
#include "daemon/scheduler/launcher.h"
#include "proto/protocol.h"

#include <uv.h>

struct device {
    struct core *core;
    struct backend_device *hardware;
    struct launcher *launcher;
    void *names;              /* a tsearch() tree of its named weights */
    struct table user_shares; /* by user id: an array with one for each priority class */
    uint32_t clients, buffers, weights, plans;
    uint64_t buffer_bytes, weight_bytes;
    uint64_t mapped_bytes, unloaded_bytes; /* as in the protocol's Device */
    _Atomic uint64_t allocated_bytes;
    _Atomic uint32_t allocations;
};

/* Each work queue keeps this many for clients with nothing running, and as many for such users. */
enum { SPARE_THREADS = 2 };

/* Work of one kind for the thread pool. `width` does not count the spare threads. */
struct work_queue {
    struct list waiting;
    int running, width;
    uint64_t turns;
};

struct core_events {
    void (*idle)(void *context); /* while draining: no request is open and no task is out */
    void (*lost)(void *context, const struct error *error); /* a device is beyond use */
    void *context;
};

/* What the core knows of the descriptor store (store/store.h). */
struct keeping {
    void (*update)(
        void *context); /* after a change of names or tuning. NULL if there is no store */
    void *context;
    struct list answers;   /* that wait for the next update */
    uint32_t kept, unkept; /* named weights */
    struct error failure;  /* of the last update */
};

struct core {
    uv_loop_t *loop;
    const struct config *config;
    struct core_events events;
    struct keeping keeping;
    uint64_t instance;
    int64_t started_at;
    uint64_t last_id;
    bool draining; /* new requests are refused */
    size_t busy;   /* open requests, and tasks at a launcher */

    size_t connections, spare_connections; /* within the limits, and past them */

    struct device devices[BACKEND_MAX_DEVICES];
    size_t device_count;
    struct work_queue work_queues[WORK_KINDS];

    /* A launcher's finished tasks are noticed by `spinner` while it is active, else by `alarm`. */
    uv_idle_t spinner;
    uv_async_t alarm;
    int64_t spin_until;
    atomic_bool spinning, has_finished_tasks;

    struct table accounts; /* by user id */
    struct table sessions; /* those that have said hello */
    struct table weights;  /* all that a name or a handle still holds */
    struct table models;   /* likewise */
};

/* Takes over the devices. Even if this fails, core_stop() must follow. */
bool core_start(struct core *core, uv_loop_t *loop, const struct config *config,
                const struct device_list *devices, struct core_events events, struct error *error);

/* Once it is idle, with no sessions and no names left. The loop must then run again. */
void core_stop(struct core *core);

/* More work is likely soon: the loop polls for a while, which is quicker than waking. */
void core_stay_awake(struct core *core);

/* Never repeats within one start of the daemon, and almost surely not across starts. */
uint64_t core_new_id(struct core *core);

/* NULL if it does not serve that one. */
struct device *core_find_device(struct core *core, ProtobufCBinaryData uuid);

bool core_account(struct core *core, uid_t uid, struct account **account, struct error *error);

/* The share belongs to the launch thread, and lasts as long as the device. */
bool device_user_share(struct device *device, const struct account *account, bsk_priority priority,
                       struct user_share **share, struct error *error);

/* Brackets anything that a drain must wait for. */
void core_begin_work(struct core *core);
void core_end_work(struct core *core);

/* Frees memory in the next gap between launches. `done` must end with core_end_work(). */
void device_release(struct device *device, struct release *release, void (*done)(struct task *));
