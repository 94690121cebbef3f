#include "daemon/core/handle.h"

#include "daemon/core/name.h"
#include "daemon/core/weight_name.h"

#include <stdlib.h>

static bool add_handle(struct request request, struct weight *weight, struct origin origin,
                       uint64_t *id, struct error *error) {
    struct session *session = request.session;
    if (!request_new_id(request, &session->handles, id, error) ||
        !account_charge(session->account, QUOTA_WEIGHT_HANDLES, 1, error))
        return false;
    struct handle *handle = malloc(sizeof *handle);
    if (!(handle ? table_insert(&session->handles, *id, handle, error) : fail_no_memory(error))) {
        account_refund(session->account, QUOTA_WEIGHT_HANDLES, 1);
        free(handle);
        return false;
    }
    *handle = (struct handle){weight, weight->tuning, session, origin};
    list_append(&weight->handles, &handle->link);
    list_init(&handle->mapping);
    weight->handle_count++;
    weight->references++;
    if (origin.version)
        origin.version->references++;
    return true;
}

void handle_set_mapped(struct handle *handle, bool mapped) {
    struct weight *weight = handle->weight;
    uint64_t bytes = weight->packed.bytes;
    if (mapped == !list_empty(&handle->mapping))
        return;
    if (mapped) {
        weight->device->mapped_bytes += list_empty(&weight->mappings) ? bytes : 0;
        list_append(&weight->mappings, &handle->mapping);
        handle->session->mapped_weights++;
        handle->session->mapped_bytes += bytes;
    } else {
        list_remove(&handle->mapping);
        weight->device->mapped_bytes -= list_empty(&weight->mappings) ? bytes : 0;
        handle->session->mapped_weights--;
        handle->session->mapped_bytes -= bytes;
    }
    allocation_count_mapping(weight->placement.allocation, mapped ? 1 : -1);
}

static void drop_handle(struct session *session, struct handle *handle) {
    handle_set_mapped(handle, false);
    account_refund(session->account, QUOTA_WEIGHT_HANDLES, 1);
    list_remove(&handle->link);
    handle->weight->handle_count--;
    model_unref(handle->origin.version);
    weight_unref(handle->weight);
    free(handle);
}

bool weight_answer_with_handle(struct request request, struct weight *weight, struct origin origin,
                               struct error *error) {
    uint64_t handle;
    if (!add_handle(request, weight, origin, &handle, error))
        return false;
    request_conclude(request, (struct outcome){handle, weight->id});
    return true;
}

bool weight_deliver(struct request request, struct weight *weight, struct origin origin, char *name,
                    struct error *error) {
    struct session *session = request.session;
    uint64_t handle;
    if ((name && !weight_may_name(session, name, error)) ||
        !weight_list(weight, core_new_id(session->core), error) ||
        !add_handle(request, weight, origin, &handle, error))
        return false;
    if (name && !weight_give_name(weight, name, error)) {
        drop_handle(session, table_remove(&session->handles, handle));
        return false;
    }
    (name ? request_conclude_once_kept : request_conclude)(request,
                                                           (struct outcome){handle, weight->id});
    return true;
}

bool weight_publish(struct request request, const Wire__PublishWeight *message,
                    struct error *error) {
    struct handle *handle;
    char *name;
    if (!handle_find(request.session, message->handle, &handle, error))
        return false;
    struct weight *weight = handle->weight;
    if (!weight_check_nameable(weight, request.session->account, error) ||
        !name_copy(message->name, &name, error))
        return false;
    if (!weight_may_name(request.session, name, error) || !weight_give_name(weight, name, error)) {
        free(name);
        return false;
    }
    weight_share(weight, message->shared);
    request_conclude_once_kept(request, (struct outcome){0});
    return true;
}

bool weight_open(struct request request, ProtobufCBinaryData name, struct error *error) {
    struct weight *weight;
    return weight_look_up(request.session, name, &weight, error) &&
           weight_check_visible(weight, request.session->account, error) &&
           weight_answer_with_handle(request, weight, (struct origin){0}, error);
}

bool handle_find(const struct session *session, uint64_t id, struct handle **handle,
                 struct error *error) {
    *handle = table_find(&session->handles, id);
    return *handle || session_lacks(session, "weight handle", id, error);
}

bool handle_close(struct request request, uint64_t id, struct error *error) {
    struct handle *handle;
    if (!handle_find(request.session, id, &handle, error))
        return false;
    drop_handle(request.session, table_remove(&request.session->handles, id));
    request_succeed(request);
    return true;
}

void handle_close_all(struct session *session) {
    for (struct handle *handle; (handle = table_pop(&session->handles));)
        drop_handle(session, handle);
    table_free(&session->handles);
}
