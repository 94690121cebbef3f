#include "daemon/core/model.h"

#include "daemon/core/name.h"
#include "daemon/core/weight.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

struct layer {
    char *name; /* MODEL/LAYER */
    struct weight *weight;
    char *new_name; /* a copy for the weight, made ahead so that publishing needs no memory */
};

struct model {
    char *name;
    bool shared;
    bool is_draft;          /* created, and not yet published */
    struct table by_weight; /* its layers, by their weights' ids */
    void *by_name;          /* a tsearch() tree of the same */
    struct quota_charges charges;
};

/* ---- Handles ---- */

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct layer *)a)->name, ((const struct layer *)b)->name);
}

static const struct layer *layer_named(const struct model *model, const char *name) {
    struct layer **node =
        (struct layer **)tfind(&(struct layer){(char *)name}, &model->by_name, by_name);
    return node ? *node : NULL;
}

static void layer_free(void *pointer) {
    struct layer *layer = pointer;
    weight_unref(layer->weight);
    free(layer->name);
    free(layer->new_name);
    free(layer);
}

/* The model must have neither this name nor this weight. */
static bool insert_layer(struct model *model, const char *name, struct weight *weight,
                         struct error *error) {
    struct layer *layer = malloc(sizeof *layer);
    if (!layer)
        return fail_no_memory(error);
    *layer = (struct layer){strdup(name), weight, model->is_draft ? strdup(name) : NULL};
    weight->references++;
    if (!(layer->name && (layer->new_name || !model->is_draft) &&
          tsearch(layer, &model->by_name, by_name))) {
        layer_free(layer);
        return fail_no_memory(error);
    }
    if (charges_add(&model->charges, QUOTA_WEIGHT_HANDLES, 1, error) &&
        table_insert(&model->by_weight, weight->id, layer, error))
        return true;
    tdelete(layer, &model->by_name, by_name);
    layer_free(layer);
    return false;
}

static void model_free(struct model *model) {
    tdestroy(model->by_name, layer_free);
    table_free(&model->by_weight);
    charges_refund(&model->charges);
    free(model->name);
    free(model);
}

/* Makes a model, has `fill` check or fill it, and answers with a handle on it. */
static bool answer_with_model(struct request request, ProtobufCBinaryData name, struct model start,
                              bool (*fill)(const struct session *, struct model *, struct error *),
                              struct error *error) {
    struct session *session = request.session;
    struct model *model = malloc(sizeof *model);
    if (!model)
        return fail_no_memory(error);
    *model = start;
    model->charges.account = session->account;
    uint64_t id = core_new_id(session->core);
    if (!name_copy(name, &model->name, error) ||
        !charges_add(&model->charges, QUOTA_WEIGHT_HANDLES, 1, error) ||
        !fill(session, model, error) || !table_insert(&session->models, id, model, error)) {
        model_free(model);
        return false;
    }
    request_created(request, id);
    return true;
}

static bool find_model(const struct session *session, uint64_t id, struct model **model,
                       struct error *error) {
    *model = table_find(&session->models, id);
    return *model || fail(error, BSK_NOT_FOUND, "this connection has no model handle %" PRIu64, id);
}

bool model_close(struct request request, uint64_t id, struct error *error) {
    struct model *model;
    if (!find_model(request.session, id, &model, error))
        return false;
    model_free(table_remove(&request.session->models, id));
    request_succeed(request);
    return true;
}

void model_close_all(struct session *session) {
    for (struct model *model; (model = table_pop(&session->models));)
        model_free(model);
    table_free(&session->models);
}

/* ---- Names ---- */

/* The weight at this place in the core's table, if it is named `name` or `name/...` here. */
static struct weight *weight_under(const struct session *session, size_t index, const char *name) {
    struct weight *weight = session->core->weights.entries[index].value;
    size_t bytes = strlen(name);
    return weight->device == session->device && weight->name &&
                   !strncmp(weight->name, name, bytes) &&
                   (weight->name[bytes] == '/' || !weight->name[bytes])
               ? weight
               : NULL;
}

/* Likewise, but not one that was named on its own, or is in another model such as `name/draft`. */
static struct weight *weight_of_model(const struct session *session, size_t index,
                                      const char *name) {
    struct weight *weight = weight_under(session, index, name);
    return weight && (weight->model_name_bytes == strlen(name) || !strcmp(weight->name, name))
               ? weight
               : NULL;
}

static bool fail_as_unknown(const struct session *session, const char *name, struct error *error) {
    return fail(error, BSK_NOT_FOUND, "no weight is named \"%s\" or \"%s/...\" on %s", name, name,
                session->device->hardware->uuid);
}

/* ---- Publishing ---- */

static bool check_may_replace(const struct session *session, struct model *model,
                              struct error *error) {
    for (size_t i = 0; i < session->core->weights.count; i++) {
        const struct weight *old = weight_of_model(session, i, model->name);
        if (old && !weight_may_name(session, old->name, error))
            return false;
    }
    return true;
}

bool model_create(struct request request, const Wire__CreateModel *message, struct error *error) {
    return answer_with_model(request, message->name,
                             (struct model){.shared = message->shared, .is_draft = true},
                             check_may_replace, error);
}

static bool find_draft(const struct session *session, uint64_t id, struct model **model,
                       struct error *error) {
    return find_model(session, id, model, error) &&
           ((*model)->is_draft ||
            fail(error, BSK_INVALID,
                 "model \"%s\" is published already; create another to replace it",
                 (*model)->name));
}

static bool check_layer(const struct session *session, const char *name,
                        const struct weight *weight, struct error *error) {
    return weight_may_name(session, name, error) &&
           (weight_named(session->device, name) == weight ||
            weight_check_nameable(weight, session->account, error) ||
            fail_within(error, "\"%s\"", name));
}

