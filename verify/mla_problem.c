#include "verify/mla_problem.h"

#include "verify/number.h"

#include <math.h>
#include <stdlib.h>

static const float DEEPSEEK_V3_SCALE = 0.13523378F;

static bool is_quantised(enum cache_kind cache) {
    return cache == CACHE_FP8 || cache == CACHE_NVFP4;
}

static int32_t *index_at(const struct guarded_tensor *indices, int64_t row, int64_t col) {
    return guarded_at(indices, 0, 0, row, col);
}

static bool channels_create(struct memory_target target, bsk_dtype dtype, int rank, int64_t *shape,
                            bool apart, int64_t padding, struct channels *channels,
                            struct error *error) {
    struct placement placement = {.padding = padding};
    shape[rank - 1] = ROPE;
    if (apart && !guarded_create(target, dtype, rank, shape, placement, &channels->rope, error))
        return false;
    shape[rank - 1] = apart ? LATENT : CHANNELS;
    return guarded_create(target, dtype, rank, shape, placement, &channels->latent, error);
}

static uint16_t *channel_at(const struct channels *channels, int64_t i, int64_t j, int64_t k,
                            int channel) {
    return channel >= LATENT && channels->rope.host.rank
               ? guarded_at(&channels->rope, i, j, k, channel - LATENT)
               : guarded_at(&channels->latent, i, j, k, channel);
}

void channels_read(const struct channels *channels, int64_t i, int64_t j, int64_t k,
                   double *values) {
    const float *value = number_table(channels->latent.host.dtype);
    const uint16_t *latent = channel_at(channels, i, j, k, 0);
    const uint16_t *rope = channel_at(channels, i, j, k, LATENT);
    for (int c = 0; c < CHANNELS; c++)
        values[c] = value[c < LATENT ? latent[c] : rope[c - LATENT]];
}

/* Normal values times `factor`, and times a log-normal factor if `sigma` is not 0. */
static void channels_fill(const struct channels *channels, int64_t i, int64_t j, int64_t k,
                          double factor, double sigma, struct random *random) {
    bsk_dtype dtype = channels->latent.host.dtype;
    random_fill(random, channel_at(channels, i, j, k, 0), dtype, LATENT, 1);
    random_fill(random, channel_at(channels, i, j, k, LATENT), dtype, ROPE, 1);
    for (int c = 0; c < CHANNELS && (factor != 1 || sigma != 0); c++) {
        uint16_t *at = channel_at(channels, i, j, k, c);
        double value = number_load(at, dtype) * factor * exp(sigma * random_normal(random));
        number_store(at, dtype, fmax(-60000, fmin(value, 60000)));
    }
}

static bool channels_upload(const struct channels *channels, struct error *error) {
    return guarded_upload(&channels->latent, error) && guarded_upload(&channels->rope, error);
}

static int32_t choose_length(const struct mla_case *shape, int64_t sequence,
                             struct random *random) {
    if (shape->lengths || !shape->uneven)
        return shape->lengths ? shape->lengths[sequence] : (int32_t)shape->length;
    double mean_one = exp(random_normal(random) - 0.5) * 8 / 7;
    return random_below(random, 8) ? (int32_t)(fmin(mean_one, 16) * (double)shape->length) : 0;
}

