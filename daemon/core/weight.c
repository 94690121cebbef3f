#include "daemon/core/weight.h"

#include "daemon/core/name.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

bool weight_new(const struct session *session, struct weight **weight, struct error *error) {
    struct weight *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct weight){
        .device = session->device, .charges.account = session->account, .references = 1};
    *weight = made;
    return true;
}

static void weight_released(struct task *task) {
    struct weight *weight = CONTAINER_OF(task, struct weight, release.task);
    struct core *core = weight->device->core;
    if (weight->id) {
        weight->device->weights--;
        weight->device->weight_bytes -= weight->packed.bytes;
    }
    charges_refund(&weight->charges);
    weight->charges.account->weights_freed++;
    free(weight);
    core_end_work(core);
}

void weight_unref(struct weight *weight) {
    if (--weight->references)
        return;
    table_remove(&weight->device->core->weights, weight->id);
    weight->charges.account->weights_dropped++;
    device_release(weight->device, &weight->release, weight_released);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct weight *)a)->name, ((const struct weight *)b)->name);
}

struct weight *weight_named(const struct device *device, const char *name) {
    struct weight key = {.name = (char *)name};
    struct weight **node = (struct weight **)tfind(&key, &device->names, by_name);
    return node ? *node : NULL;
}

/* The name must no longer be in the tree. */
static void forget_name(struct weight *weight) {
    free(weight->name);
    weight->name = NULL;
    weight->model_name_bytes = 0;
    weight_unref(weight);
}

void weight_remove_name(struct weight *weight) {
    tdelete(weight, &weight->device->names, by_name);
    forget_name(weight);
}

bool weight_give_name(struct weight *weight, char *name, struct error *error) {
    weight->name = name;
    struct weight **node = (struct weight **)tsearch(weight, &weight->device->names, by_name);
    if (!node) {
        weight->name = NULL;
        return fail_no_memory(error);
    }
    struct weight *namesake = *node;
    *node = weight;
    weight->references++;
    if (namesake == weight)
        return true;
    weight->model_name_bytes = namesake->model_name_bytes;
    forget_name(namesake);
    return true;
}

bool weight_may_change(const struct weight *weight, const struct account *account) {
    return weight->charges.account == account || account_is_administrator(account);
}

bool weight_is_visible(const struct weight *weight, const struct account *account) {
    return weight->shared || weight_may_change(weight, account);
}

bool weight_check_visible(const struct weight *weight, const struct account *account,
                          struct error *error) {
    return weight_is_visible(weight, account) ||
           fail(error, BSK_DENIED, "weight \"%s\" belongs to user %u, who has not shared it",
                weight->name, weight->charges.account->uid);
}

bool weight_check_nameable(const struct weight *weight, const struct account *account,
                           struct error *error) {
    if (!weight_may_change(weight, account))
        return fail(error, BSK_DENIED, "the weight belongs to user %u",
                    weight->charges.account->uid);
    return !weight->name ||
           fail(error, BSK_INVALID, "the weight is named \"%s\" already", weight->name);
}

bool weight_may_name(const struct session *session, const char *name, struct error *error) {
    const struct weight *holder = weight_named(session->device, name);
    return !holder || weight_may_change(holder, session->account) ||
           fail(error, BSK_DENIED,
                "weight \"%s\" belongs to user %u; only its owner or an administrator may replace "
                "or unload it",
                name, holder->charges.account->uid);
}

static bool add_handle(struct session *session, struct weight *weight, uint64_t *id,
                       struct error *error) {
    *id = core_new_id(session->core);
    if (!account_charge(session->account, QUOTA_WEIGHT_HANDLES, 1, error))
        return false;
    struct handle *handle = malloc(sizeof *handle);
    if (!(handle ? table_insert(&session->handles, *id, handle, error) : fail_no_memory(error))) {
        account_refund(session->account, QUOTA_WEIGHT_HANDLES, 1);
        free(handle);
        return false;
    }
    *handle = (struct handle){weight, weight->tuning};
    weight->handles++;
    weight->references++;
    return true;
}

static void drop_handle(struct session *session, struct handle *handle) {
    account_refund(session->account, QUOTA_WEIGHT_HANDLES, 1);
    handle->weight->handles--;
    weight_unref(handle->weight);
    free(handle);
}

bool weight_answer_with_handle(struct request request, struct weight *weight, struct error *error) {
    uint64_t handle;
    if (!add_handle(request.session, weight, &handle, error))
        return false;
    request_created(request, handle);
    return true;
}

bool weight_deliver(struct request request, struct weight *weight, char *name,
                    struct error *error) {
    struct session *session = request.session;
    weight->id = core_new_id(session->core);
    weight->device->weights++;
    weight->device->weight_bytes += weight->packed.bytes;
    uint64_t handle;
    if ((name && !weight_may_name(session, name, error)) ||
        !table_insert(&session->core->weights, weight->id, weight, error) ||
        !add_handle(session, weight, &handle, error))
        return false;
    if (name && !weight_give_name(weight, name, error)) {
        drop_handle(session, table_remove(&session->handles, handle));
        return false;
    }
    request_created(request, handle);
    return true;
}

bool weight_publish(struct request request, const Wire__PublishWeight *message,
                    struct error *error) {
    struct handle *handle;
    char *name;
    if (!weight_find(request.session, message->handle, &handle, error))
        return false;
    struct weight *weight = handle->weight;
    if (!weight_check_nameable(weight, request.session->account, error) ||
        !name_copy(message->name, &name, error))
        return false;
    if (!weight_may_name(request.session, name, error) || !weight_give_name(weight, name, error)) {
        free(name);
        return false;
    }
    weight->shared = message->shared;
    request_succeed(request);
    return true;
}

static bool look_up(const struct session *session, ProtobufCBinaryData bytes,
                    struct weight **weight, struct error *error) {
    char *name;
    if (!name_copy(bytes, &name, error))
        return false;
    *weight = weight_named(session->device, name);
    if (!*weight)
        error_set(error, BSK_NOT_FOUND, "no weight is named \"%s\" on %s", name,
                  session->device->hardware->uuid);
    free(name);
    return *weight != NULL;
}

bool weight_open(struct request request, ProtobufCBinaryData name, struct error *error) {
    struct weight *weight;
    return look_up(request.session, name, &weight, error) &&
           weight_check_visible(weight, request.session->account, error) &&
           weight_answer_with_handle(request, weight, error);
}

bool weight_unload(struct request request, ProtobufCBinaryData name, struct error *error) {
    struct weight *weight;
    if (!look_up(request.session, name, &weight, error) ||
        !weight_may_name(request.session, weight->name, error))
        return false;
    weight_remove_name(weight);
    request_succeed(request);
    return true;
}

void weight_unload_all(struct core *core) {
    for (size_t i = core->weights.count; i--;) {
        struct weight *weight = core->weights.entries[i].value;
        if (weight->name)
            weight_remove_name(weight);
    }
}

bool weight_find(const struct session *session, uint64_t id, struct handle **handle,
                 struct error *error) {
    *handle = table_find(&session->handles, id);
    return *handle ||
           fail(error, BSK_NOT_FOUND, "this connection has no weight handle %" PRIu64, id);
}

bool weight_close(struct request request, uint64_t id, struct error *error) {
    struct handle *handle;
    if (!weight_find(request.session, id, &handle, error))
        return false;
    drop_handle(request.session, table_remove(&request.session->handles, id));
    request_succeed(request);
    return true;
}

void weight_close_all(struct session *session) {
    for (struct handle *handle; (handle = table_pop(&session->handles));)
        drop_handle(session, handle);
    table_free(&session->handles);
}
