/* An MLA decode, and how host and device read its indices. A part is a sequence. */
#pragma once

#include "kernels/common/status.h"
#include "kernels/kv_cache/cache.h"
#include "kernels/ops/job.h"

enum {
    MLA_MAX_BATCH = 65535,
    MLA_MAX_TOKENS = 8,
    MLA_MAX_HEADS = 128,
    MLA_MAX_LENGTH = 1 << 20,
};

/* For a token number t under MLA_MAX_LENGTH, t / page_size is t * this >> MLA_RECIPROCAL_BITS. */
enum { MLA_RECIPROCAL_BITS = 43 };
static inline int64_t mla_page_reciprocal(int32_t page_size) {
    return ceil_div(INT64_C(1) << MLA_RECIPROCAL_BITS, page_size);
}

struct mla_decode {
    bsk_dtype dtype;
    int32_t batch, tokens, heads;
    struct lines q, q_rope, out, lse; /* by sequence, token and head. lse may have no data */
    struct lines page_table, lengths; /* by sequence, then place in the table */
    int32_t longest;                  /* the most that the table has pages for */
    struct mla_cache cache;
    int64_t page_reciprocal;
    float scale;
    bool causal;
};

/* The launch's job, without the sequences before its range. */
static inline struct mla_decode mla_decode_of(const struct launch *launch) {
    struct mla_decode rest = *(const struct mla_decode *)job_parameters(launch->jobs[0]);
    struct lines *by_sequence[] = {&rest.q,   &rest.q_rope,     &rest.out,
                                   &rest.lse, &rest.page_table, &rest.lengths};
    for (size_t i = 0; i < COUNT_OF(by_sequence); i++)
        if (by_sequence[i]->data)
            by_sequence[i]->data = lines_at(by_sequence[i], launch->parts.begin, 0, 0);
    rest.batch -= (int32_t)launch->parts.begin;
    return rest;
}

BEGIN_C_LINKAGE

void mla_decode_cpu(const struct launch *launch, struct kernel_status *status);

extern const struct kernel_set mla_split_kernels, mla_wide_kernels, mla_sm90_kernels,
    mla_sm80_kernels;
bool mla_decode_launch(const struct gpu_context *context, const struct launch *launch,
                       struct kernel_status *status, struct error *error);

END_C_LINKAGE

HOST_DEVICE int32_t mla_read_length(const struct mla_decode *decode, int32_t sequence,
                                    struct kernel_status *status) {
    return checked_length(read_once(lines_at(&decode->lengths, sequence, 0, 0)), sequence,
                          decode->longest, status);
}

/* An entry of the page table, not yet checked. A place of -1 means that no entry was read. */
struct mla_entry {
    int32_t unchecked_page, place;
};

HOST_DEVICE struct mla_entry mla_fetch_entry(const struct mla_decode *decode, int32_t sequence,
                                             int32_t length, int32_t token) {
    struct mla_entry entry = {-1, -1};
    if (token < length) {
        int32_t index =
            (int32_t)((uint32_t)token * (uint64_t)decode->page_reciprocal >> MLA_RECIPROCAL_BITS);
        entry.unchecked_page = read_once(lines_at(&decode->page_table, sequence, index, 0));
        entry.place = token - index * decode->cache.page_size;
    }
    return entry;
}

/* Separate from the fetch, so that a kernel can issue that load long before it needs the result. */
HOST_DEVICE struct mla_slot mla_check_entry(const struct mla_decode *decode, int32_t sequence,
                                            struct mla_entry entry, struct kernel_status *status) {
    struct mla_slot slot = {entry.unchecked_page, entry.place};
    struct mla_slot none = {-1, 0};
    if (mla_page_exists(&decode->cache, slot.page))
        return slot;
    if (slot.place >= 0)
        fault_report(status, FAULT_PAGE, sequence, slot.page, decode->cache.pages);
    return none;
}

/* How many of a sequence's tokens the query token `token` attends to. May be negative. */
HOST_DEVICE int32_t mla_visible(const struct mla_decode *decode, int32_t length, int32_t token) {
    return decode->causal ? length - (decode->tokens - 1 - token) : length;
}
