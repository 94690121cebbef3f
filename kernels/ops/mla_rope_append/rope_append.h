/*
 * RoPE, the latent channels' norm and the append to MLA's cache, for host and device. A part is
 * some tokens, counted over the batch.
 */
#pragma once

#include "kernels/common/matrix.h"
#include "kernels/kv_cache/write.h"
#include "kernels/ops/job.h"

enum { MLA_PAIRS = MLA_ROPE / 2 };

struct mla_rope_append {
    bsk_dtype dtype;
    int32_t tokens, heads;       /* of each sequence. With no q_rope there are no heads */
    struct lines q_rope;         /* by sequence, token and head */
    struct lines latent, rope;   /* by sequence and token */
    struct matrix cos_sin, gain; /* the second may have no data */
    int32_t positions;           /* of `cos_sin` */
    struct mla_cache cache;
    struct mla_table table;
    float epsilon;
    bool interleaved;
};

/* A new token. Its position is negative for padding, and after a fault. */
struct mla_new_token {
    int32_t sequence, token, position;
};

HOST_DEVICE struct mla_new_token mla_find_token(const struct mla_rope_append *append, int32_t index,
                                                struct kernel_status *status) {
    int32_t sequence = index / append->tokens;
    int32_t token = index % append->tokens;
    int32_t length = checked_length(read_once(lines_at(&append->table.lengths, sequence, 0, 0)),
                                    sequence, append->table.longest, status);
    struct mla_new_token found = {
        sequence, token,
        checked_position(length - append->tokens + token, sequence, append->positions, status)};
    return found;
}

HOST_DEVICE struct mla_slot mla_find_slot(const struct mla_rope_append *append,
                                          struct mla_new_token token,
                                          struct kernel_status *status) {
    const struct mla_cache *cache = &append->cache;
    return mla_slot_of_entry(cache,
                             mla_table_entry(&append->table, cache, token.sequence, token.position),
                             token.sequence, status);
}

HOST_DEVICE uint16_t *mla_channels_of(const struct lines *lines, struct mla_new_token token,
                                      int32_t head) {
    return (uint16_t *)lines_at(lines, token.sequence, token.token, head);
}

/* A kernel may read before the one before it has ended, so it must not fill its L1. */
HOST_DEVICE float mla_read_float(const void *from, bsk_dtype dtype) {
#ifdef __CUDA_ARCH__
    return dtype == BSK_F32 ? __ldcg((const float *)from)
                            : half_to_float(__ldcg((const uint16_t *)from), dtype);
#else
    return scalar_load((const char *)from, dtype);
#endif
}

/* `to` may be `from`. */
HOST_DEVICE void mla_turn_pair(const struct mla_rope_append *append, int32_t position, int pair,
                               const uint16_t *from, uint16_t *to) {
    const struct matrix *table = &append->cos_sin;
    float cosine = mla_read_float(matrix_at(table, 0, position, pair), table->dtype);
    float sine = mla_read_float(matrix_at(table, 0, position, MLA_PAIRS + pair), table->dtype);
    int first = append->interleaved ? 2 * pair : pair;
    int second = first + (append->interleaved ? 1 : MLA_PAIRS);
    float x = mla_read_float(&from[first], append->dtype);
    float y = mla_read_float(&from[second], append->dtype);
    to[first] = float_to_half(x * cosine - y * sine, append->dtype);
    to[second] = float_to_half(y * cosine + x * sine, append->dtype);
}

/* `squares` is the sum over the latent channels. */
HOST_DEVICE float mla_norm_factor(const struct mla_rope_append *append, float squares) {
    return 1 / sqrtf(squares / MLA_LATENT + append->epsilon);
}

BEGIN_C_LINKAGE

extern const struct kernel_set mla_rope_append_kernels;
bool mla_rope_append_launch(const struct gpu_context *context, const struct launch *launch,
                            struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
