#include "daemon/core/report.h"

#include "base/clock.h"
#include "daemon/core/handle.h"
#include "daemon/core/process_list.h"
#include "daemon/core/tuning.h"
#include "kernels/formats/format.h"
#include "kernels/ops/op_table.h"

#include <unistd.h>

#define OPTIONAL(member, value) .has_##member = true, .member = (value)

struct capabilities {
    const char *names[256];
    size_t count;
};

/* `name` may be NULL. */
static void add_capability(struct capabilities *list, const char *name) {
    if (name)
        list->names[list->count++] = name;
}

static void list_capabilities(struct capabilities *list) {
    *list = (struct capabilities){{"calls", "plans", "vmm", "priorities", "tuning", "cohorts",
                                   "models", "direct", "reconnect", "sources"}};
    while (list->names[list->count])
        list->count++;
    for (const struct op *const *op = ops; *op; op++) {
        add_capability(list, (*op)->signature->name);
        for (size_t i = 0; i < COUNT_OF((*op)->capabilities); i++)
            add_capability(list, (*op)->capabilities[i]);
    }
    for (const struct format *const *format = formats; *format; format++)
        add_capability(list, (*format)->capability);
}

struct limits {
    Wire__Limit limits[QUOTA_COUNT];
    Wire__Limit *list[QUOTA_COUNT];
};

static Wire__Limit **list_limits(const struct account *account, struct limits *storage) {
    for (int quota = 0; quota < QUOTA_COUNT; quota++) {
        storage->limits[quota] =
            (Wire__Limit){MESSAGE(limit), .name = (char *)quota_name((enum quota)quota),
                          .value = account->rights[quota]};
        storage->list[quota] = &storage->limits[quota];
    }
    return storage->list;
}

struct counts {
    Wire__Histogram message;
    uint64_t counts[HISTOGRAM_BUCKETS];
};

static Wire__Histogram *describe_histogram(const struct histogram *histogram,
                                           struct counts *storage) {
    storage->message =
        (Wire__Histogram){MESSAGE(histogram), 0, storage->counts, histogram->total_ns};
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        storage->counts[i] = histogram->counts[i];
        if (storage->counts[i])
            storage->message.n_counts = i + 1;
    }
    return &storage->message;
}

static Wire__Device describe_device(const struct device *device, struct counts storage[2]) {
    const struct device_stats *stats = launcher_stats(device->launcher);
    struct backend_device *hardware = device->hardware;
    return (Wire__Device){MESSAGE(device),
                          .uuid = hardware->uuid,
                          .name = hardware->name,
                          .backend = (char *)hardware->backend->name,
                          .kernels = (char *)backend_kernels(hardware),
                          .memory_bytes = hardware->memory_bytes,
                          .weight_bytes = device->weight_bytes,
                          .buffer_bytes = device->buffer_bytes,
                          .weights = device->weights,
                          .buffers = device->buffers,
                          .clients = device->clients,
                          .jobs = stats->jobs,
                          .plans = device->plans,
                          .mps = hardware->mps,
                          OPTIONAL(launches, stats->launches),
                          OPTIONAL(launched_jobs, stats->launched_jobs),
                          OPTIONAL(busy_ns, stats->busy_ns),
                          .handoffs = describe_histogram(&stats->handoffs, &storage[0]),
                          .latencies = describe_histogram(&stats->latencies, &storage[1]),
                          OPTIONAL(mapped_bytes, device->mapped_bytes),
                          OPTIONAL(unloaded_bytes, device->unloaded_bytes),
                          OPTIONAL(allocated_bytes, device->allocated_bytes),
                          OPTIONAL(allocations, device->allocations)};
}

static void list_mappers(const struct weight *weight, const struct account *viewer,
                         Wire__Weight *description, struct process_list *mappers) {
    process_list_init(mappers, viewer, weight->charges.account);
    list_for_each (link, &weight->mappings) {
        description->mappings++;
        process_list_add(mappers, CONTAINER_OF(link, struct handle, mapping)->session);
    }
    description->n_mapped_by = mappers->count;
}

static Wire__Weight describe_weight(const struct weight *weight, const struct account *viewer,
                                    struct process_list *storage) {
    const struct packed_weight *packed = &weight->packed;
    Wire__Weight description = {MESSAGE(weight),
                                .id = weight->id,
                                .name = weight->name,
                                .device = weight->device->hardware->uuid,
                                .structure = (Wire__Structure)packed->structure,
                                .dtype = (Wire__Dtype)packed->type.dtype,
                                .batch = packed->batch,
                                .rows = packed->rows,
                                .cols = packed->cols,
                                .bytes = packed->bytes,
                                .owner = weight->charges.account->uid,
                                .shared = weight->shared,
                                .handles = weight->handle_count,
                                .block_rows = weight->block_rows,
                                .block_cols = weight->block_cols,
                                .blocks = weight->blocks,
                                .form = (char *)packed->form.name,
                                .given = packed->given,
                                .stored = packed->stored,
                                .tuned = tuning_is_set(&weight->tuning),
                                OPTIONAL(two_of_four, packed->type.two_of_four),
                                OPTIONAL(block_scaled, packed->type.block_scaled),
                                OPTIONAL(group_size, packed->type.group_size),
                                OPTIONAL(zero_points, packed->type.zero_points),
                                OPTIONAL(trusts_users, weight_trusts_users(weight)),
                                OPTIONAL(store_sparse, weight->drops_zeros),
                                OPTIONAL(mappings, 0),
                                .mapped_by = storage->list,
                                .former_name = weight->former_name};
    list_mappers(weight, viewer, &description, storage);
    return description;
}