static bool make_page_table(struct memory_target target, struct mla_problem *problem,
                            struct random *random, int64_t *pages, struct error *error) {
    const struct mla_case *shape = &problem->shape;
    int64_t table[] = {shape->batch, 0};
    if (!guarded_create(target, BSK_I32, 1, table, (struct placement){0}, &problem->lengths, error))
        return false;
    *pages = shape->spare_pages;
    for (int64_t b = 0; b < shape->batch; b++) {
        int32_t length = *index_at(&problem->lengths, 0, b) = choose_length(shape, b, random);
        problem->cached_tokens += length;
        *pages += ceil_div(length, shape->page_size);
        table[1] = max64(table[1], ceil_div(length, shape->page_size));
    }
    if (!guarded_create(target, BSK_I32, 2, table, (struct placement){0}, &problem->page_table,
                        error))
        return false;
    int32_t *order = calloc((size_t)*pages + 1, sizeof *order);
    if (!order)
        return fail_no_memory(error);
    for (int32_t page = 0; page < *pages; page++)
        order[page] = page;
    random_shuffle(random, order, *pages);
    for (int64_t b = 0, used = 0; b < shape->batch; b++)
        for (int64_t i = 0; i * shape->page_size < *index_at(&problem->lengths, 0, b); i++)
            *index_at(&problem->page_table, b, i) = order[used++];
    free(order);
    return guarded_upload(&problem->lengths, error) && guarded_upload(&problem->page_table, error);
}

int64_t mla_problem_slot(const struct mla_problem *problem, int64_t sequence, int64_t token) {
    int64_t page_size = problem->shape.page_size;
    return *index_at(&problem->page_table, sequence, token / page_size) * page_size +
           token % page_size;
}

/* A sequence that is shorter than a list leaves -1 in its other places. */
static bool make_lists(struct memory_target target, struct mla_problem *problem,
                       struct random *random, struct error *error) {
    const struct mla_case *shape = &problem->shape;
    const int64_t lists[] = {shape->batch, shape->tokens, shape->list};
    if (!guarded_create(target, BSK_I32, 3, lists, (struct placement){0}, &problem->indices, error))
        return false;
    problem->cached_tokens = 0;
    for (int64_t i = 0; i < shape->batch * shape->tokens; i++) {
        int64_t sequence = i / shape->tokens;
        int64_t length = *index_at(&problem->lengths, 0, sequence);
        int64_t count = max64(length, shape->list);
        int32_t *slots = calloc((size_t)count, sizeof *slots);
        if (!slots)
            return fail_no_memory(error);
        for (int64_t t = 0; t < count; t++)
            slots[t] = t < length ? (int32_t)mla_problem_slot(problem, sequence, t) : -1;
        random_shuffle(random, slots, count);
        memcpy(guarded_at(&problem->indices, 0, sequence, i % shape->tokens, 0), slots,
               (size_t)shape->list * sizeof *slots);
        free(slots);
        problem->cached_tokens += min64(length, shape->list);
    }
    return guarded_upload(&problem->indices, error);
}

/* `slots` gets the number of each slot that is in use, and keeps -1 for the others. */
static void fill_cache(const struct mla_problem *problem, const struct guarded_tensor *slots,
                       struct random *random) {
    const struct mla_case *shape = &problem->shape;
    for (int64_t b = 0; b < shape->batch; b++) {
        for (int64_t t = 0; t < *index_at(&problem->lengths, 0, b); t++) {
            int64_t page = *index_at(&problem->page_table, b, t / shape->page_size);
            int64_t place = t % shape->page_size;
            channels_fill(&problem->plain, 0, page, place, 1, shape->data == DATA_OUTLIERS ? 2 : 0,
                          random);
            *index_at(slots, page, place) = (int32_t)(page * shape->page_size + place);
        }
    }
}

static bool quantise_cache(struct memory_target target, struct mla_problem *problem,
                           const struct guarded_tensor *slots, struct error *error) {
    const int64_t shape[] = {slots->host.shape[0], slots->host.shape[1],
                             cache_token_bytes(problem->shape.cache)};
    struct guarded_tensor *cache = &problem->quantised;
    if (!guarded_create(target, BSK_U8, 3, shape,
                        (struct placement){.padding = problem->shape.cache_gap}, cache, error) ||
        !guarded_upload(cache, error) || !guarded_upload(slots, error))
        return false;
    bsk_mla_append append =
        bsk_mla_append_job(problem->plain.latent.shared, slots->shared, cache->shared);
    return succeeded(bsk_run(target.client, &append.job), error) &&
           guarded_refresh(cache, "the cache", error);
}

