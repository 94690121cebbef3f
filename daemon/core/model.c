#include "daemon/core/model.h"

#include "daemon/core/model_file.h"

#include <search.h>
#include <stdlib.h>

/* ---- Layers ---- */

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct layer *)a)->name, ((const struct layer *)b)->name);
}

const struct layer *model_layer_named(const struct model *model, const char *name) {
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

bool model_insert_layer(struct model *model, const char *name, struct weight *weight,
                        struct error *error) {
    bool is_draft = model->state == MODEL_DRAFT;
    struct layer *layer = malloc(sizeof *layer);
    if (!layer)
        return fail_no_memory(error);
    *layer = (struct layer){strdup(name), weight, is_draft ? strdup(name) : NULL};
    weight->references++;
    if (!(layer->name && (layer->new_name || !is_draft) &&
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

/* ---- Lifetimes ---- */

bool model_new(struct model start, struct model **model, struct error *error) {
    struct model *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = start;
    made->name = strdup(start.name);
    made->references = 1;
    list_init(&made->handles);
    if (!(made->name ? table_insert(&made->device->core->models, made->id, made, error)
                     : fail_no_memory(error))) {
        model_unref(made);
        return false;
    }
    *model = made;
    return true;
}

void model_unref(struct model *model) {
    if (!model || --model->references)
        return;
    table_remove(&model->device->core->models, model->id);
    tdestroy(model->by_name, layer_free);
    table_free(&model->by_weight);
    model_files_free(model->device->core, model->files);
    allocation_pool_unref(model->pool);
    charges_refund(&model->charges);
    free(model->name);
    free(model);
}

/* ---- Versions ---- */

struct model *model_next_named(const struct device *device, const char *name,
                               const struct model *after) {
    const struct table *all = &device->core->models;
    for (size_t i = after ? table_after(all, after->id) : 0; i < all->count; i++) {
        struct model *model = all->entries[i].value;
        if (model->device == device && !strcmp(model->name, name))
            return model;
    }
    return NULL;
}

struct model *model_current(const struct device *device, const char *name) {
    struct model *model = model_next_named(device, name, NULL);
    while (model && model->state != MODEL_CURRENT)
        model = model_next_named(device, name, model);
    return model;
}

void model_make_current(struct model *model) {
    model->state = MODEL_CURRENT;
    model->references++;
    for (size_t i = 0; i < model->by_weight.count; i++)
        model_layer_at(model, i)->weight->model = model;
}

void model_retire(struct model *model) {
    if (!model)
        return;
    model->state = MODEL_OLD;
    for (size_t i = 0; i < model->by_weight.count; i++)
        model_layer_at(model, i)->weight->model = NULL;
    model_unref(model);
}

/* ---- Owners and names ---- */

bool model_may_change(const struct model *model, const struct account *account) {
    return account_may_act_for(account, model->charges.account);
}

bool model_is_visible(const struct model *model, const struct account *account) {
    return model->shared || model_may_change(model, account);
}

struct weight *weight_under(const struct device *device, size_t index, const char *name) {
    struct weight *weight = device->core->weights.entries[index].value;
    size_t bytes = strlen(name);
    return weight->device == device && weight->name && !strncmp(weight->name, name, bytes) &&
                   (weight->name[bytes] == '/' || !weight->name[bytes])
               ? weight
               : NULL;
}

bool weight_is_of_other_model(const struct weight *weight, const char *name) {
    const struct model *model = weight->model;
    return model && strcmp(model->name, name) != 0 &&
           (model->by_weight.count > 1 || model->files || strcmp(model->name, weight->name) != 0);
}
