/* An MLA decode with seeded random operands, ready to submit. mla_reference.h checks it. */
#pragma once

#include "verify/guarded_tensor.h"
#include "verify/mla_formats.h"

enum mla_data {
    DATA_NORMAL,
    DATA_PEAKED,  /* queries 16 times as large, so that a few tokens take all the weight */
    DATA_OUTLIERS /* each cached value times a log-normal factor with a sigma of 2 */
};

struct mla_case {
    int64_t batch, tokens, heads, length;
    bsk_dtype dtype;
    enum cache_kind cache;
    int64_t page_size;
    bool uneven; /* lengths average `length`, most far under it; an eighth are padding rows */
    const int32_t *lengths; /* or just these */
    enum mla_data data;
    bool sees_all, q_apart, no_lse;
    int64_t padding;     /* elements after each vector of q and out */
    int64_t spare_pages; /* that no sequence uses */
    int64_t cache_gap;   /* bytes after each cached token */
    int64_t list;        /* for a sparse decode: the tokens that each query chooses, at random */
    uint32_t flags;      /* beside BSK_MLA_CAUSAL */
};

/* 576 channels, of which `rope` has the last 64 if it exists. */
struct channels {
    struct guarded_tensor latent, rope;
};

/* Pages are in random order. Unused slots hold NaN, and unused places in the table -1. */
struct mla_problem {
    struct mla_case shape;
    struct channels q;
    struct channels plain;           /* the cache in 16 bits */
    struct guarded_tensor quantised; /* if it is: what the daemon's append made of `plain` */
    struct guarded_tensor page_table, lengths, indices, out, lse;
    int64_t cached_tokens; /* in all that it reads: each sequence, or each list */
    bsk_mla_decode job;
    bsk_sparse_mla_decode sparse_job;
};

static inline const bsk_job *mla_problem_job(const struct mla_problem *problem) {
    return problem->shape.list ? &problem->sparse_job.job : &problem->job.job;
}

/* Destroy it even on failure. */
bool mla_problem_create(struct memory_target target, const struct mla_case *shape, uint64_t seed,
                        struct mla_problem *problem, struct error *error);
void mla_problem_destroy(struct mla_problem *problem);

/* From the host's copy of the page table. */
int64_t mla_problem_slot(const struct mla_problem *problem, int64_t sequence, int64_t token);

/* A vector of the host copies, in doubles. */
void channels_read(const struct channels *channels, int64_t i, int64_t j, int64_t k,
                   double *values);
