/* What `bskctl load` is asked to make of each matrix. */
#pragma once

#include "client/bskctl/options.h"

#include <bsk/bsk.h>

struct conversion {
    bsk_dtype dtype;  /* none: the file's own */
    int64_t block[2]; /* zeros: as the file has it */
    uint32_t flags;
    int64_t group_size; /* 0: the format's default */
    bool zero_points;
};

bool conversion_read(const struct options *options, struct conversion *conversion,
                     struct error *error);

/* The 16-bit type that floats of this type become, perhaps on their way to being quantised. */
bsk_dtype conversion_half_type(const struct conversion *conversion, bsk_dtype given);

bool conversion_apply(const struct conversion *conversion, bsk_weight_spec *spec,
                      struct error *error);

/* True if it makes every matrix of floats 16-bit and dense. */
bool conversion_is_plain(const struct conversion *conversion);

/* In place of conversion_apply(): floats become 16-bit and dense, and codes stay as they are. */
bool conversion_apply_plain(const struct conversion *conversion, bsk_weight_spec *spec,
                            struct error *error);
