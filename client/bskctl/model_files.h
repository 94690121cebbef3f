/* The files that `bskctl load` stores with a model's weights (docs/files.md). */
#pragma once

#include "client/bskctl/options.h"
#include "client/files/checkpoint.h"

struct model_files {
    bsk_client *client;
    bsk_model model;
    json_t *stored; /* an array with the name and the bytes of each so far */
};

/* Those that --file names. */
bool model_files_add_given(struct model_files *files, const struct options *options,
                           struct error *error);

/* The configuration that a checkpoint's folder has. */
bool model_files_add_config(struct model_files *files, const char *folder, struct error *error);

/* tensors.safetensors, unless the array `tensors` is empty. */
bool model_files_add_tensors(struct model_files *files, const struct checkpoint *checkpoint,
                             const json_t *tensors, struct error *error);

/* weights.json. The arguments are those of weight_map_write(). */
bool model_files_add_weight_map(struct model_files *files, const struct checkpoint *checkpoint,
                                json_t *weights, const json_t *stacks, json_t *copies,
                                struct error *error);
