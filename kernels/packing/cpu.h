/* Runs a part of a pass on the host. Only one thread at a time may work on a pass. */
#pragma once

#include "kernels/packing/pass.h"

void pack_scan_part(const struct pack_pass *pass, const struct pack_part *part);

/* Writes the part's bytes at `to`. */
void pack_fill_part(const struct pack_pass *pass, const struct pack_part *part, uint8_t *to);
