#include "verify/mla_formats.h"

#include "base/macros.h"
#include "verify/number.h"

#include <math.h>

static int nvfp4_scale_byte(int channel) {
    int block = channel / 16;
    return 320 + 8 * (block % 4) + block / 4;
}

int64_t cache_token_bytes(enum cache_kind cache) {
    return cache == CACHE_FP8 ? 656 : cache == CACHE_NVFP4 ? 352 : 2 * CHANNELS;
}

void token_decode(enum cache_kind cache, const uint8_t *token, double *values) {
    const float *e4m3 = number_table(BSK_E4M3);
    for (int i = 0; i < LATENT; i++) {
        int nibble = i % 2 ? token[i / 2] / 16 : token[i / 2] % 16;
        values[i] = cache == CACHE_FP8
                        ? (double)e4m3[token[i]] * ((const float *)(token + 512))[i / 128]
                        : e2m1_decode((uint8_t)nibble) * e4m3[token[nvfp4_scale_byte(i)]];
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
            float scale =
                (float)exp2(ceil(log2(fmax(largest_in_group(values, i, 128) / 448, 1e-4))));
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
