#include "daemon/core/core.h"

#include "base/clock.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

static void collect_tasks(struct core *core) {
    core->has_finished_tasks = false;
    for (size_t i = 0; i < core->device_count; i++) {
        struct error error;
        if (!launcher_collect(core->devices[i].launcher, &error)) {
            error_prefix(&error, "%s", core->devices[i].hardware->uuid);
            core->events.lost(core->events.context, &error);
        }
    }
    core_stay_awake(core);
}

/* On a launch thread. This and on_spin() each write one flag, then read the other's. */
static void wake_loop(void *context) {
    struct core *core = context;
    core->has_finished_tasks = true;
    if (!core->spinning)
        uv_async_send(&core->alarm);
}

static void on_alarm(uv_async_t *alarm) {
    collect_tasks(CONTAINER_OF(alarm, struct core, alarm));
}

static void on_spin(uv_idle_t *spinner) {
    struct core *core = CONTAINER_OF(spinner, struct core, spinner);
    if (clock_now() >= core->spin_until) {
        core->spinning = false;
        uv_idle_stop(spinner);
    }
    if (core->has_finished_tasks)
        collect_tasks(core);
    else
        sched_yield();
}

void core_stay_awake(struct core *core) {
    core->spin_until = clock_now() + (int64_t)core->config->spin_us * MICROSECOND;
    core->spinning = true;
    uv_idle_start(&core->spinner, on_spin);
}

/* Sets the thread pool's size, so it must come before the pool's first use. */
static void work_queues_init(struct core *core) {
    char text[16];
    int threads = 1; /* for the store's updates */
    core->work_queues[WORK_IMPORT].width = 2;
    core->work_queues[WORK_PACKING].width = (int)min64(max64(uv_available_parallelism() / 2, 2), 8);
    for (struct work_queue *queue = core->work_queues; queue < core->work_queues + WORK_KINDS;
         queue++) {
        list_init(&queue->waiting);
        threads += queue->width + 2 * SPARE_THREADS;
    }
    snprintf(text, sizeof text, "%d", threads);
    setenv("UV_THREADPOOL_SIZE", text, true);
}

bool core_start(struct core *core, uv_loop_t *loop, const struct config *config,
                const struct device_list *devices, struct core_events events, struct error *error) {
    *core = (struct core){.loop = loop,
                          .config = config,
                          .events = events,
                          .started_at = clock_now(),
                          .device_count = devices->count};
    list_init(&core->keeping.answers);
    work_queues_init(core);
    uv_async_init(loop, &core->alarm, on_alarm);
    uv_idle_init(loop, &core->spinner);
    for (size_t i = 0; i < devices->count; i++)
        core->devices[i] = (struct device){.core = core, .hardware = devices->devices[i]};

    /* Ids count up from here. They stay under 2^53, which JSON readers hold exactly. */
    if (getrandom(&core->instance, sizeof core->instance, 0) < 0)
        return fail_errno(error, "cannot draw a random number");
    core->instance >>= 12;
    core->last_id = core->instance;

    struct launcher_options options = {(int64_t)config->spin_us * MICROSECOND,
                                       (int64_t)config->doorbell_spin_us * MICROSECOND,
                                       (int64_t)config->slice_us * MICROSECOND,
                                       {(int64_t)config->cohort_step_wait_us * MICROSECOND,
                                        (int64_t)config->cohort_plan_wait_us * MICROSECOND},
                                       wake_loop,
                                       core};
    for (size_t i = 0; i < devices->count; i++)
        if (!launcher_start(devices->devices[i], options, &core->devices[i].launcher, error))
            return false;
    return true;
}

void core_stop(struct core *core) {
    for (struct device *device = core->devices; device < core->devices + core->device_count;
         device++) {
        if (device->launcher)
            launcher_stop(device->launcher);
        device->hardware->backend->close(device->hardware);
        table_free_with_values(&device->user_shares);
    }
    core->device_count = 0;
    uv_close((uv_handle_t *)&core->alarm, NULL);
    uv_close((uv_handle_t *)&core->spinner, NULL);
    table_free_with_values(&core->accounts);
    table_free(&core->sessions);
    table_free(&core->weights);
    table_free(&core->models);
}

uint64_t core_new_id(struct core *core) {
    return ++core->last_id;
}

struct device *core_find_device(struct core *core, ProtobufCBinaryData uuid) {
    for (size_t i = 0; i < core->device_count; i++)
        if (protocol_bytes_equal(uuid, core->devices[i].hardware->uuid))
            return &core->devices[i];
    return NULL;
}

bool core_account(struct core *core, uid_t uid, struct account **account, struct error *error) {
    struct account *found = table_find(&core->accounts, uid);
    if (!found) {
        found = malloc(sizeof *found);
        if (!found)
            return fail_no_memory(error);
        *found = (struct account){.uid = uid};
        config_rights(core->config, uid, found->rights);
        if (!table_insert(&core->accounts, uid, found, error)) {
            free(found);
            return false;
        }
    }
    *account = found;
    return true;
}

bool device_user_share(struct device *device, const struct account *account, bsk_priority priority,
                       struct user_share **share, struct error *error) {
    struct user_share *by_class = table_find(&device->user_shares, account->uid);
    if (!by_class) {
        by_class = calloc(BSK_PRIORITY_HIGH + 1, sizeof *by_class);
        if (!by_class)
            return fail_no_memory(error);
        for (int i = 0; i <= BSK_PRIORITY_HIGH; i++)
            user_share_init(&by_class[i], account->rights[RIGHT_SHARE]);
        if (!table_insert(&device->user_shares, account->uid, by_class, error)) {
            free(by_class);
            return false;
        }
    }
    *share = &by_class[priority];
    return true;
}

void core_begin_work(struct core *core) {
    core->busy++;
}

void core_end_work(struct core *core) {
    if (--core->busy == 0 && core->draining)
        core->events.idle(core->events.context);
}

void device_release(struct device *device, struct release *release, void (*done)(struct task *)) {
    release->task = (struct task){.kind = TASK_RELEASE, .done = done};
    core_begin_work(device->core);
    launcher_post(device->launcher, &release->task);
}
