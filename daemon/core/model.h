/*
 * Models: sets of weights, named MODEL/LAYER, and of files. One struct is one version, and never
 * changes once it is published. Only the event loop changes names, so each request is atomic.
 *
 * A version is current only while each of its weights has its name. If one loses that, even on its
 * own, the version is old: those who hold it keep it whole, and the other names are loose weights.
 */
#pragma once

#include "daemon/core/weight.h"

enum model_state {
    MODEL_DRAFT,
    MODEL_CURRENT,
    MODEL_OLD,
    MODEL_LOOSE /* whatever had names under its own when it was opened */
};

struct layer {
    char *name; /* MODEL/LAYER */
    struct weight *weight;
    char *new_name; /* a copy for the weight, made ahead so that publishing needs no memory */
};

struct model {
    uint64_t id;
    char *name;
    enum model_state state;
    uint64_t version; /* 0 unless it is current or old */
    uint64_t latest;  /* the last version to have been published under its name */
    bool shared, trusts_users, is_exclusive;
    uint64_t source; /* as in the protocol's SetSource, or 0 */
    struct device *device;
    struct quota_charges charges; /* its account is the owner */
    struct table by_weight;       /* its layers, by their weights' ids */
    void *by_name;                /* a tsearch() tree of the same */
    struct model_file *files;     /* a list */
    struct allocation_pool *pool; /* of a draft */
    struct list handles;
    int references; /* its handles, the weight handles that came from them, and being current */
};

/* The start of a new model of the session's user. */
static inline struct model model_of(const struct session *session, const char *name,
                                    enum model_state state) {
    return (struct model){core_new_id(session->core), (char *)name, state,
                          .device = session->device, .charges.account = session->account};
}

/* It is empty, has its own copy of the name, and starts with one reference. */
bool model_new(struct model start, struct model **model, struct error *error);

/* `model` may be NULL. */
void model_unref(struct model *model);

/* The model must have neither this name nor this weight. */
bool model_insert_layer(struct model *model, const char *name, struct weight *weight,
                        struct error *error);

/* By its whole name. NULL if there is none. */
const struct layer *model_layer_named(const struct model *model, const char *name);

static inline struct layer *model_layer_at(const struct model *model, size_t index) {
    return model->by_weight.entries[index].value;
}

/* Steps through the device's models of one name, in any state. `after` is NULL for the first. */
struct model *model_next_named(const struct device *device, const char *name,
                               const struct model *after);

/* NULL if there is none. */
struct model *model_current(const struct device *device, const char *name);

/* Each of its weights has its name by now, and no other version is current. */
void model_make_current(struct model *model);

/* It is current no longer. `model` may be NULL. */
void model_retire(struct model *model);

bool model_may_change(const struct model *model, const struct account *account);
bool model_is_visible(const struct model *model, const struct account *account);

/* The weight at this place in the core's table, if it is named `name` or `name/...` here. */
struct weight *weight_under(const struct device *device, size_t index, const char *name);

/* True if it is in a current model that is not named `name`, and is more than this one weight. */
bool weight_is_of_other_model(const struct weight *weight, const char *name);
