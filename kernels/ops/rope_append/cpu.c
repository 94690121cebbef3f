#include "kernels/ops/rope_append/rope_append.h"
#include "kernels/ops/rowwise.h"

struct head {
    float channels[PAGED_MOST_CHANNELS];
};

static struct head load(const struct rope_append *append, const struct heads *from,
                        struct token_place token, int32_t index) {
    struct head head = {0};
    for (int32_t i = 0; i < append->cache.channels; i++)
        head.channels[i] = scalar_load(heads_at(from, token, index, i), from->dtype);
    return head;
}

static void normalise(const struct rope_append *append, const struct matrix *gain,
                      struct head *head) {
    int32_t channels = append->cache.channels;
    double squares = 0;
    for (int32_t i = 0; i < channels; i++)
        squares += pow(head->channels[i], 2);
    float factor = (float)(1 / sqrt(squares / channels + append->epsilon));
    for (int32_t i = 0; i < channels; i++)
        head->channels[i] *= factor * rowwise_get(gain, 0, i);
}

/* For a head of q or of k. */
static void rotate(const struct rope_append *append, const struct matrix *gain, int32_t position,
                   struct head *head) {
    if (gain->data)
        normalise(append, gain, head);
    for (int32_t pair = 0; pair < append->pairs; pair++) {
        float cosine = rowwise_get(&append->cos_sin, position, pair);
        float sine = rowwise_get(&append->cos_sin, position, append->pairs + pair);
        float *first = &head->channels[append->interleaved ? 2 * pair : pair];
        float *second = first + (append->interleaved ? 1 : append->pairs);
        float turned = *first * cosine - *second * sine;
        *second = *second * cosine + *first * sine;
        *first = turned;
    }
}

static void append_token(const struct rope_append *append, struct token_place token,
                         struct kernel_status *status) {
    const struct paged_cache *cache = &append->cache;
    int32_t position = rope_position(append, token, paged_fetch_length(cache, token.outer), status);
    if (position < 0)
        return;
    for (int32_t index = 0; index < cache->heads; index++) {
        struct head q = load(append, &append->q, token, index);
        rotate(append, &append->q_gain, position, &q);
        for (int32_t i = 0; i < cache->channels; i++)
            scalar_store(heads_at(&append->q, token, index, i), append->q.dtype, q.channels[i]);
    }
    struct token_place place =
        paged_locate(cache, (struct token_place){token.outer, position}, status);
    for (int32_t index = 0; place.outer != NO_PAGE && index < cache->kv_heads; index++) {
        struct head k = load(append, &append->k, token, index);
        struct head v = load(append, &append->v, token, index);
        rotate(append, &append->k_gain, position, &k);
        for (int32_t i = 0; i < cache->channels; i++) {
            cached_store(&cache->k, place, index, i, k.channels[i]);
            cached_store(&cache->v, place, index, i, v.channels[i]);
        }
    }
}

void rope_append_cpu(const struct launch *launch, struct kernel_status *statuses) {
    for (int job = 0; job < launch->count; job++) {
        const struct rope_append *append = job_parameters(launch->jobs[job]);
        int32_t tokens = append->cache.tokens;
        struct range all = tokens_of_parts(paged_tokens(&append->cache), launch->parts);
        for (int32_t i = (int32_t)all.begin; i < all.end; i++)
            append_token(append, (struct token_place){i / tokens, i % tokens}, &statuses[job]);
    }
}