static Wire__Client describe_client(const struct session *session, struct counts *storage) {
    return (Wire__Client){MESSAGE(client),
                          .id = session->id,
                          .name = session->name,
                          .device = session->device->hardware->uuid,
                          .uid = session->account->uid,
                          .pid = (uint32_t)session->pid,
                          .buffers = (uint32_t)session->buffers.count,
                          .buffer_bytes = session->buffer_bytes,
                          .weights = (uint32_t)session->handles.count,
                          .queued_jobs = session->queued_jobs,
                          .jobs = session->client.jobs,
                          .device_ns = session->client.device_ns,
                          .priority = (Wire__Priority)session->client.tenant.priority,
                          .share = (uint32_t)session->client.tenant.node.weight,
                          .plans = (uint32_t)session->plans.count,
                          .latencies = describe_histogram(&session->client.latencies, storage),
                          OPTIONAL(open_runs, session->client.open_runs),
                          OPTIONAL(mapped_weights, session->mapped_weights),
                          OPTIONAL(mapped_bytes, session->mapped_bytes)};
}

void report_welcome(struct request request, int doorbell_page) {
    struct limits limits;
    struct counts counts[2];
    struct capabilities capabilities;
    list_capabilities(&capabilities);
    add_capability(&capabilities, request.session->core->keeping.update ? "keeps_weights" : NULL);
    Wire__Device device = describe_device(request.session->device, counts);
    Wire__Welcome welcome = {MESSAGE(welcome),
                             .version = BSK_VERSION,
                             .instance = request.session->core->instance,
                             .device = &device,
                             .max_jobs = PROTOCOL_MAX_JOBS,
                             .n_capabilities = capabilities.count,
                             .capabilities = (char **)capabilities.names,
                             .n_limits = QUOTA_COUNT,
                             .limits = list_limits(request.session->account, &limits)};
    request_answer_with(request, &REPLY(WELCOME, welcome, &welcome), doorbell_page);
}

void report_status(struct request request) {
    const struct core *core = request.session->core;
    struct limits limits;
    Wire__Device devices[BACKEND_MAX_DEVICES];
    struct counts counts[BACKEND_MAX_DEVICES][2];
    Wire__Device *list[BACKEND_MAX_DEVICES];
    for (size_t i = 0; i < core->device_count; i++) {
        devices[i] = describe_device(&core->devices[i], counts[i]);
        list[i] = &devices[i];
    }
    const struct keeping *state = &core->keeping;
    Wire__Keeping keeping = {MESSAGE(keeping), state->kept, state->unkept,
                             state->failure.code ? (char *)state->failure.text : NULL};
    Wire__Status status = {MESSAGE(status),
                           .version = BSK_VERSION,
                           .instance = core->instance,
                           .pid = (uint32_t)getpid(),
                           .uptime_ns = (uint64_t)(clock_now() - core->started_at),
                           .n_devices = core->device_count,
                           .devices = list,
                           .n_limits = QUOTA_COUNT,
                           .limits = list_limits(request.session->account, &limits),
                           .keeping = state->update ? &keeping : NULL};
    request_answer(request, &REPLY(STATUS, status, &status));
}

bool report_weight(struct request request, uint64_t id, struct error *error) {
    struct handle *handle;
    if (!handle_find(request.session, id, &handle, error))
        return false;
    struct process_list mappers;
    Wire__Weight description = describe_weight(handle->weight, request.session->account, &mappers);
    request_answer(request, &REPLY(WEIGHT, weight, &description));
    return true;
}

void report_weights(struct request request, uint64_t after) {
    const struct table *all = &request.session->core->weights;
    const struct account *viewer = request.session->account;
    Wire__Weight weights[REPORT_PAGE];
    struct process_list mappers[REPORT_PAGE];
    Wire__Weight *list[REPORT_PAGE];
    Wire__Weights page = {MESSAGE(weights), .weights = list};
    for (size_t i = table_after(all, after); i < all->count && page.n_weights < REPORT_PAGE; i++) {
        if (weight_is_visible(all->entries[i].value, viewer)) {
            list[page.n_weights] = &weights[page.n_weights];
            weights[page.n_weights] =
                describe_weight(all->entries[i].value, viewer, &mappers[page.n_weights]);
            page.n_weights++;
        }
    }
    request_answer(request, &REPLY(WEIGHTS, weights, &page));
}

void report_clients(struct request request, uint64_t after) {
    const struct table *all = &request.session->core->sessions;
    const struct account *viewer = request.session->account;
    Wire__Client clients[REPORT_PAGE];
    struct counts counts[REPORT_PAGE];
    Wire__Client *list[REPORT_PAGE];
    Wire__Clients page = {MESSAGE(clients), .clients = list};
    for (size_t i = table_after(all, after); i < all->count && page.n_clients < REPORT_PAGE; i++) {
        const struct session *session = all->entries[i].value;
        if (session != request.session && session_is_visible(session, viewer)) {
            list[page.n_clients] = &clients[page.n_clients];
            clients[page.n_clients] = describe_client(session, &counts[page.n_clients]);
            page.n_clients++;
        }
    }
    request_answer(request, &REPLY(CLIENTS, clients, &page));
}
