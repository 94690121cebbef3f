#include "daemon/core/model_draft.h"

#include "daemon/core/handle.h"
#include "daemon/core/model_file.h"
#include "daemon/core/model_handle.h"
#include "daemon/core/name.h"
#include "daemon/core/weight_name.h"

#include <stdlib.h>

/*
 * The weight at this place in the core's table, if a new model `name` replaces it. That is not so
 * of one that was named `name/...` on its own, or is in another model such as `name/small`.
 */
static struct weight *weight_replaced(const struct device *device, size_t index, const char *name) {
    struct weight *weight = weight_under(device, index, name);
    return weight && !weight_is_of_other_model(weight, name) &&
                   (weight->model_name_bytes == strlen(name) || !strcmp(weight->name, name))
               ? weight
               : NULL;
}

static bool check_may_replace(const struct session *session, const char *name,
                              struct error *error) {
    for (size_t i = 0; i < session->core->weights.count; i++) {
        const struct weight *old = weight_replaced(session->device, i, name);
        if (old && !weight_may_name(session, old->name, error))
            return false;
    }
    return true;
}

/* ---- Creating ---- */

static bool check_is_only_draft(const struct session *session, const char *name,
                                struct error *error) {
    for (const struct model *other = NULL;
         (other = model_next_named(session->device, name, other));)
        if (other->state == MODEL_DRAFT && other->is_exclusive &&
            other->charges.account == session->account)
            return fail(error, BSK_IN_USE,
                        "process %d is loading model \"%s\"; try again once it has finished",
                        CONTAINER_OF(other->handles.next, struct model_handle, link)->session->pid,
                        name);
    return true;
}

static bool start(struct request request, const char *name, const Wire__CreateModel *message,
                  struct error *error) {
    const struct session *session = request.session;
    struct model *draft;
    if (!check_may_replace(session, name, error) ||
        (message->exclusive && !check_is_only_draft(session, name, error)) ||
        !model_new(model_of(session, name, MODEL_DRAFT), &draft, error))
        return false;
    draft->shared = message->shared || message->trusts_users;
    draft->trusts_users = message->trusts_users;
    draft->is_exclusive = message->exclusive;
    struct allocation_pool pool = {session->device, session->account, draft->trusts_users,
                                   .is_models = true};
    bool ok = allocation_pool_create(pool, &draft->pool, error) &&
              model_answer_with_handle(request, draft, error);
    model_unref(draft);
    return ok;
}

bool draft_create(struct request request, const Wire__CreateModel *message, struct error *error) {
    char *name;
    if (!name_copy(message->name, &name, error))
        return false;
    bool ok = start(request, name, message, error);
    free(name);
    return ok;
}

/* ---- Filling ---- */

static bool find_draft(const struct session *session, uint64_t id, struct model **model,
                       struct error *error) {
    return model_find(session, id, model, error) &&
           ((*model)->state == MODEL_DRAFT ||
            fail(error, BSK_INVALID,
                 "model \"%s\" is published already; create another to replace it",
                 (*model)->name));
}

static struct precedent precedent_of(const struct model *draft, const char *name) {
    const struct weight *weight = weight_named(draft->device, name);
    const struct model *current = weight ? weight->model : NULL;
    return current && !strcmp(current->name, draft->name) &&
                   current->charges.account == draft->charges.account &&
                   current->trusts_users == draft->trusts_users
               ? placement_as_precedent(weight->placement, weight->packed.bytes)
               : (struct precedent){0};
}

bool draft_find_place(const struct session *session, const Wire__CreateWeight *message,
                      struct allocation_pool **pool, struct precedent *precedent,
                      struct error *error) {
    struct model *draft;
    char *name = NULL;
    if (!find_draft(session, message->model, &draft, error))
        return false;
    if (message->trusts_users && !draft->trusts_users)
        return fail(error, BSK_INVALID, "the weight trusts other users, but its model does not");
    if (message->has_layer && !name_join(draft->name, message->layer, &name, error))
        return false;
    *pool = draft->pool;
    *precedent = name ? precedent_of(draft, name) : (struct precedent){0};
    free(name);
    return true;
}

/* A model would lose its files with the name. Only a request for just that name may do that. */
static bool check_is_not_taken(const struct model *draft, const char *name, struct error *error) {
    const struct weight *holder = weight_named(draft->device, name);
    return !holder || !weight_is_of_other_model(holder, draft->name) || !holder->model->files ||
           !strcmp(name, draft->name) ||
           fail(error, BSK_INVALID,
                "\"%s\" is a layer of model \"%s\"; unload that, or choose another name", name,
                holder->model->name);
}

static bool check_layer(const struct session *session, const struct model *draft, const char *name,
                        const struct weight *weight, struct error *error) {
    return weight_may_name(session, name, error) && check_is_not_taken(draft, name, error) &&
           (weight_named(session->device, name) == weight ||
            weight_check_nameable(weight, session->account, error) ||
            fail_within(error, "\"%s\"", name));
}

static bool check_is_new(const struct model *model, const char *name, const struct weight *weight,
                         struct error *error) {
    const struct layer *twin = table_find(&model->by_weight, weight->id);
    if (twin)
        return fail(error, BSK_INVALID, "the model has this weight already, as \"%s\"", twin->name);
    return !model_layer_named(model, name) ||
           fail(error, BSK_INVALID, "the model has a weight \"%s\" already", name);
}

