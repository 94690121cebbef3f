#include "kernels/ops/mla_decode/check.h"

#include "kernels/ops/mla_decode/schedule.h"

#include <bsk/jobs.h>

/* A job with no more than these is batch-invariant, and can merge. */
enum { FEW_TOKENS = 16, FEW_ROWS = 1024 };

static bool check_shapes(const struct decode_operands *o, struct error *error) {
    const bsk_tensor *q = &o->q.latent.tensor;
    int64_t batch = q->shape[0];
    int64_t tokens = q->shape[1];
    int64_t heads = q->shape[2];
    if (batch > MLA_MAX_BATCH || tokens < 1 || tokens > MLA_MAX_TOKENS || heads < 1 ||
        heads > MLA_MAX_HEADS)
        return fail(error, BSK_LIMIT,
                    "q is %s; the limits are %d sequences, 1 to %d tokens and 1 to %d heads",
                    tensor_shape(q).text, MLA_MAX_BATCH, MLA_MAX_TOKENS, MLA_MAX_HEADS);
    return operand_expect_shape(&o->out, DTYPE(q->dtype), 4,
                                (int64_t[]){batch, tokens, heads, MLA_LATENT},
                                "batch, tokens, heads, latent channels", error) &&
           (!o->lse.tensor.rank ||
            operand_expect_shape(&o->lse, DTYPE(BSK_F32), 3, (int64_t[]){batch, heads, tokens},
                                 "batch, heads, tokens", error));
}

bool mla_decode_read(const struct decode_operands *operands, struct mla_decode *decode,
                     struct error *error) {
    if (!check_shapes(operands, error))
        return false;
    if (!(operands->scale >= 1e-30F && operands->scale <= 1e30F))
        return fail(error, BSK_INVALID,
                    "scale is %g; give the model's softmax scale, from 1e-30 to 1e30",
                    operands->scale);
    const bsk_tensor *q = &operands->q.latent.tensor;
    struct operand lse = {.tensor = bsk_transpose(operands->lse.tensor, 1, 2)};
    *decode =
        (struct mla_decode){.dtype = q->dtype,
                            .sequences = (int32_t)q->shape[0],
                            .tokens = (int32_t)q->shape[1],
                            .heads = (int32_t)q->shape[2],
                            .lists = 1,
                            .lse = operand_lines(&lse, 0, lse.tensor.rank),
                            .scale = operands->scale,
                            .causal = (operands->flags & BSK_MLA_CAUSAL) != 0,
                            .is_batch_invariant = (operands->flags & BSK_MLA_BATCH_INVARIANT) != 0};
    return read_channels(&operands->q, 0, &decode->q, &decode->q_rope, error) &&
           read_vectors(&operands->out, 0, &decode->out, error) &&
           read_cache(&operands->cache, decode->dtype, &decode->cache, error);
}

/* The most that one launch has time and scratch memory for, if all are as long as they may be. */
static int64_t sequences_a_launch(const struct mla_decode *decode, struct card card) {
    int64_t tiles = mla_tiles(decode->table.longest) * ceil_div(mla_rows(decode), MLA_WIDE_ROWS);
    int64_t in_time = MLA_MOST_TILES_PER_WORKER * max64(card.multiprocessors, 2) / tiles;
    return min64(in_time,
                 decode->is_batch_invariant ? mla_chunked_sequences(decode) : MLA_MAX_BATCH);
}

/* Merged jobs have one kernel. A job counts as more tokens if it takes more of a launch's room. */
static struct merge_key merge_key_of(const struct mla_decode *decode, int64_t room,
                                     bool is_awaited) {
    int64_t tokens = max64((int64_t)decode->sequences * decode->tokens,
                           ceil_div((int64_t)GEMM_FEW_TOKENS * decode->sequences, room));
    return (struct merge_key){(int32_t)tokens, decode->dtype,
                              .shape = (uint64_t)mla_rows(decode) << 8 |
                                       (uint64_t)decode->cache.format << 1 | is_awaited};
}

void mla_decode_divide(struct mla_decode decode, struct card card, struct job *job) {
    int64_t rows = (int64_t)decode.sequences * mla_rows(&decode);
    bool is_small = decode.sequences * decode.tokens <= FEW_TOKENS && rows <= FEW_ROWS;
    decode.is_batch_invariant |= is_small;
    decode.by_lists = divisor_of(decode.lists);
    int64_t room = max64(sequences_a_launch(&decode, card), decode.lists);
    job->stops_early = job->is_awaited && !decode.is_batch_invariant;
    decode.part_entries = job->stops_early ? 1 : (int32_t)room / decode.lists;
    job->parts = ceil_div(decode.sequences / decode.lists, decode.part_entries);
    if (is_small && job->parts == 1)
        job->merge = merge_key_of(&decode, room, job->is_awaited);
    job->cost = (struct cost){
        2.0 * (MLA_CHANNELS + MLA_LATENT) * (double)rows * decode.table.longest,
        (double)mla_latent_bytes(decode.cache.format) * decode.sequences * decode.table.longest, 1};
    job->may_fault = true;
    JOB_SET_PARAMETERS(job, decode);
}
