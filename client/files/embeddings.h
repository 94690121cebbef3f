/* Finds a model's embedding tables, and those that it stores more than once. */
#pragma once

#include "client/files/checkpoint.h"

/* Adds to the object `tables` a key for each one that is worth making a weight of. */
void embeddings_choose(const struct checkpoint *checkpoint, json_t *tables);

/* True if the tensor is part of one of those. */
bool embeddings_use(const struct checkpoint *checkpoint, const json_t *tables, const char *tensor);

/*
 * Sets, in `copies`, each table that need not be loaded to the name of a layer with the same
 * floats: another table, or one of `heads` if the configuration lets a head be tied.
 */
bool embeddings_find_copies(const struct checkpoint *checkpoint, json_t *tables, json_t *heads,
                            json_t *copies, struct error *error);