static bool check_trust(const struct model *model, const char *name, const struct weight *weight,
                        struct error *error) {
    return model->trusts_users == weight_trusts_users(weight) ||
           fail(error, BSK_INVALID,
                "of the model and its weight \"%s\", only the %s trusts other users; "
                "a weight takes that from the model that it is created for",
                name, model->trusts_users ? "model" : "weight");
}

/* Lists go by id, so a model's layers follow the order of adding, whichever was packed first. */
static bool renumber(struct core *core, struct weight *weight, struct error *error) {
    if (weight->references > 1) /* more than its handle knows the id */
        return true;
    uint64_t id = core_new_id(core);
    if (!table_insert(&core->weights, id, weight, error))
        return false;
    table_remove(&core->weights, weight->id);
    weight->id = id;
    return true;
}

bool draft_add_weight(struct request request, const Wire__AddToModel *message,
                      struct error *error) {
    const struct session *session = request.session;
    struct model *draft;
    struct handle *handle;
    char *name;
    if (!find_draft(session, message->model, &draft, error) ||
        !handle_find(session, message->weight, &handle, error) ||
        !name_join(draft->name, message->layer, &name, error))
        return false;
    bool ok = check_is_new(draft, name, handle->weight, error) &&
              check_layer(session, draft, name, handle->weight, error) &&
              check_trust(draft, name, handle->weight, error) &&
              renumber(session->core, handle->weight, error) &&
              model_insert_layer(draft, name, handle->weight, error);
    free(name);
    if (ok)
        request_conclude(request, (struct outcome){.subject = handle->weight->id});
    return ok;
}

bool draft_add_file(struct request request, const Wire__ModelFile *message, struct frame_fds *fds,
                    struct error *error) {
    struct model *draft;
    char *name;
    if (fds->count != 1)
        return fail(error, BSK_PROTOCOL, "a file needs 1 descriptor, not %zu", fds->count);
    if (!find_draft(request.session, message->model, &draft, error) ||
        !name_copy(message->name, &name, error))
        return false;
    bool ok = model_files_add(&draft->files, draft->charges.account,
                              core_new_id(request.session->core), name, fds->fd[0], error);
    free(name);
    if (ok) {
        fds->fd[0] = -1;
        request_succeed(request);
    }
    return ok;
}

bool draft_set_source(struct request request, const Wire__SetSource *message, struct error *error) {
    struct model *draft;
    if (!find_draft(request.session, message->model, &draft, error))
        return false;
    draft->source = message->source;
    request_succeed(request);
    return true;
}

/* ---- Publishing ---- */

/* Others may have taken names since the layers were added. */
static bool check_may_publish(const struct session *session, const struct model *draft,
                              struct error *error) {
    if (!draft->by_weight.count)
        return fail(error, BSK_INVALID, "model \"%s\" has no weights", draft->name);
    for (size_t i = 0; i < draft->by_weight.count; i++) {
        const struct layer *layer = model_layer_at(draft, i);
        if (!check_layer(session, draft, layer->name, layer->weight, error))
            return false;
    }
    return check_may_replace(session, draft->name, error);
}

static bool name_layer(struct layer *layer, struct error *error) {
    if (!weight_give_name(layer->weight, layer->new_name, error))
        return false;
    layer->new_name = NULL;
    return true;
}

/* Only a name that nothing has yet needs memory. So those go first, while they can be undone. */
static bool take_free_names(const struct model *model, struct error *error) {
    size_t done = 0;
    while (done < model->by_weight.count &&
           (weight_named(model->device, model_layer_at(model, done)->name) ||
            name_layer(model_layer_at(model, done), error)))
        done++;
    if (done == model->by_weight.count)
        return true;
    while (done--)
        if (!model_layer_at(model, done)->new_name)
            weight_remove_name(model_layer_at(model, done)->weight);
    return false;
}

/* Every model of the name remembers it, so no number is used twice while one of them is left. */
static uint64_t take_version(const struct device *device, const char *name) {
    uint64_t latest = 0;
    for (const struct model *model = NULL; (model = model_next_named(device, name, model));)
        latest = model->latest > latest ? model->latest : latest;
    for (struct model *model = NULL; (model = model_next_named(device, name, model));)
        model->latest = latest + 1;
    return latest + 1;
}

static void replace_old_model(const struct model *model) {
    struct error none;
    for (size_t i = 0; i < model->by_weight.count; i++) {
        struct layer *layer = model_layer_at(model, i);
        if (layer->weight->name)
            model_retire(layer->weight->model);
        else
            name_layer(layer, &none);
        weight_share(layer->weight, model->shared);
        if (strcmp(layer->name, model->name) != 0)
            layer->weight->model_name_bytes = strlen(model->name);
    }
    /* A removal may shorten the table. */
    for (size_t i = model->device->core->weights.count; i--;) {
        struct weight *old = weight_replaced(model->device, i, model->name);
        if (old && !table_find(&model->by_weight, old->id))
            weight_remove_name(old);
    }
}

bool draft_publish(struct request request, uint64_t id, struct error *error) {
    const struct session *session = request.session;
    struct model *model;
    if (!find_draft(session, id, &model, error) || !check_may_publish(session, model, error))
        return false;
    model->state = MODEL_LOOSE; /* what follows uses up its names, even if it fails */
    allocation_pool_unref(model->pool);
    model->pool = NULL;
    if (!take_free_names(model, error))
        return false;
    model->version = take_version(session->device, model->name);
    replace_old_model(model);
    model_make_current(model);
    request_conclude_once_kept(request, (struct outcome){0});
    return true;
}
