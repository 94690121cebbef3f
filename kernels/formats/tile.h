/* Sizes, writes and reads a weight's tile of any kind: strips, 2:4, or a narrow format's own. */
#pragma once

#include "kernels/formats/strips.h"

BEGIN_C_LINKAGE

/* For a type whose tiles are always whole. */
int whole_tile_bytes(struct weight_type type);

int tile_bytes(struct tile tile);
int k_tile_bytes(struct weight_type type, int strip_rows, uint64_t strips);

/* `elements` are the tile's rows, each a whole K tile deep. Those of a 2:4 tile must be 2:4. */
void tile_write(struct tile tile, const element *elements, uint8_t *to);
void tile_read(struct tile tile, const uint8_t *from, element *elements);

END_C_LINKAGE
