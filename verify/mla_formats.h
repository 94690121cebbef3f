/* The formats of the MLA cache, from their descriptions in docs/operations.md. */
#pragma once

#include <stdint.h>

enum { LATENT = 512, ROPE = 64, CHANNELS = LATENT + ROPE };

enum cache_kind { CACHE_JOINED, CACHE_APART, CACHE_FP8, CACHE_NVFP4 };

int64_t cache_token_bytes(enum cache_kind cache);

/* A quantised token's values, and the bytes that 576 values should become. */
void token_decode(enum cache_kind cache, const uint8_t *token, double *values);
void token_encode(enum cache_kind cache, const double *values, uint8_t *token);
