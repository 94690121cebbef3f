#include "client/bskctl/daemon.h"

#include "base/clock.h"
#include "base/tensor.h"
#include "client/bskctl/print.h"
#include "client/lib/client.h"
#include "client/lib/cuda/driver.h"
#include "client/lib/model.h"
#include "verify/status.h"

#include <stdlib.h>
#include <unistd.h>

#define TIMEOUT_NS (30 * SECOND)

static bool ask(bsk_client *client, Wire__Request *request, Wire__Reply__BodyCase expected,
                struct response *response, struct error *error) {
    return rpc_call(&client->rpc, request, -1, expected, clock_now() + TIMEOUT_NS, response, error);
}

static bool connect_by_uuid(const struct options *options, const char *uuid, bsk_client **client,
                            struct error *error) {
    bsk_connect_options connect = {sizeof connect, options->value[OPTION_SOCKET], uuid, "bskctl"};
    return succeeded(bsk_connect(&connect, client), error);
}

bool daemon_connect(const struct options *options, const char *device, bsk_client **client,
                    struct error *error) {
    if (!device || !*device || device[strspn(device, "0123456789")])
        return connect_by_uuid(options, device, client, error);
    bsk_client *first;
    json_t *status = NULL;
    if (!connect_by_uuid(options, NULL, &first, error))
        return false;
    bool ok = daemon_status(first, &status, error);
    bsk_disconnect(first);
    const json_t *entry =
        json_array_get(json_object_get(status, "devices"), strtoul(device, NULL, 10));
    const char *uuid = json_text(entry, "uuid");
    ok = ok && connect_by_uuid(options, uuid ? uuid : device, client, error);
    json_decref(status);
    return ok;
}

/* An older daemon has none. */
static json_t *histogram_json(const Wire__Histogram *histogram) {
    json_t *counts = json_array();
    for (size_t i = 0; histogram && i < histogram->n_counts; i++)
        json_array_append_new(counts, json_integer((json_int_t)histogram->counts[i]));
    return json_pack("{so sf}", "counts", counts, "total_seconds",
                     histogram ? (double)histogram->total_ns / SECOND : 0);
}

