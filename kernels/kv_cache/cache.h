/* MLA's paged cache, for host and device: its formats, and where a token lies. */
#pragma once

#include "kernels/common/scalar.h"

/* Vectors that are contiguous, found by up to three indices. Strides count bytes. */
struct lines {
    char *data;
    int64_t stride[3];
};

HOST_DEVICE char *lines_at(const struct lines *lines, int64_t i, int64_t j, int64_t k) {
    return lines->data + i * lines->stride[0] + j * lines->stride[1] + k * lines->stride[2];
}

enum {
    MLA_LATENT = 512,
    MLA_ROPE = 64,
    MLA_CHANNELS = MLA_LATENT + MLA_ROPE,
    MLA_FP8_BYTES = 656,
    MLA_NVFP4_BYTES = 352,
};

enum mla_format { MLA_16BIT, MLA_FP8, MLA_NVFP4 };

/* Every vector in an MLA problem is aligned to 16 bytes. */
struct mla_cache {
    enum mla_format format;
    int32_t pages, page_size;
    struct lines latent, rope; /* by page and place. A quantised token lies whole in `latent` */
};

/* The bytes that one token takes in the cache's `latent`. */
FOLDABLE int mla_latent_bytes(enum mla_format format) {
    return format == MLA_16BIT ? 2 * MLA_LATENT
           : format == MLA_FP8 ? MLA_FP8_BYTES
                               : MLA_NVFP4_BYTES;
}

HOST_DEVICE bool mla_page_exists(const struct mla_cache *cache, int32_t page) {
    return page >= 0 && page < cache->pages;
}

/* A token's place. A page of -1 means that it has none. */
struct mla_slot {
    int32_t page, place;
};
