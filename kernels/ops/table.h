/*
 * Every operation. Each has a folder here, whose signature.c defines name_signature.
 *
 * An OP also defines name_op, which checks and runs it. A COMPOSITE stands for several other jobs.
 */
#pragma once

// clang-format off
#define OPERATIONS(OP, COMPOSITE) \
    OP(gemm) \
    OP(gate) \
    OP(quantise) \
    OP(rms_norm) \
    OP(embedding) \
    OP(grouped_gemm) \
    OP(moe) \
    OP(moe_route) \
    OP(rope_append) \
    OP(gqa_decode) \
    OP(sample) \
    OP(mla_append) \
    OP(mla_rope_append) \
    OP(mla_decode) \
    OP(sparse_mla_decode) \
    OP(indexer_scores) \
    OP(top_k) \
    COMPOSITE(gated_gemm) \
    COMPOSITE(mla_step)
// clang-format on