static bool make_cache(struct memory_target target, struct mla_problem *problem, int64_t pages,
                       struct random *random, struct error *error) {
    const struct mla_case *shape = &problem->shape;
    bool quantised = is_quantised(shape->cache);
    int64_t size[] = {pages, shape->page_size, 0};
    struct guarded_tensor slots = {0};
    bool ok = guarded_create(target, BSK_I32, 2, size, (struct placement){0}, &slots, error) &&
              channels_create(target, shape->dtype, 3, size, shape->cache == CACHE_APART,
                              quantised ? 0 : shape->cache_gap / 2, &problem->plain, error);
    if (ok)
        fill_cache(problem, &slots, random);
    ok = ok && channels_upload(&problem->plain, error) &&
         (!quantised || quantise_cache(target, problem, &slots, error));
    guarded_destroy(&slots);
    return ok;
}

static bool make_rows(struct memory_target target, struct mla_problem *problem,
                      struct random *random, struct error *error) {
    const struct mla_case *shape = &problem->shape;
    int64_t rows[] = {shape->batch, shape->tokens, shape->heads, LATENT};
    const int64_t lse[] = {shape->batch, shape->heads, shape->tokens};
    if (!guarded_create(target, shape->dtype, 4, rows,
                        (struct placement){.padding = shape->padding}, &problem->out, error) ||
        (!shape->no_lse &&
         !guarded_create(target, BSK_F32, 3, lse, (struct placement){0}, &problem->lse, error)) ||
        !channels_create(target, shape->dtype, 4, rows, shape->q_apart, shape->padding, &problem->q,
                         error))
        return false;
    for (int64_t i = 0; i < shape->batch * shape->tokens; i++)
        for (int64_t head = 0; head < shape->heads; head++)
            channels_fill(&problem->q, i / shape->tokens, i % shape->tokens, head,
                          shape->data == DATA_PEAKED ? 16 : 1, 0, random);
    return channels_upload(&problem->q, error) && guarded_upload(&problem->out, error) &&
           guarded_upload(&problem->lse, error);
}

bool mla_problem_create(struct memory_target target, const struct mla_case *shape, uint64_t seed,
                        struct mla_problem *problem, struct error *error) {
    struct random random = {seed};
    int64_t pages;
    *problem = (struct mla_problem){.shape = *shape};
    if (!make_page_table(target, problem, &random, &pages, error) ||
        !make_cache(target, problem, pages, &random, error) ||
        !make_rows(target, problem, &random, error) ||
        (shape->list && !make_lists(target, problem, &random, error)))
        return false;
    const struct guarded_tensor *cache =
        is_quantised(shape->cache) ? &problem->quantised : &problem->plain.latent;
    problem->job =
        bsk_mla_decode_job(problem->q.latent.shared, cache->shared, problem->page_table.shared,
                           problem->lengths.shared, DEEPSEEK_V3_SCALE, problem->out.shared);
    problem->job.q_rope = problem->q.rope.shared;
    problem->job.cache_rope = problem->plain.rope.shared;
    problem->job.lse = problem->lse.shared;
    problem->job.flags = shape->flags | (shape->sees_all ? 0 : BSK_MLA_CAUSAL);
    const bsk_mla_decode *dense = &problem->job;
    bsk_sparse_mla_decode *sparse = &problem->sparse_job;
    *sparse = bsk_sparse_mla_decode_job(dense->q, dense->cache, problem->indices.shared,
                                        dense->scale, dense->out);
    sparse->q_rope = dense->q_rope;
    sparse->cache_rope = dense->cache_rope;
    sparse->lse = dense->lse;
    sparse->flags = shape->flags;
    return true;
}

void mla_problem_destroy(struct mla_problem *problem) {
    struct guarded_tensor *all[] = {
        &problem->q.latent,  &problem->q.rope,     &problem->plain.latent, &problem->plain.rope,
        &problem->quantised, &problem->page_table, &problem->lengths,      &problem->indices,
        &problem->out,       &problem->lse};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        guarded_destroy(all[i]);
}
