#include "client/bskctl/bench/layers_check.h"

#include "verify/number.h"

#include <inttypes.h>
#include <math.h>

/* The reference has to prune or quantise a whole row of the weight for each feature. */
enum { SAMPLED_TOKENS = 3, SAMPLED_FEATURES = 6 };

static bool check_written(const struct gemm_problem *token, struct error *error) {
    struct guarded_tensor y;
    bool ok = guarded_download(&token->y, "y", &y, error) &&
              (guarded_is_written(&y) || fail(error, BSK_SYSTEM, "some of y is unwritten, or NaN"));
    guarded_destroy(&y);
    return ok;
}

/* What a quantise job should make of one token. Its divisions are in FP32. */
static void quantise_token(const struct guarded_tensor *x, const struct guarded_tensor *q,
                           const struct guarded_tensor *scales) {
    int64_t depth = x->host.shape[1];
    float largest = 0;
    for (int64_t k = 0; k < depth; k++)
        largest = fmaxf(largest, fabsf((float)guarded_get(x, 0, 0, 0, k)));
    float scale = largest / (q->host.dtype == BSK_I8 ? 127.0F : 448.0F);
    number_store(scales->host.data, BSK_F32, scale);
    for (int64_t k = 0; k < depth; k++)
        number_store(guarded_at(q, 0, 0, 0, k), q->host.dtype,
                     (float)guarded_get(x, 0, 0, 0, k) / scale);
}

/* The reference quantises x for itself, so this checks the quantise job too. */
static bool check_quantised(const struct gemm_problem *token, int64_t stride, struct error *error) {
    const struct memory_target host = {.memory = token->x.target.memory};
    const struct placement plain = {0};
    struct gemm_problem quantised = *token;
    quantised.x = (struct guarded_tensor){0};
    bool ok =
        guarded_create(host, x_dtype(&token->shape), 2, token->x.host.shape, plain, &quantised.x,
                       error) &&
        guarded_create(host, BSK_F32, 3, (int64_t[]){1, 1, 1}, plain, &quantised.x_scales, error);
    if (ok)
        quantise_token(&token->x, &quantised.x, &quantised.x_scales);
    ok = ok && gemm_problem_check(&quantised, stride, error);
    guarded_destroy(&quantised.x);
    guarded_destroy(&quantised.x_scales);
    return ok;
}

/* The features that the reference picks depend on its stride alone, so that varies. */
static bool check_right(const struct gemm_problem *token, struct random *random,
                        struct error *error) {
    int64_t stride = ceil_div(token->shape.features, SAMPLED_FEATURES);
    stride += random_below(random, ceil_div(stride, SAMPLED_FEATURES));
    return dtype_is_8_bit(x_dtype(&token->shape)) ? check_quantised(token, stride, error)
                                                  : gemm_problem_check(token, stride, error);
}

bool sequence_sample(const struct sequence *sequence, int64_t tokens, enum sample_action action,
                     struct error *error) {
    struct random random = {(uint64_t)tokens};
    int64_t samples = min64(SAMPLED_TOKENS, tokens);
    for (size_t index = first_kept_product(sequence); index < sequence->count; index++) {
        for (int64_t i = 0; i < samples; i++) {
            int64_t place = i * (tokens - 1) / max64(samples - 1, 1);
            struct gemm_problem token = gemm_problem_tokens(&sequence->products[index], place, 1);
            if (action == SAMPLE_POISON && !guarded_upload(&token.y, error))
                return false;
            if ((action != SAMPLE_POISON && !check_written(&token, error)) ||
                (action == SAMPLE_RIGHT && !check_right(&token, &random, error)))
                return fail_within(error, "%s gave a wrong result in token %" PRId64,
                                   sequence->format ? "bsk" : "cuBLAS", place);
        }
    }
    return true;
}
