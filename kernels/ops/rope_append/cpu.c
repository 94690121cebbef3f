#include "kernels/ops/by_token.h"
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

static void store(const struct paged_cache *cache, const struct cached *to,
                  struct token_place place, int32_t index, struct head head) {
    for (int32_t i = 0; i < cache->channels; i++)
        cached_store(to, place, index, i, head.channels[i]);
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

static void append_token(const void *parameters, int32_t number, struct kernel_status *status) {
    const struct rope_append *append = parameters;
    const struct paged_cache *cache = &append->cache;
    struct token_place token = paged_token(cache, number);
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
        rotate(append, &append->k_gain, position, &k);
        store(cache, &cache->k, place, index, k);
        if (append->v.data)
            store(cache, &cache->v, place, index, load(append, &append->v, token, index));
    }
}

void rope_append_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, append_token);
}
