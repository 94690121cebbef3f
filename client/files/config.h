/* What the JSON files beside a checkpoint say about its weights. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Each is NULL if there is no such file. */
struct config {
    json_t *model;    /* config.json */
    json_t *modelopt; /* hf_quant_config.json */
    json_t *gptq;     /* quantize_config.json, which counts only if config.json has no settings */
};

/* Even on failure, config_free() frees the result. */
bool config_read(const char *folder, struct config *config, struct error *error);
void config_free(struct config *config);

/*
 * Fails for a quantisation setting that bsk does not know, or a value of one that it does not
 * support. With `floats_only`, it checks only those that bear on a layer of plain floats.
 */
bool config_check(const struct config *config, bool floats_only, struct error *error);

/* The object that holds the quantisation settings, or NULL. It is never ModelOpt's own file. */
const json_t *config_quantisation(const struct config *config);

/* Their quant_method, or "". */
const char *config_method(const struct config *config);

/* The text of one of an object's settings, or `otherwise`. The object may be NULL. */
const char *setting_text(const json_t *object, const char *key, const char *otherwise);

/* False if tie_word_embeddings is, or there is no config.json. transformers' default is true. */
bool config_may_tie_head(const struct config *config);

/* The model_type of the model that has this layer, or NULL if none is given. */
const char *config_model_type(const struct config *config, const char *layer);