static bool check_is_new(const struct model *model, const char *name, const struct weight *weight,
                         struct error *error) {
    const struct layer *twin = table_find(&model->by_weight, weight->id);
    if (twin)
        return fail(error, BSK_INVALID, "the model has this weight already, as \"%s\"", twin->name);
    return !layer_named(model, name) ||
           fail(error, BSK_INVALID, "the model has a weight \"%s\" already", name);
}

bool model_add(struct request request, const Wire__AddToModel *message, struct error *error) {
    const struct session *session = request.session;
    struct model *model;
    struct handle *handle;
    char *name;
    if (message->content_case != WIRE__ADD_TO_MODEL__CONTENT_WEIGHT)
        return fail(error, BSK_PROTOCOL, "the layer has no content");
    if (!find_draft(session, message->model, &model, error) ||
        !weight_find(session, message->weight, &handle, error) ||
        !name_join(model->name, message->layer, &name, error))
        return false;
    bool ok = check_is_new(model, name, handle->weight, error) &&
              check_layer(session, name, handle->weight, error) &&
              insert_layer(model, name, handle->weight, error);
    free(name);
    if (ok)
        request_succeed(request);
    return ok;
}

static struct layer *layer_at(const struct model *model, size_t index) {
    return model->by_weight.entries[index].value;
}

/* Others may have taken names since the layers were added. */
static bool check_may_publish(const struct session *session, struct model *model,
                              struct error *error) {
    if (!model->by_weight.count)
        return fail(error, BSK_INVALID, "model \"%s\" has no weights", model->name);
    for (size_t i = 0; i < model->by_weight.count; i++)
        if (!check_layer(session, layer_at(model, i)->name, layer_at(model, i)->weight, error))
            return false;
    return check_may_replace(session, model, error);
}

static bool name_layer(struct layer *layer, struct error *error) {
    if (!weight_give_name(layer->weight, layer->new_name, error))
        return false;
    layer->new_name = NULL;
    return true;
}

/* Only a name that nothing has yet needs memory. So those go first, while they can be undone. */
static bool take_free_names(const struct session *session, const struct model *model,
                            struct error *error) {
    size_t done = 0;
    while (done < model->by_weight.count &&
           (weight_named(session->device, layer_at(model, done)->name) ||
            name_layer(layer_at(model, done), error)))
        done++;
    if (done == model->by_weight.count)
        return true;
    while (done--)
        if (!layer_at(model, done)->new_name)
            weight_remove_name(layer_at(model, done)->weight);
    return false;
}

static void replace_old_model(const struct session *session, const struct model *model) {
    struct error none;
    for (size_t i = 0; i < model->by_weight.count; i++) {
        struct layer *layer = layer_at(model, i);
        if (!layer->weight->name)
            name_layer(layer, &none);
        layer->weight->shared = model->shared;
        if (strcmp(layer->name, model->name) != 0)
            layer->weight->model_name_bytes = strlen(model->name);
    }
    for (size_t i = session->core->weights.count; i--;) { /* a removal may shorten the table */
        struct weight *old = weight_of_model(session, i, model->name);
        if (old && !table_find(&model->by_weight, old->id))
            weight_remove_name(old);
    }
}

bool model_publish(struct request request, uint64_t id, struct error *error) {
    const struct session *session = request.session;
    struct model *model;
    if (!find_draft(session, id, &model, error) || !check_may_publish(session, model, error))
        return false;
    model->is_draft = false; /* what follows uses up its names, even if it fails */
    if (!take_free_names(session, model, error))
        return false;
    replace_old_model(session, model);
    request_succeed(request);
    return true;
}

/* ---- Opening and unloading ---- */

/* Each of these two passes over other users' weights, and blames one only if it finds no other. */

static bool take_snapshot(const struct session *session, struct model *model, struct error *error) {
    fail_as_unknown(session, model->name, error);
    for (size_t i = 0; i < session->core->weights.count; i++) {
        struct weight *weight = weight_under(session, i, model->name);
        if (weight && weight_check_visible(weight, session->account, error) &&
            !insert_layer(model, weight->name, weight, error))
            return false;
    }
    return model->by_weight.count > 0;
}

static bool remove_names(const struct session *session, const char *name, struct error *error) {
    bool removed = fail_as_unknown(session, name, error);
    for (size_t i = session->core->weights.count; i--;) {
        struct weight *weight = weight_under(session, i, name);
        if (weight && weight_may_name(session, weight->name, error)) {
            weight_remove_name(weight);
            removed = true;
        }
    }
    return removed;
}

bool model_open(struct request request, ProtobufCBinaryData name, struct error *error) {
    return answer_with_model(request, name, (struct model){0}, take_snapshot, error);
}

bool model_open_layer(struct request request, const Wire__Layer *message, struct error *error) {
    struct model *model;
    char *name;
    if (!find_model(request.session, message->model, &model, error) ||
        !name_join(model->name, message->layer, &name, error))
        return false;
    const struct layer *layer = layer_named(model, name);
    bool ok = layer ? weight_answer_with_handle(request, layer->weight, error)
                    : fail(error, BSK_NOT_FOUND, "no weight is named \"%s\" on %s", name,
                           request.session->device->hardware->uuid);
    free(name);
    return ok;
}

bool model_unload(struct request request, ProtobufCBinaryData name, struct error *error) {
    char *text;
    if (!name_copy(name, &text, error))
        return false;
    bool removed = remove_names(request.session, text, error);
    free(text);
    if (removed)
        request_succeed(request);
    return removed;
}
