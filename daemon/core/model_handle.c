#include "daemon/core/model_handle.h"

#include "daemon/core/handle.h"
#include "daemon/core/model_file.h"
#include "daemon/core/name.h"
#include "daemon/core/weight_name.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Handles ---- */

bool model_find(const struct session *session, uint64_t id, struct model **model,
                struct error *error) {
    const struct model_handle *handle = table_find(&session->models, id);
    if (!handle)
        return session_lacks(session, "model handle", id, error);
    *model = handle->model;
    return true;
}

static void drop_handle(struct model_handle *handle) {
    account_refund(handle->session->account, QUOTA_WEIGHT_HANDLES, 1);
    list_remove(&handle->link);
    model_unref(handle->model);
    free(handle);
}

bool model_answer_with_handle(struct request request, struct model *model, struct error *error) {
    struct session *session = request.session;
    struct model_handle *handle = malloc(sizeof *handle);
    if (!handle)
        return fail_no_memory(error);
    if (!account_charge(session->account, QUOTA_WEIGHT_HANDLES, 1, error)) {
        free(handle);
        return false;
    }
    *handle = (struct model_handle){.model = model, session};
    list_append(&model->handles, &handle->link);
    model->references++;
    uint64_t id;
    if (!request_new_id(request, &session->models, &id, error) ||
        !table_insert(&session->models, id, handle, error)) {
        drop_handle(handle);
        return false;
    }
    request_conclude(request, (struct outcome){id, model->id});
    return true;
}

bool model_close(struct request request, uint64_t id, struct error *error) {
    struct model *model;
    if (!model_find(request.session, id, &model, error))
        return false;
    drop_handle(table_remove(&request.session->models, id));
    request_succeed(request);
    return true;
}

void model_close_all(struct session *session) {
    for (struct model_handle *handle; (handle = table_pop(&session->models));)
        drop_handle(handle);
    table_free(&session->models);
}

/* ---- Opening ---- */

static bool fail_as_unknown(const struct session *session, const char *name, struct error *error) {
    return fail(error, BSK_NOT_FOUND, "no weight is named \"%s\" or \"%s/...\" on %s", name, name,
                session->device->hardware->uuid);
}

/* It passes over other users' weights, and blames one only if it finds no other. */
static bool gather_loose(const struct session *session, struct model *model, struct error *error) {
    fail_as_unknown(session, model->name, error);
    for (size_t i = 0; i < session->core->weights.count; i++) {
        struct weight *weight = weight_under(session->device, i, model->name);
        if (weight && weight_check_visible(weight, session->account, error) &&
            !model_insert_layer(model, weight->name, weight, error))
            return false;
    }
    return model->by_weight.count > 0;
}

static bool open_current(struct request request, const char *name, struct error *error) {
    const struct session *session = request.session;
    struct model *model = model_current(session->device, name);
    if (model && model_is_visible(model, session->account))
        return model_answer_with_handle(request, model, error);
    if (!model_new(model_of(session, name, MODEL_LOOSE), &model, error))
        return false;
    bool ok =
        gather_loose(session, model, error) && model_answer_with_handle(request, model, error);
    model_unref(model);
    return ok;
}

static bool open_version(struct request request, const char *name, uint64_t version,
                         struct error *error) {
    const struct device *device = request.session->device;
    if (!version)
        return fail(error, BSK_INVALID, "a model's versions start at 1, not 0");
    struct model *model = model_next_named(device, name, NULL);
    while (model && model->version != version)
        model = model_next_named(device, name, model);
    if (!model)
        return fail(error, BSK_NOT_FOUND,
                    "%s has no version %" PRIu64
                    " of model \"%s\"; an old version goes with its last handle",
                    device->hardware->uuid, version, name);
    if (!model_is_visible(model, request.session->account))
        return fail(error, BSK_DENIED, "model \"%s\" belongs to user %u, who has not shared it",
                    name, model->charges.account->uid);
    return model_answer_with_handle(request, model, error);
}

bool model_open(struct request request, const Wire__OpenModel *message, struct error *error) {
    char *name;
    if (!name_copy(message->name, &name, error))
        return false;
    bool ok = message->has_version ? open_version(request, name, message->version, error)
                                   : open_current(request, name, error);
    free(name);
    return ok;
}

/* ---- Reading ---- */

bool model_open_layer(struct request request, const Wire__Layer *message, struct error *error) {
    struct model *model;
    char *name;
    if (!model_find(request.session, message->model, &model, error) ||
        !name_join(model->name, message->layer, &name, error))
        return false;
    const struct layer *layer = model_layer_named(model, name);
    struct origin origin = {message->model, model->version ? model : NULL};
    bool ok = layer ? weight_answer_with_handle(request, layer->weight, origin, error)
                    : fail(error, BSK_NOT_FOUND, "no weight is named \"%s\" in model \"%s\" on %s",
                           name, model->name, request.session->device->hardware->uuid);
    free(name);
    return ok;
}

bool model_open_file(struct request request, const Wire__ModelFile *message, struct error *error) {
    struct model *model;
    char *name;
    if (!model_find(request.session, message->model, &model, error) ||
        !name_copy(message->name, &name, error))
        return false;
    const struct model_file *file = model_files_find(model->files, name);
    if (file)
        request_answer_with(request, &(Wire__Reply){MESSAGE(reply)}, file->fd);
    else
        error_set(error, BSK_NOT_FOUND, "model \"%s\" has no file \"%s\"", model->name, name);
    free(name);
    return file != NULL;
}

/* ---- Unloading ---- */

/* It passes over other users' weights, and blames one only if it finds no other. */
static bool remove_names(const struct session *session, const char *name, struct error *error) {
    bool removed = fail_as_unknown(session, name, error);
    for (size_t i = session->core->weights.count; i--;) {
        struct weight *weight = weight_under(session->device, i, name);
        if (weight && weight_may_name(session, weight->name, error)) {
            weight_remove_name(weight);
            removed = true;
        }
    }
    return removed;
}

bool model_unload(struct request request, ProtobufCBinaryData name, struct error *error) {
    char *text;
    if (!name_copy(name, &text, error))
        return false;
    bool removed = remove_names(request.session, text, error);
    free(text);
    if (removed)
        request_conclude_once_kept(request, (struct outcome){0});
    return removed;
}
