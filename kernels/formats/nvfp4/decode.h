/* Decodes a tile of NVFP4's codes on the CPU, wherever its scales lie. */
#pragma once

#include "kernels/formats/strips.h"

void nvfp4_decode_with(int (*scale_byte)(int row, int col), const uint8_t *from,
                       struct decoded_tile to);
