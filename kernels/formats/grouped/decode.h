/* Decodes a tile of INT4, int8a16 or fp8a16 on the CPU. */
#pragma once

#include "kernels/formats/grouped/layout.h"

int grouped_tile_bytes(struct weight_type type);

/* Codes of 4 or 8 bits, less their zero points. */
void grouped_decode_integers(struct weight_type type, const uint8_t *from, struct decoded_tile to);

void grouped_decode_e4m3(struct weight_type type, const uint8_t *from, struct decoded_tile to);
