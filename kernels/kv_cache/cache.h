/* MLA's paged cache, for host and device: its formats, and where a token lies. */
#pragma once

#include "kernels/common/divisor.h"
#include "kernels/common/scalar.h"
#include "kernels/common/status.h"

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
    MLA_MAX_LENGTH = 1 << 20,
};

enum mla_format { MLA_16BIT, MLA_FP8, MLA_NVFP4 };

/* Every vector in an MLA problem is aligned to 16 bytes. */
struct mla_cache {
    enum mla_format format;
    int32_t pages, page_size;
    struct divisor by_page_size;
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

/* From a client's page * page size + place. -1 is none, and any other bad number is reported. */
HOST_DEVICE struct mla_slot mla_slot_numbered(const struct mla_cache *cache, int64_t number,
                                              int32_t token, struct kernel_status *status) {
    int32_t slots = cache->pages * cache->page_size;
    struct mla_slot slot = {-1, 0};
    if (number >= 0 && number < slots) {
        slot.page = divide((int32_t)number, cache->by_page_size);
        slot.place = (int32_t)number - slot.page * cache->page_size;
    } else if (number != -1) {
        fault_report(status, FAULT_SLOT, token, number, slots);
    }
    return slot;
}

/* The sequences that lie in a cache. These stay in the client's memory. */
struct mla_table {
    struct lines pages, lengths; /* by sequence, and then by place in the table */
    int32_t longest;             /* the most tokens that it has pages for */
};

/* An entry of a table, not yet checked. A place of -1 means that no entry was read. */
struct mla_entry {
    int32_t unchecked, place;
};

/* For a token within its sequence's length. */
HOST_DEVICE struct mla_entry mla_table_entry(const struct mla_table *table,
                                             const struct mla_cache *cache, int32_t sequence,
                                             int32_t token) {
    int32_t index = divide(token, cache->by_page_size);
    struct mla_entry entry = {read_once(lines_at(&table->pages, sequence, index, 0)),
                              token - index * cache->page_size};
    return entry;
}

/* Separate from the fetch, so that a kernel can issue that load long before it needs the result. */
HOST_DEVICE struct mla_slot mla_slot_of_entry(const struct mla_cache *cache, struct mla_entry entry,
                                              int32_t sequence, struct kernel_status *status) {
    struct mla_slot slot = {entry.unchecked, entry.place};
    struct mla_slot none = {-1, 0};
    if (mla_page_exists(cache, slot.page))
        return slot;
    if (slot.place >= 0)
        fault_report(status, FAULT_PAGE, sequence, slot.page, cache->pages);
    return none;
}
