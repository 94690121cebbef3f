/* `bskctl load --mla`: W_UK and W_UV, with which attention works on DeepSeek's latent cache. */
#pragma once

#include "client/bskctl/load_weights.h"

/* Before anything is packed: fails unless the configuration says how to divide each kv_b_proj. */
bool absorbed_check(const struct load *load, struct error *error);

/* Adds both beside each kv_b_proj that is loaded, with its values in 16 bits, and lists them. */
bool absorbed_load(const struct load *load, struct error *error);
