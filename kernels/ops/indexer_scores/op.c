#include "kernels/ops/op.h"
#include "kernels/ops/by_token.h"
#include "kernels/ops/indexer_scores/indexer.h"
#include "kernels/ops/indexer_scores/signature.h"

static bool check_shapes(const bsk_indexer_scores *asked, struct error *error) {
    const int64_t *q = asked->q.shape;
    const int64_t scores[] = {q[0], q[1], asked->scores.shape[2]};
    if (q[2] > INDEXER_MOST_HEADS || q[3] > INDEXER_MOST_CHANNELS || scores[2] > GEMM_MAX_LENGTH)
        return fail(
            error, BSK_LIMIT,
            "q is %s and scores is %s; the limits are %d heads, %d channels and %d positions",
            tensor_shape(&asked->q).text, tensor_shape(&asked->scores).text, INDEXER_MOST_HEADS,
            INDEXER_MOST_CHANNELS, GEMM_MAX_LENGTH);
    if (asked->k_cache.shape[2] != 1)
        return fail(error, BSK_INVALID, "k_cache is %s, but must have one head",
                    tensor_shape(&asked->k_cache).text);
    if (!isfinite(asked->scale))
        return fail(error, BSK_INVALID, "scale is %g, but must be finite", asked->scale);
    return operand_expect_lengths(&OPERAND(asked, weights), q, "[batch, tokens, heads]", error) &&
           operand_expect_lengths(&OPERAND(asked, scores), scores, "[batch, tokens, positions]",
                                  error) &&
           operand_expect_lengths(&OPERAND(asked, k_scales), asked->k_cache.shape,
                                  "[pages, page size]", error);
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_indexer_scores *asked = (const bsk_indexer_scores *)given;
    const struct paged_operands paged = {asked->q, asked->k_cache, .page_table = asked->page_table,
                                         asked->lengths, 1};
    struct indexer indexer = {.q = heads_of(&asked->q),
                              .weights = matrix_of(&asked->weights),
                              .scores = matrix_of(&asked->scores),
                              .k_scales = matrix_of(&asked->k_scales),
                              .width = (int32_t)asked->scores.shape[2],
                              .scale = asked->scale};
    struct paged_cache *cache = &indexer.cache;
    (void)context;
    if (!check_shapes(asked, error) || !paged_check(&paged, cache, error))
        return false;
    cache->most_length = (int32_t)min64(cache->most_length, indexer.width);
    job_divide_tokens(job, paged_tokens(cache));
    job->merge.dtype = asked->q.dtype;
    job->merge.shape = asked->k_cache.dtype;
    double channels = (double)job->tokens * cache->most_length * cache->channels;
    job->cost =
        (struct cost){2 * channels * cache->heads, channels * dtype_size(asked->k_cache.dtype), 1};
    job->may_fault = true;
    JOB_SET_PARAMETERS(job, indexer);
    return true;
}

static float score_of(const struct indexer *indexer, struct token_place token,
                      struct token_place place) {
    const struct paged_cache *cache = &indexer->cache;
    const struct matrix *weights = &indexer->weights;
    float scale = indexer->scale * scale_at(&indexer->k_scales, 0, place.outer, place.token);
    float key[INDEXER_MOST_CHANNELS];
    double score = 0;
    for (int32_t i = 0; i < cache->channels; i++)
        key[i] = cached_load(&cache->k, place, 0, i);
    for (int32_t head = 0; head < cache->heads; head++) {
        double logit = 0;
        for (int32_t i = 0; i < cache->channels; i++)
            logit += key[i] * scalar_load(heads_at(&indexer->q, token, head, i), indexer->q.dtype);
        score += indexer_relu((float)(logit * scale)) *
                 scalar_load(matrix_at(weights, token.outer, token.token, head), weights->dtype);
    }
    return (float)score;
}

static void run_token(const void *parameters, int32_t number, struct kernel_status *status) {
    const struct indexer *indexer = parameters;
    struct token_place token = paged_token(&indexer->cache, number);
    int32_t visible = indexer_visible(indexer, token, status);
    for (int32_t position = 0; position < indexer->width; position++) {
        struct token_place place = {NO_PAGE};
        if (position < visible)
            place =
                paged_locate(&indexer->cache, (struct token_place){token.outer, position}, status);
        *indexer_score(indexer, token, position) =
            place.outer == NO_PAGE ? -INFINITY : score_of(indexer, token, place);
    }
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, run_token);
}

const struct op indexer_scores_op = {
    .signature = &indexer_scores_signature,
    .label = "bsk indexer scores",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = indexer_scores_launch, .kernels = KERNEL_SETS(&indexer_scores_kernels))};
