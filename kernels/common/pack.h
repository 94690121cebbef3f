/* Each structure's packer. `packed` arrives with its shape and type set, and zeros elsewhere. */
#pragma once

#include "kernels/kernels.h"

bool bsr_pack(const struct weight_source *source, struct weight_sink *sink,
              struct packed_weight *packed, struct error *error);
bool dense_pack(const struct weight_source *source, struct weight_sink *sink,
                struct packed_weight *packed, struct error *error);
