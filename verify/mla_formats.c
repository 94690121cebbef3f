/* The quantised caches, from their descriptions in docs/operations.md. */
#include "verify/mla_problem.h"
#include "verify/number.h"

#include <math.h>

static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

/* E4M3 has no infinities, so it is the lower part of a format with a fifth exponent bit. */
static const struct float_format e5m3 = {5, 3};

static double e4m3_decode(uint8_t code) {
    double magnitude = (code & 0x7F) == 0x7F ? NAN : number_decode(e5m3, code & 0x7FU) * 256;
    return code >> 7 ? -magnitude : magnitude;
}

static uint8_t e4m3_encode(double value) {
    return (uint8_t)((signbit(value) ? 0x80 : 0) |
                     number_encode(e5m3, fmin(fabs(value), 448) / 256));
}

static uint8_t e2m1_encode(double value) {
    uint8_t best = 0;
    for (uint8_t code = 1; code < 8; code++) {
        double gain = fabs(e2m1[best] - fabs(value)) - fabs(e2m1[code] - fabs(value));
        best = gain > 0 || (gain == 0 && code % 2 == 0) ? code : best;
    }
    return (uint8_t)(best | (signbit(value) ? 8 : 0));
}

static int nvfp4_scale_byte(int channel) {
    int block = channel / 16;
    return 320 + 8 * (block % 4) + block / 4;
}

int64_t cache_token_bytes(enum cache_kind cache) {
    return cache == CACHE_FP8 ? 656 : cache == CACHE_NVFP4 ? 352 : 2 * CHANNELS;
}

void token_decode(enum cache_kind cache, const uint8_t *token, double *values) {
    static _Thread_local double e4m3[256];
    if (e4m3[1] == 0)
        for (int code = 0; code < 256; code++)
            e4m3[code] = e4m3_decode((uint8_t)code);
    for (int i = 0; i < LATENT; i++) {
        int nibble = i % 2 ? token[i / 2] / 16 : token[i / 2] % 16;
        values[i] = cache == CACHE_FP8 ? e4m3[token[i]] * ((const float *)(token + 512))[i / 128]
                                       : (nibble < 8 ? 1 : -1) * e2m1[nibble % 8] *
                                             e4m3[token[nvfp4_scale_byte(i)]];
    }
    for (int i = 0; i < ROPE; i++)
        values[LATENT + i] =
            cache == CACHE_FP8 ? number_load(token + 528 + 2 * i, BSK_BF16) : e4m3[token[256 + i]];
}

static float largest_in_group(const double *values, int channel, int group) {
    double largest = 0;
    for (int i = 0; i < group; i++)
        largest = fmax(largest, fabs(values[channel / group * group + i]));
    return (float)largest;
}

/* The divisions are in FP32, as the formats' other writers have them. */
void token_encode(enum cache_kind cache, const double *values, uint8_t *token) {
    memset(token, 0, (size_t)cache_token_bytes(cache));
    for (int i = 0; i < LATENT; i++) {
        if (cache == CACHE_FP8) {
            float scale = fmaxf(largest_in_group(values, i, 128) / 448, 0x1p-126F);
            ((float *)(token + 512))[i / 128] = scale;
            token[i] = e4m3_encode((float)values[i] / scale);
        } else {
            uint8_t scale = e4m3_encode(fmaxf(largest_in_group(values, i, 16) / 6, 0x1p-9F));
            token[nvfp4_scale_byte(i)] = scale;
            token[i / 2] |=
                (uint8_t)(e2m1_encode((float)values[i] / (float)e4m3_decode(scale)) << (i % 2 * 4));
        }
    }
    for (int i = 0; i < ROPE; i++) {
        if (cache == CACHE_FP8)
            number_store(token + 528 + 2 * i, BSK_BF16, values[LATENT + i]);
        else
            token[256 + i] = e4m3_encode(values[LATENT + i]);
    }
}
