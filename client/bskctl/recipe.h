/* What `bskctl load` is asked to make of each matrix. */
#pragma once

#include "client/bskctl/options.h"

#include <bsk/bsk.h>

struct recipe {
    bsk_dtype dtype;  /* none: the file's own */
    int64_t block[2]; /* zeros: as the file has it */
    uint32_t flags;
};

bool recipe_read(const struct options *options, struct recipe *recipe, struct error *error);

/* The 16-bit type that floats of this type become, perhaps on their way to being quantised. */
bsk_dtype recipe_half_type(const struct recipe *recipe, bsk_dtype given);

bool recipe_apply(const struct recipe *recipe, bsk_weight_spec *spec, struct error *error);
