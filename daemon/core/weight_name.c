#include "daemon/core/weight_name.h"

#include "daemon/core/model.h"
#include "daemon/core/name.h"

#include <search.h>
#include <stdlib.h>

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
    model_retire(weight->model);
    weight_set_former_name(weight, weight->name);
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
    weight_set_former_name(weight, NULL);
    if (namesake == weight)
        return true;
    weight->model_name_bytes = namesake->model_name_bytes;
    forget_name(namesake);
    return true;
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

bool weight_look_up(const struct session *session, ProtobufCBinaryData bytes,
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

bool weight_unload(struct request request, ProtobufCBinaryData name, struct error *error) {
    struct weight *weight;
    if (!weight_look_up(request.session, name, &weight, error) ||
        !weight_may_name(request.session, weight->name, error))
        return false;
    weight_remove_name(weight);
    request_conclude_once_kept(request, (struct outcome){0});
    return true;
}

void weight_unload_all(struct core *core) {
    for (size_t i = core->weights.count; i--;) {
        struct weight *weight = core->weights.entries[i].value;
        if (weight->name)
            weight_remove_name(weight);
    }
}
