#include "kernels/kv_cache/fp8.h"
#include "kernels/kv_cache/nvfp4.h"
#include "kernels/ops/mla_decode/decode.h"

enum {
    HEADS_AT_ONCE = 16, /* they share the work of reading each token */
    LOGITS_A_LAUNCH = 4096,
};

static void read_halves(const char *from, bsk_dtype dtype, int count, float *to) {
    for (int i = 0; i < count; i++)
        to[i] = half_to_float(((const uint16_t *)from)[i], dtype);
}

static void read_token(const struct mla_decode *decode, struct mla_slot slot, float *to) {
    const struct mla_cache *cache = &decode->cache;
    const char *token = lines_at(&cache->latent, slot.page, slot.place, 0);
    if (cache->format == MLA_FP8) {
        read_fp8_token(token, to);
    } else if (cache->format == MLA_NVFP4) {
        read_nvfp4_token(token, to);
    } else {
        read_halves(token, decode->dtype, MLA_LATENT, to);
        read_halves(lines_at(&cache->rope, slot.page, slot.place, 0), decode->dtype, MLA_ROPE,
                    to + MLA_LATENT);
    }
}

/* An online softmax. Doubles, because a million terms go into it one at a time. */
struct head {
    float q[MLA_CHANNELS];
    double row_max, total, sums[MLA_LATENT];
};

static void attend(struct head *head, const float *token, float scale) {
    double logit = 0;
    for (int i = 0; i < MLA_CHANNELS; i++)
        logit += (double)head->q[i] * token[i];
    logit *= scale;
    double row_max = fmax(head->row_max, logit);
    double rescale = exp(head->row_max - row_max);
    double weight = exp(logit - row_max);
    head->row_max = row_max;
    head->total = head->total * rescale + weight;
    for (int i = 0; i < MLA_LATENT; i++)
        head->sums[i] = head->sums[i] * rescale + weight * token[i];
}

struct query {
    int32_t sequence, length, token, first_head;
};

static void decode_heads(const struct mla_decode *decode, struct query at,
                         struct kernel_status *status) {
    struct head heads[HEADS_AT_ONCE];
    int count = (int)min64(HEADS_AT_ONCE, decode->heads - at.first_head);
    for (int h = 0; h < count; h++) {
        heads[h] = (struct head){.row_max = -INFINITY};
        read_halves(mla_at(decode, &decode->q, at.sequence, at.token, at.first_head + h),
                    decode->dtype, MLA_LATENT, heads[h].q);
        read_halves(mla_at(decode, &decode->q_rope, at.sequence, at.token, at.first_head + h),
                    decode->dtype, MLA_ROPE, heads[h].q + MLA_LATENT);
    }
    for (int32_t t = 0; t < mla_visible(decode, at.length, at.token); t++) {
        float token[MLA_CHANNELS];
        struct mla_slot slot = mla_check_entry(
            decode, at.sequence, mla_fetch_entry(decode, at.sequence, at.length, t), status);
        if (slot.page < 0)
            continue;
        read_token(decode, slot, token);
        for (int h = 0; h < count; h++)
            attend(&heads[h], token, decode->scale);
    }
    for (int h = 0; h < count; h++) {
        const struct head *head = &heads[h];
        uint16_t *out =
            (uint16_t *)mla_at(decode, &decode->out, at.sequence, at.token, at.first_head + h);
        for (int i = 0; i < MLA_LATENT; i++)
            out[i] = float_to_half(head->total == 0 ? 0 : (float)(head->sums[i] / head->total),
                                   decode->dtype);
        if (decode->lse.data)
            *(float *)mla_at(decode, &decode->lse, at.sequence, at.token, at.first_head + h) =
                (float)(head->row_max + log(head->total));
    }
}

/* Returns the sequences that are left once it has worked out about `most_logits`. */
static int32_t decode_some(const struct mla_decode *decode, int64_t most_logits,
                           struct kernel_status *status) {
    int32_t sequence = 0;
    for (int64_t logits = 0; sequence < decode->sequences && logits < most_logits; sequence++) {
        int32_t length = mla_read_length(decode, sequence, status);
        for (int32_t token = 0; token < decode->tokens; token++)
            for (int32_t head = 0; head < decode->heads; head += HEADS_AT_ONCE)
                decode_heads(decode, (struct query){sequence, length, token, head}, status);
        logits += (int64_t)(length + 1) * mla_rows(decode);
    }
    return decode->sequences - sequence;
}

void mla_decode_cpu(const struct launch *launch, struct kernel_status *statuses) {
    for (int i = 0; i < launch->count; i++) {
        const struct mla_decode decode = mla_decode_of(launch->jobs[i], launch->parts);
        bool may_stop = launch->jobs[i]->stops_early && !launch->whole;
        statuses[i].parts_left =
            decode_some(&decode, may_stop ? LOGITS_A_LAUNCH : INT64_MAX, &statuses[i]);
    }
}
