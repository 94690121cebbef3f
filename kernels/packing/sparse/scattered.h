/* Writes the K tiles of the scattered forms. Only the host packs these. */
#pragma once

#include "kernels/packing/pass.h"
#include "kernels/packing/writer.h"

/* It notes bad values in the pass. */
bool scattered_write(const struct pack_plan *plan, const struct pack_pass *pass,
                     struct writer *writer, struct error *error);
