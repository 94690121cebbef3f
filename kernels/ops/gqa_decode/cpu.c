#include "kernels/ops/gqa_decode/gqa_decode.h"
#include "kernels/ops/rowwise.h"

/* An online softmax: the weights so far are relative to the largest logit so far. */
struct softmax {
    double largest, weight;
    double sums[PAGED_MOST_CHANNELS];
};

/* Returns the new term's weight. */
static double add_logit(struct softmax *softmax, double logit, int32_t channels) {
    if (logit > softmax->largest) {
        double factor = exp(softmax->largest - logit);
        softmax->largest = logit;
        softmax->weight *= factor;
        for (int32_t i = 0; i < channels; i++)
            softmax->sums[i] *= factor;
    }
    double weight = logit == -INFINITY ? 0 : exp(logit - softmax->largest);
    softmax->weight += weight;
    return weight;
}

/* One head of one query token, which sees the keys before `end`. */
static void attend(const struct gqa_decode *decode, struct token_place token, int32_t head,
                   int32_t end, struct kernel_status *status) {
    const struct paged_cache *cache = &decode->cache;
    int32_t kv_head = head / (cache->heads / cache->kv_heads);
    struct softmax softmax = {-INFINITY};
    float q[PAGED_MOST_CHANNELS] = {0};
    for (int32_t i = 0; i < cache->channels; i++)
        q[i] = scalar_load(heads_at(&decode->q, token, head, i), decode->q.dtype);
    if (decode->sinks.data)
        add_logit(&softmax, rowwise_get(&decode->sinks, 0, head), 0);
    for (int32_t key = end > decode->window ? end - decode->window : 0; key < end; key++) {
        struct token_place place =
            paged_locate(cache, (struct token_place){token.outer, key}, status);
        if (place.outer == NO_PAGE)
            break;
        double product = 0;
        for (int32_t i = 0; i < cache->channels; i++)
            product += (double)q[i] * cached_load(&cache->k, place, kv_head, i);
        double weight = add_logit(&softmax, product * decode->scale, cache->channels);
        for (int32_t i = 0; i < cache->channels; i++)
            softmax.sums[i] += weight * cached_load(&cache->v, place, kv_head, i);
    }
    for (int32_t i = 0; i < cache->channels; i++)
        scalar_store(heads_at(&decode->out, token, head, i), decode->out.dtype,
                     softmax.weight == 0 ? 0 : (float)(softmax.sums[i] / softmax.weight));
}

static void run_part(const struct gqa_decode *decode, int64_t part, struct kernel_status *status) {
    const struct paged_cache *cache = &decode->cache;
    int32_t group = cache->heads / cache->kv_heads;
    int32_t first_head = (int32_t)(part % cache->kv_heads) * group;
    int32_t first = (int32_t)(part / cache->kv_heads) * GQA_CHUNK_SEQUENCES;
    for (int32_t sequence = first; sequence < min64(first + GQA_CHUNK_SEQUENCES, cache->batch);
         sequence++) {
        int32_t earlier =
            paged_length(cache, sequence, paged_fetch_length(cache, sequence), status) -
            cache->tokens;
        for (int32_t token = 0; token < cache->tokens; token++)
            for (int32_t head = first_head; head < first_head + group; head++)
                attend(decode, (struct token_place){sequence, token}, head, earlier + token + 1,
                       status);
    }
}

void gqa_decode_cpu(const struct launch *launch, struct kernel_status *statuses) {
    for (int job = 0; job < launch->count; job++)
        for (int64_t part = launch->parts.begin; part < launch->parts.end; part++)
            run_part(gqa_decode_of(launch, job), part, &statuses[job]);
}
