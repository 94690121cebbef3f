/*
 * An MLA decode, dense or sparse, and how host and device read its indices.
 *
 * A sequence is what some query tokens attend to together. In a dense decode, each entry of the
 * batch is one. In a sparse decode, each query token's list of slots is one. A part is some of the
 * batch.
 */
#pragma once

#include "kernels/kv_cache/cache.h"
#include "kernels/ops/job.h"

enum {
    MLA_MAX_BATCH = 65535,
    MLA_MAX_TOKENS = 8,
    MLA_MAX_HEADS = 128,
    MLA_MAX_LIST = 1 << 15,
};

struct mla_decode {
    bsk_dtype dtype;
    int32_t sequences;
    int32_t tokens, heads; /* of each sequence's queries */
    int32_t lists;         /* the sequences in each entry of the batch */
    struct divisor by_lists;
    int32_t part_entries;
    int32_t first_sequence;           /* as the client counts them, for errors */
    struct lines q, q_rope, out, lse; /* by entry, token and head. lse may have no data */
    struct mla_table table; /* if it is sparse: lists by entry and token, of `longest` slots each */
    struct mla_cache cache;
    float scale;
    bool causal, is_sparse, is_batch_invariant;
};

/* The job, with only these parts. */
static inline struct mla_decode mla_decode_of(const struct job *job, struct range parts) {
    struct mla_decode own = *(const struct mla_decode *)job_parameters(job);
    struct lines *by_entry[] = {&own.q,   &own.q_rope,      &own.out,
                                &own.lse, &own.table.pages, &own.table.lengths};
    int64_t first = parts.begin * own.part_entries;
    for (size_t i = 0; i < COUNT_OF(by_entry); i++)
        if (by_entry[i]->data)
            by_entry[i]->data = lines_at(by_entry[i], first, 0, 0);
    own.first_sequence = (int32_t)first * own.lists;
    own.sequences = (int32_t)min64(own.sequences, parts.end * own.part_entries * own.lists) -
                    own.first_sequence;
    return own;
}

BEGIN_C_LINKAGE

void mla_decode_cpu(const struct launch *launch, struct kernel_status *statuses);

extern const struct kernel_set mla_split_kernels, mla_wide_kernels, mla_sm90_kernels,
    mla_sm80_kernels;
bool mla_decode_launch(const struct gpu_context *context, const struct launch *launch,
                       struct kernel_status *statuses, struct error *error);

END_C_LINKAGE

/* A row is a head of one of a sequence's query tokens. */
HOST_DEVICE int32_t mla_rows(const struct mla_decode *decode) {
    return decode->tokens * decode->heads;
}

/* For lines that go by entry and token. */
HOST_DEVICE char *mla_at(const struct mla_decode *decode, const struct lines *lines,
                         int32_t sequence, int32_t token, int32_t last) {
    int32_t entry = divide(sequence, decode->by_lists);
    return lines_at(lines, entry, sequence - entry * decode->lists + token, last);
}

HOST_DEVICE int32_t mla_fetch_length(const struct mla_decode *decode, int32_t sequence) {
    return decode->is_sparse ? decode->table.longest
                             : read_once(lines_at(&decode->table.lengths, sequence, 0, 0));
}

HOST_DEVICE int32_t mla_read_length(const struct mla_decode *decode, int32_t sequence,
                                    struct kernel_status *status) {
    return checked_length(mla_fetch_length(decode, sequence), decode->first_sequence + sequence,
                          decode->table.longest, status);
}

HOST_DEVICE struct mla_entry mla_fetch_entry(const struct mla_decode *decode, int32_t sequence,
                                             int32_t length, int32_t token) {
    struct mla_entry entry = {-1, -1};
    if (token < length && decode->is_sparse)
        entry.unchecked = read_once(mla_at(decode, &decode->table.pages, sequence, 0, token));
    else if (token < length)
        entry = mla_table_entry(&decode->table, &decode->cache, sequence, token);
    return entry;
}

HOST_DEVICE struct mla_slot mla_check_entry(const struct mla_decode *decode, int32_t sequence,
                                            struct mla_entry entry, struct kernel_status *status) {
    int32_t where = decode->first_sequence + sequence;
    return decode->is_sparse ? mla_slot_numbered(&decode->cache, entry.unchecked, where, status)
                             : mla_slot_of_entry(&decode->cache, entry, where, status);
}

/* How many of a sequence's tokens the query token `token` attends to. May be negative. */
HOST_DEVICE int32_t mla_visible(const struct mla_decode *decode, int32_t length, int32_t token) {
    return decode->causal ? length - (decode->tokens - 1 - token) : length;
}