/* An older daemon does not send it. */
#define SET_IF_SENT(json, message, field)                                                          \
    (void)((message)->has_##field &&                                                               \
           json_object_set_new(json, #field, json_integer((json_int_t)(message)->field)))

static json_t *device_json(const Wire__Device *device) {
    json_t *json = json_pack(
        "{ss ss ss ss sI sI sI sI sI sI sI sI sb}", "uuid", device->uuid, "name", device->name,
        "backend", device->backend, "kernels", device->kernels, "memory_bytes",
        (json_int_t)device->memory_bytes, "weights", (json_int_t)device->weights, "weight_bytes",
        (json_int_t)device->weight_bytes, "buffers", (json_int_t)device->buffers, "buffer_bytes",
        (json_int_t)device->buffer_bytes, "clients", (json_int_t)device->clients, "jobs",
        (json_int_t)device->jobs, "plans", (json_int_t)device->plans, "mps", device->mps);
    json_object_update_new(json,
                           json_pack("{sI sI sf so so}", "launches", (json_int_t)device->launches,
                                     "launched_jobs", (json_int_t)device->launched_jobs,
                                     "busy_seconds", (double)device->busy_ns / SECOND, "handoffs",
                                     histogram_json(device->handoffs), "latencies",
                                     histogram_json(device->latencies)));
    SET_IF_SENT(json, device, mapped_bytes);
    SET_IF_SENT(json, device, unloaded_bytes);
    SET_IF_SENT(json, device, allocated_bytes);
    SET_IF_SENT(json, device, allocations);
    return json;
}

bool daemon_status(bsk_client *client, json_t **status, struct error *error) {
    struct response response;
    Wire__Empty empty = {MESSAGE(empty)};
    if (!ask(client, &REQUEST(GET_STATUS, get_status, &empty), WIRE__REPLY__BODY_STATUS, &response,
             error))
        return false;
    const Wire__Status *reply = response.reply->status;
    json_t *devices = json_array();
    json_t *quota = json_object();
    for (size_t i = 0; i < reply->n_devices; i++)
        json_array_append_new(devices, device_json(reply->devices[i]));
    for (size_t i = 0; i < reply->n_limits; i++)
        json_object_set_new(quota, reply->limits[i]->name,
                            json_integer((json_int_t)reply->limits[i]->value));
    const Wire__Keeping *keeping = reply->keeping;
    json_t *store = keeping ? json_pack("{sI sI ss?}", "kept_weights", (json_int_t)keeping->kept,
                                        "unkept_weights", (json_int_t)keeping->unkept, "failure",
                                        keeping->failure)
                            : json_null();
    *status = json_pack("{ss sI sI sf so so so}", "version", reply->version, "instance",
                        (json_int_t)reply->instance, "pid", (json_int_t)reply->pid,
                        "uptime_seconds", (double)reply->uptime_ns / SECOND, "devices", devices,
                        "quota", quota, "store", store);
    response_free(&response);
    return *status || fail_no_memory(error);
}

bool daemon_set_source(bsk_client *client, bsk_model draft, uint64_t stamp, struct error *error) {
    Wire__SetSource message = {MESSAGE(set_source), draft.id, stamp};
    return !client->daemon_has_sources ||
           client_call(client, &REQUEST(SET_SOURCE, set_source, &message), error);
}

bool daemon_has_source(bsk_client *client, const char *name, uint64_t stamp) {
    bsk_model model;
    struct response response;
    struct error ignored; /* the load that follows meets it again */
    if (bsk_model_open(client, name, &model) != BSK_OK)
        return false;
    Wire__Id id = {MESSAGE(id), model.id};
    bool is_same = ask(client, &REQUEST(DESCRIBE_MODEL, describe_model, &id),
                       WIRE__REPLY__BODY_MODEL, &response, &ignored);
    if (is_same) {
        is_same =
            response.reply->model->source == stamp && response.reply->model->owner == geteuid();
        response_free(&response);
    }
    bsk_model_close(client, model);
    return is_same;
}

bool daemon_device(bsk_client *client, json_t **device, struct error *error) {
    json_t *status;
    if (!daemon_status(client, &status, error))
        return false;
    size_t i;
    json_t *entry;
    *device = NULL;
    json_array_foreach (json_object_get(status, "devices"), i, entry)
        if (!strcmp(json_text(entry, "uuid"), client->info.device))
            *device = json_incref(entry);
    json_decref(status);
    return *device || fail(error, BSK_PROTOCOL, "the daemon does not list %s", client->info.device);
}

static json_t *processes_json(Wire__Process *const *processes, size_t count) {
    json_t *json = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(json, json_pack("{sI sI}", "pid", (json_int_t)processes[i]->pid,
                                              "uid", (json_int_t)processes[i]->uid));
    return json;
}

static json_t *weight_json(const Wire__Weight *weight) {
    json_t *json = json_pack(
        "{ss? ss ss ss sI sI sI sI sI sb sI}", "name", weight->name, "device", weight->device,
        "structure", weight->structure == WIRE__STRUCTURE__BSR ? "bsr" : "dense", "dtype",
        dtype_name((bsk_dtype)weight->dtype), "batch", (json_int_t)weight->batch, "rows",
        (json_int_t)weight->rows, "cols", (json_int_t)weight->cols, "bytes",
        (json_int_t)weight->bytes, "owner", (json_int_t)weight->owner, "shared", weight->shared,
        "handles", (json_int_t)weight->handles);
    json_object_update_new(
        json, json_pack("{sb ss sI sf sb}", "two_of_four", weight->two_of_four, "form",
                        weight->form, "stored_elements", (json_int_t)weight->stored, "fill",
                        weight->stored ? (double)weight->given / (double)weight->stored : 1,
                        "tuned", weight->tuned));
    if (weight->structure == WIRE__STRUCTURE__BSR)
        json_object_update_new(json, json_pack("{sI sI sI}", "blocks", (json_int_t)weight->blocks,
                                               "block_rows", (json_int_t)weight->block_rows,
                                               "block_cols", (json_int_t)weight->block_cols));
    if (weight->group_size)
        json_object_update_new(json,
                               json_pack("{sI sb}", "group_size", (json_int_t)weight->group_size,
                                         "zero_points", weight->zero_points));
    if (weight->has_mappings)
        json_object_update_new(json,
                               json_pack("{sb sI so ss?}", "trusts_users", weight->trusts_users,
                                         "mappings", (json_int_t)weight->mappings, "mapped_by",
                                         processes_json(weight->mapped_by, weight->n_mapped_by),
                                         "former_name", weight->former_name));
    return json;
}

bool daemon_weight(bsk_client *client, bsk_weight weight, json_t **description,
                   struct error *error) {
    struct response response;
    Wire__Id id = {MESSAGE(id), weight.id};
    if (!ask(client, &REQUEST(DESCRIBE_WEIGHT, describe_weight, &id), WIRE__REPLY__BODY_WEIGHT,
             &response, error))
        return false;
    *description = weight_json(response.reply->weight);
    response_free(&response);
    return true;
}

static json_t *client_json(const Wire__Client *client) {
    json_t *json = json_pack(
        "{sI ss? ss sI sI sI sI sI sI sI sf ss sI sI sI so}", "id", (json_int_t)client->id, "name",
        client->name, "device", client->device, "uid", (json_int_t)client->uid, "pid",
        (json_int_t)client->pid, "buffers", (json_int_t)client->buffers, "buffer_bytes",
        (json_int_t)client->buffer_bytes, "weights", (json_int_t)client->weights, "queued_jobs",
        (json_int_t)client->queued_jobs, "jobs", (json_int_t)client->jobs, "device_seconds",
        (double)client->device_ns / SECOND, "priority",
        protocol_priority_name((bsk_priority)client->priority), "share", (json_int_t)client->share,
        "plans", (json_int_t)client->plans, "open_runs", (json_int_t)client->open_runs, "latencies",
        histogram_json(client->latencies));
    SET_IF_SENT(json, client, mapped_weights);
    SET_IF_SENT(json, client, mapped_bytes);
    return json;
}

/* The types' names, and the bytes in each. */
static json_t *formats_json(const Wire__Model *model) {
    json_t *json = json_object();
    for (size_t i = 0; i < model->n_formats; i++)
        json_object_set_new(json, dtype_name((bsk_dtype)model->formats[i]->dtype),
                            json_integer((json_int_t)model->formats[i]->bytes));
    return json;
}

/* As in "int4, bf16". */
static json_t *format_text(const Wire__Model *model) {
    json_t *text = json_string("");
    for (size_t i = 0; i < model->n_formats; i++) {
        json_t *longer = json_sprintf("%s%s%s", json_string_value(text), i ? ", " : "",
                                      dtype_name((bsk_dtype)model->formats[i]->dtype));
        json_decref(text);
        text = longer;
    }
    return text;
}

static json_t *model_json(const Wire__Model *model) {
    return json_pack(
        "{ss ss sI sb sI so so sI sI sI sI sI sb sb sI so}", "name", model->name, "device",
        model->device, "version", (json_int_t)model->version, "current", model->current, "bytes",
        (json_int_t)model->weight_bytes + (json_int_t)model->file_bytes, "format",
        format_text(model), "formats", formats_json(model), "weights", (json_int_t)model->weights,
        "weight_bytes", (json_int_t)model->weight_bytes, "files", (json_int_t)model->files,
        "file_bytes", (json_int_t)model->file_bytes, "owner", (json_int_t)model->owner, "shared",
        model->shared, "trusts_users", model->trusts_users, "users", (json_int_t)model->users,
        "used_by", processes_json(model->used_by, model->n_used_by));
}

/* Appends a page's entries to `list`, and moves `after` past them. */
static void append_page(const Wire__Reply *reply, json_t *list, uint64_t *after) {
#define APPEND(CASE, entries, to_json)                                                             \
    for (size_t i = 0;                                                                             \
         reply->body_case == WIRE__REPLY__BODY_##CASE && i < reply->entries->n_##entries; i++) {   \
        *after = reply->entries->entries[i]->id;                                                   \
        json_array_append_new(list, to_json(reply->entries->entries[i]));                          \
    }
    APPEND(MODELS, models, model_json)
    APPEND(WEIGHTS, weights, weight_json)
    APPEND(CLIENTS, clients, client_json)
}

static bool list_all(bsk_client *client, Wire__Request *request, Wire__Id *after,
                     Wire__Reply__BodyCase expected, json_t **list, struct error *error) {
    json_t *all = json_array();
    for (uint64_t before = UINT64_MAX; after->id != before;) {
        struct response response;
        before = after->id;
        if (!ask(client, request, expected, &response, error)) {
            json_decref(all);
            return false;
        }
        append_page(response.reply, all, &after->id);
        response_free(&response);
    }
    *list = all;
    return true;
}

bool daemon_models(bsk_client *client, json_t **models, struct error *error) {
    Wire__Id after = {MESSAGE(id)};
    return list_all(client, &REQUEST(LIST_MODELS, list_models, &after), &after,
                    WIRE__REPLY__BODY_MODELS, models, error) ||
           model_blame_old_daemon(error);
}

bool daemon_weights(bsk_client *client, json_t **weights, struct error *error) {
    Wire__Id after = {MESSAGE(id)};
    return list_all(client, &REQUEST(LIST_WEIGHTS, list_weights, &after), &after,
                    WIRE__REPLY__BODY_WEIGHTS, weights, error);
}

bool name_is_under(const char *name, const char *prefix) {
    size_t length = strlen(prefix);
    return !strncmp(name, prefix, length) && (!name[length] || name[length] == '/');
}

bool daemon_model_names(bsk_client *client, const char *name, json_t **names, struct error *error) {
    json_t *weights;
    if (!daemon_weights(client, &weights, error))
        return false;
    size_t i;
    const json_t *weight;
    *names = json_array();
    json_array_foreach (weights, i, weight) {
        const char *found = json_text(weight, "name");
        if (found && name_is_under(found, name) &&
            !strcmp(json_text(weight, "device"), client->info.device))
            json_array_insert_new(*names, strcmp(found, name) ? json_array_size(*names) : 0,
                                  json_string(found));
    }
    json_decref(weights);
    return true;
}

bool daemon_clients(bsk_client *client, json_t **clients, struct error *error) {
    Wire__Id after = {MESSAGE(id)};
    return list_all(client, &REQUEST(LIST_CLIENTS, list_clients, &after), &after,
                    WIRE__REPLY__BODY_CLIENTS, clients, error);
}

bool daemon_address(const struct options *options, struct sockaddr_un *address,
                    struct error *error) {
    return protocol_address(options->value[OPTION_SOCKET], address, error);
}

bool daemon_uuid_matches(const char *uuid, const void *bytes) {
    char text[UUID_TEXT_BYTES];
    uuid_text(bytes, text);
    return !strcmp(text, uuid);
}

bool local_driver_version(int *version, struct error *error) {
    return driver_load(error) && driver_check(cu.cuInit(0), "start CUDA", error) &&
           driver_check(cu.cuDriverGetVersion(version), "read the driver's version", error);
}
