/*
 * Chooses the layers to load, and accounts for every other tensor. Each is part of a chosen layer,
 * or is known to be harmless, or is a reason to refuse the checkpoint.
 */
#pragma once

#include "client/files/layer.h"

/* Even after a failure, inventory_free() frees it. */
struct inventory {
    json_t *layers; /* an object whose keys are their names */
    json_t
        *left_out; /* for each kind of harmless tensor that has no use, an array of their names */

    /* These are NULL unless it is of a whole model. */
    json_t *tables; /* the embedding tables, which are not among the layers, in the same way */
    json_t *others; /* an array of the names of the other tensors that the model needs */
};

/* Chooses all of a model's linear layers and embedding tables. */
bool inventory_of_model(const struct checkpoint *checkpoint, struct inventory *inventory,
                        struct error *error);

/* Chooses the only matrix. */
bool inventory_of_matrix(const struct checkpoint *checkpoint, struct inventory *inventory,
                         struct error *error);

/* Chooses the layer that has this name, or a tensor of this name, and accounts only for its own. */
bool inventory_of_key(const struct checkpoint *checkpoint, const char *key,
                      struct inventory *inventory, struct error *error);

void inventory_free(struct inventory *inventory);
