/* An MLA decode with seeded random operands, ready to submit, and the check of its result. */
#pragma once

#include "verify/mirror.h"

enum { LATENT = 512, ROPE = 64, CHANNELS = LATENT + ROPE };

enum cache_kind { CACHE_JOINED, CACHE_APART, CACHE_FP8, CACHE_NVFP4 };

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
};

/* 576 channels, of which `rope` has the last 64 if it exists. */
struct channels {
    struct mirror latent, rope;
};

/* Pages are in random order. Unused slots hold NaN, and unused places in the table -1. */
struct mla_problem {
    struct mla_case shape;
    struct channels q;
    struct channels plain;   /* the cache in 16 bits */
    struct mirror quantised; /* if it is: what the daemon's append made of `plain` */
    struct mirror page_table, lengths, out, lse;
    int64_t cached_tokens;
    bsk_mla_decode job;
};

/* Destroy it even on failure. */
bool mla_problem_create(struct venue venue, const struct mla_case *shape, uint64_t seed,
                        struct mla_problem *problem, struct error *error);
void mla_problem_destroy(struct mla_problem *problem);

int64_t cache_token_bytes(enum cache_kind cache);

/* A vector of the host copies, in doubles. */
void channels_read(const struct channels *channels, int64_t i, int64_t j, int64_t k,
                   double *values);

/* A quantised token's values, and the bytes that 576 values should become. */
void token_decode(enum cache_kind cache, const uint8_t *token, double *values);
void token_encode(enum cache_kind cache, const double *values, uint8_t *token);

/* Each is a norm of the difference over a norm of the reference, for the rows that were checked. */
struct mla_errors {
    double arithmetic; /* of the output, against FP64 on the stored values */
    double storage;    /* of FP64 on the stored values, against FP64 on `plain` */
};

/*
 * Compares out and lse with an FP64 reference, then poisons them again. It checks about `effort`
 * pairs of a row and a cached token, or all if that is enough. `errors` may be NULL.
 */
bool mla_problem_check(const struct mla_problem *problem, int64_t effort, struct mla_errors *errors,
                       struct error *error);
