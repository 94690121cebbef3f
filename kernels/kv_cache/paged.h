/*
 * A paged cache of keys and values, and the sequences that lie in it. Their lengths and pages stay
 * in the client's memory, so each is read once, and checked.
 */
#pragma once

#include "kernels/common/divisor.h"
#include "kernels/common/limits.h"
#include "kernels/common/matrix.h"
#include "kernels/common/operand.h"
#include "kernels/common/scalar.h"
#include "kernels/common/status.h"

enum { PAGED_MOST_CHANNELS = 256, PAGED_MOST_HEADS = 1024, NO_PAGE = -1 };

/* [batch, tokens, heads, channels], or a cache's [pages, page size, heads, channels]. */
struct heads {
    char *data;
    bsk_dtype dtype;
    int64_t strides[4]; /* in bytes */
};

static inline struct heads heads_of(const bsk_tensor *tensor) {
    struct heads heads = {(char *)tensor->data, tensor->dtype};
    for (int axis = 0; axis < 4; axis++)
        heads.strides[axis] = tensor_stride(tensor, 4 - axis) * dtype_size(tensor->dtype);
    return heads;
}

/* A token of a sequence, or a place in a page. */
struct token_place {
    int32_t outer, token; /* the first is the sequence, or the page */
};

HOST_DEVICE char *heads_at(const struct heads *heads, struct token_place at, int32_t head,
                           int32_t channel) {
    return heads->data + at.outer * heads->strides[0] + at.token * heads->strides[1] +
           head * heads->strides[2] + channel * heads->strides[3];
}

/* The keys, or the values. An element stands for itself times the scale. */
struct cached {
    struct heads pages;
    float scale;
};

struct paged_cache {
    struct cached k, v;
    struct matrix page_table, lengths;
    int32_t pages, page_size;
    struct divisor by_page_size;
    int32_t most_length; /* that the page table has room for */
    int32_t kv_heads, channels;
    int32_t batch, tokens, heads; /* of the queries */
};

/* Of the queries, over the batch. */
static inline int32_t paged_tokens(const struct paged_cache *cache) {
    return cache->batch * cache->tokens;
}

HOST_DEVICE struct token_place paged_token(const struct paged_cache *cache, int32_t number) {
    struct token_place token = {number / cache->tokens, number % cache->tokens};
    return token;
}

/* A job's operands of the same names. v_cache may be absent. */
struct paged_operands {
    bsk_tensor q, k_cache, v_cache, page_table, lengths;
    float k_scale, v_scale;
};

#define PAGED_OPERANDS(job)                                                                        \
    ((struct paged_operands){(job)->q, (job)->k_cache, (job)->v_cache, (job)->page_table,          \
                             (job)->lengths, (job)->k_scale, (job)->v_scale})

BEGIN_C_LINKAGE

/* Each tensor has its rank already. */
bool paged_check(const struct paged_operands *operands, struct paged_cache *cache,
                 struct error *error);

END_C_LINKAGE

/* Each fetch is separate from its check, so that a kernel can issue that load long before. */

HOST_DEVICE int32_t paged_fetch_length(const struct paged_cache *cache, int32_t sequence) {
    return read_once(cache->lengths.data + 4 * sequence * cache->lengths.col_stride);
}

HOST_DEVICE int32_t paged_length(const struct paged_cache *cache, int32_t sequence, int32_t fetched,
                                 struct kernel_status *status) {
    return checked_length(fetched, sequence, cache->most_length, status);
}

/* Where the page table says that a token lies. */
struct page_entry {
    int32_t unchecked_page, token;
};

/* For a token within its sequence's length. */
HOST_DEVICE struct page_entry paged_fetch(const struct paged_cache *cache, struct token_place at) {
    int32_t index = divide(at.token, cache->by_page_size);
    int64_t place = at.outer * cache->page_table.row_stride + index * cache->page_table.col_stride;
    struct page_entry entry = {read_once(cache->page_table.data + 4 * place),
                               at.token - index * cache->page_size};
    return entry;
}

/* A bad page is reported, and gives NO_PAGE. */
HOST_DEVICE struct token_place paged_place(const struct paged_cache *cache, int32_t sequence,
                                           struct page_entry entry, struct kernel_status *status) {
    bool is_good = entry.unchecked_page >= 0 && entry.unchecked_page < cache->pages;
    if (!is_good)
        fault_report(status, FAULT_PAGE, sequence, entry.unchecked_page, cache->pages);
    struct token_place place = {is_good ? entry.unchecked_page : NO_PAGE, entry.token};
    return place;
}

static inline struct token_place paged_locate(const struct paged_cache *cache,
                                              struct token_place at, struct kernel_status *status) {
    return paged_place(cache, at.outer, paged_fetch(cache, at), status);
}

static inline float cached_load(const struct cached *cached, struct token_place place, int32_t head,
                                int32_t channel) {
    const char *at = heads_at(&cached->pages, place, head, channel);
    return cached->pages.dtype == BSK_E4M3 ? cached->scale * e4m3_to_float((uint8_t)*at)
                                           : scalar_load(at, cached->pages.dtype);
}

/* For FP8, which saturates. */
HOST_DEVICE char cached_code(const struct cached *cached, float value) {
    return (char)float_to_e4m3(value / cached->scale);
}

static inline void cached_store(const struct cached *cached, struct token_place place, int32_t head,
                                int32_t channel, float value) {
    char *at = heads_at(&cached->pages, place, head, channel);
    if (cached->pages.dtype == BSK_E4M3)
        *at = cached_code(cached, value);
    else
        scalar_store(at, cached->pages.dtype, value);
}
