/* Sizes and decodes a weight's tile of any kind: strips, 2:4, scattered, or a narrow format's. */
#pragma once

#include "kernels/formats/strips.h"

BEGIN_C_LINKAGE

/* For a type whose tiles are always whole. */
int whole_tile_bytes(struct weight_type type);

int tile_bytes(struct tile tile);
int k_tile_bytes(struct weight_type type, const struct form *form, uint64_t strips);

/* The elements that a K tile has room for. */
int k_tile_elements(struct weight_type type, const struct form *form, uint64_t strips);

void tile_decode(struct tile tile, const uint8_t *from, struct decoded_tile to);

/* The tile from row `top` of a K tile, in a form that expands. */
void tile_decode_scattered(const struct packed_weight *weight, struct k_tile k_tile, int top,
                           struct decoded_tile to);

END_C_LINKAGE
