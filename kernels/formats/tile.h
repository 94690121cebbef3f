/* Sizes and decodes a weight's tile of any kind: strips, 2:4, or a narrow format's own. */
#pragma once

#include "kernels/formats/strips.h"

BEGIN_C_LINKAGE

/* For a type whose tiles are always whole. */
int whole_tile_bytes(struct weight_type type);

int tile_bytes(struct tile tile);
int k_tile_bytes(struct weight_type type, int strip_rows, uint64_t strips);

void tile_decode(struct tile tile, const uint8_t *from, struct decoded_tile to);

END_C_LINKAGE
