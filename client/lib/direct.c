#include "client/lib/direct.h"

#include "client/lib/handles.h"
#include "client/lib/kernels_library.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

static_assert(+PROTOCOL_MAX_JOBS <= DIRECT_MOST_JOBS, "a list of jobs can run either way");

/* Those whose connections have ended while a graph needed them. */
static struct direct *_Atomic orphans;

bool direct_enter(const struct direct *direct, struct context_guard *guard, struct error *error) {
    return !direct->context || driver_enter(direct->context, 0, guard, error);
}

void direct_leave(const struct direct *direct, struct context_guard *guard) {
    if (direct->context)
        driver_leave(guard);
}

/* ---- Opening and closing ---- */

static bool open_device(const bsk_client *client, struct direct *direct, struct error *error) {
    struct context_guard guard;
    int ordinal;
    if (!kernels_library_load(&direct->library, error))
        return false;
    if (client->info.memory == BSK_MEMORY_DEVICE) {
        if (!driver_find_device(client->info.device, &ordinal, error) ||
            !driver_enter(NULL, ordinal, &guard, error))
            return false;
        direct->context = guard.context;
    }
    bool ok = direct->library->open(client->kernels, &direct->device, error);
    direct_leave(direct, &guard);
    return ok;
}

static bool create(bsk_client *client, struct error *error) {
    struct direct *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct direct){.process = getpid()};
    if (!open_device(client, made, error)) {
        free(made);
        return false;
    }
    client->direct = made;
    return true;
}

bool direct_start(bsk_client *client, struct error *error) {
    if (client->direct)
        return true;
    pthread_mutex_lock(&client->direct_lock);
    bool ok = client->direct || create(client, error);
    pthread_mutex_unlock(&client->direct_lock);
    return ok;
}

/* A forked child cannot use its parent's CUDA, so it only forgets the parent's orphans. */
static void close_or_orphan(struct direct *direct) {
    struct context_guard guard;
    struct error ignored;
    bool is_needed = false;
    if (direct->process == getpid() && direct_enter(direct, &guard, &ignored)) {
        is_needed = !direct->library->close(direct->device);
        direct_leave(direct, &guard);
    }
    if (!is_needed) {
        free(direct);
        return;
    }
    direct->next = orphans;
    while (!atomic_compare_exchange_weak(&orphans, &direct->next, direct))
        continue;
}

void direct_close(bsk_client *client) {
    if (client->direct)
        close_or_orphan(client->direct);
}

/* ---- Closed weights ---- */

bool direct_retire(bsk_client *client, bsk_weight weight) {
    const struct direct *direct = client->direct;
    return direct && direct->library->retire(direct->device, weight.id);
}

void direct_trim(bsk_client *client) {
    const struct direct *direct = client->direct;
    struct context_guard guard;
    struct error ignored;
    for (struct direct *orphan = atomic_exchange(&orphans, NULL), *next; orphan; orphan = next) {
        next = orphan->next;
        close_or_orphan(orphan);
    }
    if (!direct || !direct_enter(direct, &guard, &ignored))
        return;
    for (uint64_t handle; (handle = direct->library->trim(direct->device));)
        handle_close(client, WEIGHT_HANDLE, handle, &ignored);
    direct_leave(direct, &guard);
}

/* ---- Jobs ---- */

bool direct_takes(bsk_client *client, const bsk_job *const *jobs, size_t count) {
    const struct direct *direct = client->direct;
    struct error ignored;
    return direct && client_check_jobs(client, jobs, count, &ignored) &&
           direct->library->has_weights_for(direct->device, jobs, count);
}

bool direct_check(bsk_client *client, struct error *error) {
    const struct direct *direct = client->direct;
    return !direct || direct->library->check(direct->device, error);
}

static bool watch_graph(const struct direct_stream *stream, atomic_bool *flag,
                        struct error *error) {
    return stream_watch_graph(&(struct stream){.graph = stream->graph}, flag, error);
}

static bool enqueue(const struct direct *direct, const bsk_job *const *jobs, size_t count,
                    bsk_stream handle, struct error *error) {
    struct stream stream = {handle};
    if (!direct_enter(direct, &stream.guard, error))
        return false;
    bool ok = (!direct->context || stream_describe(&stream, error)) &&
              direct->library->enqueue(
                  direct->device, jobs, count,
                  &(struct direct_stream){handle, stream.id, stream.graph, watch_graph}, error);
    direct_leave(direct, &stream.guard);
    return ok;
}

bsk_status bsk_enqueue_direct(bsk_client *client, const bsk_job *const *jobs, size_t count,
                              bsk_stream stream) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      client_check_jobs(client, jobs, count, error) &&
                      direct_start(client, error) && direct_check(client, error) &&
                      enqueue(client->direct, jobs, count, stream, error));
}
