/* Reads, converts and packs the weights that `bskctl load` has chosen. */
#pragma once

#include "client/bskctl/conversion.h"
#include "client/bskctl/model_files.h"
#include "client/files/inventory.h"

struct load {
    bsk_client *client;
    const struct options *options;
    struct conversion conversion;
    struct checkpoint checkpoint;
    struct inventory inventory;
    bsk_model model;
    json_t *weights; /* for each of the model's layers, an array of the checkpoint's that make it */
    json_t *stacks;  /* for each of those that is a batch of experts, their count */
    json_t *kept;    /* its keys are the checkpoint's layers that --keep matches */
    struct model_files files;
};

/* Adds one weight to the model. */
bool load_spec(const struct load *load, const char *layer, bsk_weight_spec *spec,
               struct error *error);

/* Adds each of `load->weights`. */
bool load_weights(const struct load *load, struct error *error);
