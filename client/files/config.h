/* What the JSON files beside a checkpoint say about its weights. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Each is NULL if there is no such file. */
struct config {
    json_t *model;    /* config.json */
    json_t *modelopt; /* hf_quant_config.json */
};

/* Even on failure, config_free() frees the result. */
bool config_read(const char *folder, struct config *config, struct error *error);
void config_free(struct config *config);

/*
 * Fails for a quantisation setting that bsk does not know, or a value of one that it does not
 * support. With `floats_only`, it checks only those that bear on a layer of plain floats.
 */
bool config_check(const struct config *config, bool floats_only, struct error *error);

/* The model_type of the model that has this layer, or NULL if none is given. */
const char *config_model_type(const struct config *config, const char *layer);
