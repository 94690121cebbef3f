/* The checks that the dense and the sparse decode share. */
#pragma once

#include "kernels/kv_cache/check.h"
#include "kernels/ops/mla_decode/decode.h"

struct decode_operands {
    struct channels q, cache;
    struct operand out, lse;
    float scale;
    uint32_t flags;
};

/* A job's members of the same names. */
#define DECODE_OPERANDS(job)                                                                       \
    ((struct decode_operands){{OPERAND(job, q), OPERAND(job, q_rope)},                             \
                              {OPERAND(job, cache), OPERAND(job, cache_rope)},                     \
                              OPERAND(job, out),                                                   \
                              OPERAND(job, lse),                                                   \
                              (job)->scale,                                                        \
                              (job)->flags})

/* Fills in all but the table, as for a dense decode. */
bool mla_decode_read(const struct decode_operands *operands, struct mla_decode *decode,
                     struct error *error);

/* Makes a job of a whole decode. job->is_awaited must be set already. */
void mla_decode_divide(struct mla_decode decode, struct card card, struct job *job);
