/* The checks of a cache and of vectors of channels, which MLA's operations share. */
#pragma once

#include "kernels/common/operand.h"
#include "kernels/kv_cache/cache.h"

enum { ANY_LENGTH = -1 };

/* 576 channels: all in `latent`, or with 64 of them in `rope`. */
struct channels {
    struct operand latent, rope;
};

/* `axes` names them for the message. */
bool operand_expect_shape(const struct operand *operand, unsigned dtypes, int rank,
                          const int64_t *shape, const char *axes, struct error *error);

/* Its first `count` axes become indices `first` and on. */
struct lines operand_lines(const struct operand *operand, int first, int count);

/* The same for all but its last axis, which must be contiguous and aligned. */
bool read_vectors(const struct operand *operand, int first, struct lines *lines,
                  struct error *error);

bool read_channels(const struct channels *given, int first, struct lines *latent,
                   struct lines *rope, struct error *error);

/* `dtype` is that of the queries or the new tokens. */
bool read_cache(const struct channels *given, bsk_dtype dtype, struct mla_cache *cache,
                struct error *error);

/* Both operands have their ranks already. */
bool read_table(const struct operand *page_table, const struct operand *lengths, int64_t batch,
                const struct mla_cache *cache, struct mla_table *table, struct error *error);
