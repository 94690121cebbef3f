/* A struct for each operation, and a function that fills it in. Programs get them from bsk.h. */
#ifndef BSK_JOBS_H
#define BSK_JOBS_H

#include <bsk/types.h>

typedef enum bsk_op {
    BSK_OP_GEMM = 1,
    BSK_OP_MLA_APPEND = 2,
    BSK_OP_MLA_DECODE = 3,
    BSK_OP_MLA_STEP = 4,
    BSK_OP_QUANTISE = 5,
    BSK_OP_RMS_NORM = 6,
    BSK_OP_GATED_GEMM = 7,
    BSK_OP_EMBEDDING = 8,
    BSK_OP_GROUPED_GEMM = 9,
    BSK_OP_MOE = 10,
    BSK_OP_MOE_ROUTE = 11,
    BSK_OP_GATE = 12,
    BSK_OP_ROPE_APPEND = 13,
    BSK_OP_GQA_DECODE = 14,
    BSK_OP_SAMPLE = 15,
    BSK_OP_SPARSE_MLA_DECODE = 16,
    BSK_OP_MLA_ROPE_APPEND = 17,
    BSK_OP_INDEXER_SCORES = 18,
    BSK_OP_TOP_K = 19
} bsk_op;

/* The first member of every job. */
typedef struct bsk_job {
    uint32_t size; /* of the whole job */
    bsk_op op;
} bsk_job;

typedef enum bsk_activation {
    BSK_IDENTITY = 0,
    BSK_RELU = 1,
    BSK_GELU_TANH = 2,
    BSK_SILU = 3
} bsk_activation;

/*
 * Marks the first GEMM of a decoding step. Clients whose steps start on the same weight form a
 * cohort, which the daemon keeps in step so that their jobs share launches.
 */
#define BSK_GEMM_STARTS_STEP 1U

/*
 * Lets an FP8 product keep its sums in the tensor cores, where Hopper holds only 14 bits of them.
 * With many tokens that is faster, and less accurate. It changes no other product.
 */
#define BSK_GEMM_FAST_ACCUMULATION 2U

/*
 * y = activation(alpha * x * transpose(W) + bias + beta * y), summed in FP32.
 * For C = A * B with weight A, pass the transposes of B and C as x and y.
 */
typedef struct bsk_gemm {
    bsk_job job;
    bsk_weight weight; /* W, unless it is... */
    bsk_tensor w;      /* ...dense in the client's memory: [batch,] features, depth */
    bsk_tensor x;      /* [batch,] tokens, depth. In W's type, or for NVFP4 in F16 or BF16 */
    bsk_tensor y;      /* [batch,] tokens, features. F16, BF16 or F32. Not read if beta is 0 */
    bsk_tensor bias;   /* [batch,] features, or none. F16, BF16 or F32 */
    float alpha, beta;
    bsk_activation activation;
    uint32_t flags;
    bsk_tensor x_scales; /* of an 8-bit x, or none. F32: [batch,] tokens or 1, groups of 128 or 1 */
} bsk_gemm;

static inline bsk_gemm bsk_gemm_job(bsk_weight weight, bsk_tensor x, bsk_tensor y) {
    bsk_gemm gemm;
    memset(&gemm, 0, sizeof gemm);
    gemm.job.size = sizeof gemm;
    gemm.job.op = BSK_OP_GEMM;
    gemm.weight = weight;
    gemm.x = x;
    gemm.y = y;
    gemm.alpha = 1;
    return gemm;
}

/*
 * y = activation(gate) * up, where a GEMM's features are the gate's and then as many of up's. It
 * counts as two of a submission's jobs.
 */
typedef struct bsk_gated_gemm {
    bsk_job job;
    const bsk_gemm *gemm; /* with no batch. Its y is room to work in; F32 saves a rounding */
    bsk_tensor y;         /* tokens, half of the features. F16, BF16 or F32 */
    bsk_activation activation;
    uint32_t flags; /* none yet */
} bsk_gated_gemm;

/* SwiGLU. */
static inline bsk_gated_gemm bsk_gated_gemm_job(const bsk_gemm *gemm, bsk_tensor y) {
    bsk_gated_gemm gated;
    memset(&gated, 0, sizeof gated);
    gated.job.size = sizeof gated;
    gated.job.op = BSK_OP_GATED_GEMM;
    gated.gemm = gemm;
    gated.y = y;
    gated.activation = BSK_SILU;
    return gated;
}

/* The gate alone, for a gate and an up that are separate weights. */
typedef struct bsk_gate {
    bsk_job job;
    bsk_tensor x; /* tokens, 2 * width: the gate, and then up. F16, BF16 or F32 */
    bsk_tensor y; /* tokens, width. Likewise */
    bsk_activation activation;
    uint32_t flags; /* none yet */
} bsk_gate;

/* SwiGLU. */
static inline bsk_gate bsk_gate_job(bsk_tensor x, bsk_tensor y) {
    bsk_gate gate;
    memset(&gate, 0, sizeof gate);
    gate.job.size = sizeof gate;
    gate.job.op = BSK_OP_GATE;
    gate.x = x;
    gate.y = y;
    gate.activation = BSK_SILU;
    return gate;
}

/* x first has its mean subtracted, which makes the job a LayerNorm. */
#define BSK_NORM_CENTRED 1U

/* y = x / sqrt(mean(x * x) + epsilon) * gain + bias, for each token. Each is F16, BF16 or F32. */
typedef struct bsk_rms_norm {
    bsk_job job;
    bsk_tensor x, y; /* tokens, width */
    bsk_tensor gain; /* width, or none */
    float epsilon;
    uint32_t flags;
    bsk_tensor bias; /* width, or none */
} bsk_rms_norm;

static inline bsk_rms_norm bsk_rms_norm_job(bsk_tensor x, bsk_tensor gain, float epsilon,
                                            bsk_tensor y) {
    bsk_rms_norm norm;
    memset(&norm, 0, sizeof norm);
    norm.job.size = sizeof norm;
    norm.job.op = BSK_OP_RMS_NORM;
    norm.x = x;
    norm.y = y;
    norm.gain = gain;
    norm.epsilon = epsilon;
    return norm;
}

/*
 * y[t] = row ids[t] of a weight in any format, with its scales applied. The rows of a batch are
 * numbered on from one matrix to the next. An id that is out of range fails the job.
 */
typedef struct bsk_embedding {
    bsk_job job;
    bsk_weight weight;
    bsk_tensor ids; /* tokens. I32 or I64 */
    bsk_tensor y;   /* tokens, the weight's columns. F16, BF16 or F32 */
    uint32_t flags; /* none yet */
} bsk_embedding;

static inline bsk_embedding bsk_embedding_job(bsk_weight weight, bsk_tensor ids, bsk_tensor y) {
    bsk_embedding embedding;
    memset(&embedding, 0, sizeof embedding);
    embedding.job.size = sizeof embedding;
    embedding.job.op = BSK_OP_EMBEDDING;
    embedding.weight = weight;
    embedding.ids = ids;
    embedding.y = y;
    return embedding;
}

/* The scales are an input, and may be one for all tokens. */
#define BSK_QUANTISE_GIVEN_SCALES 1U

/* Makes a GEMM's 8-bit x and x_scales: q = x / scale, with the least scale that fits x into q. */
typedef struct bsk_quantise {
    bsk_job job;
    bsk_tensor x;      /* [batch,] tokens, depth. F16, BF16 or F32 */
    bsk_tensor q;      /* the same shape. E4M3 or I8 */
    bsk_tensor scales; /* [batch,] tokens, groups of 128 or 1. F32 */
    uint32_t flags;
} bsk_quantise;

static inline bsk_quantise bsk_quantise_job(bsk_tensor x, bsk_tensor q, bsk_tensor scales) {
    bsk_quantise quantise;
    memset(&quantise, 0, sizeof quantise);
    quantise.job.size = sizeof quantise;
    quantise.job.op = BSK_OP_QUANTISE;
    quantise.x = x;
    quantise.q = q;
    quantise.scales = scales;
    return quantise;
}

/*
 * Mixture-of-experts layers. An expert is one matrix of a weight's batch, and each token chooses k
 * of them. A choice of -1 is skipped, and any other that is out of range fails the job. For an
 * 8-bit weight, these jobs quantise x themselves.
 */

/* y[t][j] = x[t][j] * transpose(W[e]) + bias[e], where e = experts[t][j]; or zeros if e is -1. */
typedef struct bsk_grouped_gemm {
    bsk_job job;
    bsk_weight weight;  /* experts, features, depth */
    bsk_tensor x;       /* tokens, [k,] depth. F16 or BF16 */
    bsk_tensor experts; /* tokens, k. I32 or I64 */
    bsk_tensor y;       /* tokens, k, features. F16, BF16 or F32 */
    bsk_tensor bias;    /* experts, features, or none. F16, BF16 or F32 */
    uint32_t flags;     /* none yet */
} bsk_grouped_gemm;

static inline bsk_grouped_gemm bsk_grouped_gemm_job(bsk_weight weight, bsk_tensor x,
                                                    bsk_tensor experts, bsk_tensor y) {
    bsk_grouped_gemm gemm;
    memset(&gemm, 0, sizeof gemm);
    gemm.job.size = sizeof gemm;
    gemm.job.op = BSK_OP_GROUPED_GEMM;
    gemm.weight = weight;
    gemm.x = x;
    gemm.experts = experts;
    gemm.y = y;
    return gemm;
}

/* The rows of gate_up alternate between the gate and up, as in gpt-oss. */
#define BSK_MOE_INTERLEAVED 1U

/*
 * y[t] = the sum over j of weights[t][j] * down(activation(gate(x[t])) * up(x[t])), where gate, up
 * and down are those of experts[t][j]; plus beta * y[t].
 */
typedef struct bsk_moe {
    bsk_job job;
    bsk_weight gate_up; /* experts, 2 * inner, hidden: the gate's rows, and then up's */
    bsk_weight down;    /* experts, hidden, inner */
    bsk_tensor x;       /* tokens, hidden. F16 or BF16 */
    bsk_tensor experts; /* tokens, k. I32 or I64 */
    bsk_tensor weights; /* tokens, k. F16, BF16 or F32 */
    bsk_tensor inner;   /* tokens, k, inner, in x's type: room to work in */
    bsk_tensor y;       /* tokens, hidden. F16, BF16 or F32 */
    bsk_tensor gate_up_bias, down_bias; /* experts, rows, or none. F16, BF16 or F32 */
    bsk_activation activation;
    float swiglu_alpha; /* SiLU becomes gate * sigmoid(alpha * gate). Otherwise it must be 1 */
    float swiglu_beta;  /* is added to up, after the limit */
    float swiglu_limit; /* bounds the gate from above, and up from both sides. 0: no limit */
    float beta;         /* with 0, y is not read */
    uint32_t flags;
} bsk_moe;

/* SwiGLU. */
static inline bsk_moe bsk_moe_job(bsk_weight gate_up, bsk_weight down, bsk_tensor x,
                                  bsk_tensor experts, bsk_tensor weights, bsk_tensor inner,
                                  bsk_tensor y) {
    bsk_moe moe;
    memset(&moe, 0, sizeof moe);
    moe.job.size = sizeof moe;
    moe.job.op = BSK_OP_MOE;
    moe.gate_up = gate_up;
    moe.down = down;
    moe.x = x;
    moe.experts = experts;
    moe.weights = weights;
    moe.inner = inner;
    moe.y = y;
    moe.activation = BSK_SILU;
    moe.swiglu_alpha = 1;
    return moe;
}

/* An expert's score is the sigmoid of its logit. Without this, the scores are a softmax. */
#define BSK_ROUTE_SIGMOID 1U

/* The chosen experts' scores are divided by their sum. */
#define BSK_ROUTE_NORMALISE 2U

/* Chooses the k experts with the highest scores, best first. Their weights are score * scale. */
typedef struct bsk_moe_route {
    bsk_job job;
    bsk_tensor logits;  /* tokens, experts. F16, BF16 or F32 */
    bsk_tensor experts; /* tokens, k. I32 or I64 */
    bsk_tensor weights; /* tokens, k. F16, BF16 or F32 */
    bsk_tensor bias;    /* experts, or none. It adds to the scores for the choice alone */
    /* The experts may lie in equal `groups`, of which a token uses only its best `top_groups`. */
    uint32_t groups, top_groups;
    uint32_t group_top_k; /* a group's score is the sum of its best 1 or 2 */
    float scale;
    uint32_t flags;
} bsk_moe_route;

/* The rule of Mixtral, Granite and gpt-oss. */
static inline bsk_moe_route bsk_moe_route_job(bsk_tensor logits, bsk_tensor experts,
                                              bsk_tensor weights) {
    bsk_moe_route route;
    memset(&route, 0, sizeof route);
    route.job.size = sizeof route;
    route.job.op = BSK_OP_MOE_ROUTE;
    route.logits = logits;
    route.experts = experts;
    route.weights = weights;
    route.groups = route.top_groups = route.group_top_k = 1;
    route.scale = 1;
    route.flags = BSK_ROUTE_NORMALISE;
    return route;
}

/*
 * Grouped-query attention on a paged cache, and sampling.
 *
 * Each cache is [pages, page size, kv heads, channels], in the queries' type or in E4M3. A length
 * counts the job's own tokens, which are the last of their sequence. Any that it leaves no room for
 * are padding. A length or a page that is out of range fails the job.
 */

/* Channels 2i and 2i + 1 are a pair. Without this, the pairs are i and i + rotated / 2. */
#define BSK_ROPE_INTERLEAVED 1U

/* Applies any RMSNorms and then RoPE to each head of q and k, and writes k and v to the caches. */
typedef struct bsk_rope_append {
    bsk_job job;
    bsk_tensor q;       /* batch, tokens, heads, channels. F16 or BF16. It changes in place */
    bsk_tensor k, v;    /* batch, tokens, kv heads, channels, in q's type. v may be none */
    bsk_tensor cos_sin; /* positions, rotated: a cosine for each pair, then a sine. Or none */
    bsk_tensor k_cache, v_cache; /* the second is none if v is */
    bsk_tensor page_table;       /* batch, pages. I32 */
    bsk_tensor lengths;          /* batch. I32 */
    bsk_tensor q_gain, k_gain; /* channels, or none for no norm. F16, BF16 or F32, as is cos_sin */
    float epsilon;
    float k_scale, v_scale; /* that an E4M3 cache's codes are multiplied by. Otherwise 1 */
    uint32_t flags;
} bsk_rope_append;

static inline bsk_rope_append bsk_rope_append_job(bsk_tensor q, bsk_tensor k, bsk_tensor v,
                                                  bsk_tensor cos_sin, bsk_tensor k_cache,
                                                  bsk_tensor v_cache, bsk_tensor page_table,
                                                  bsk_tensor lengths) {
    bsk_rope_append append;
    memset(&append, 0, sizeof append);
    append.job.size = sizeof append;
    append.job.op = BSK_OP_ROPE_APPEND;
    append.q = q;
    append.k = k;
    append.v = v;
    append.cos_sin = cos_sin;
    append.k_cache = k_cache;
    append.v_cache = v_cache;
    append.page_table = page_table;
    append.lengths = lengths;
    append.k_scale = append.v_scale = 1;
    return append;
}

/* Causal attention for the last few tokens of each sequence. Padding gives zeros. */
typedef struct bsk_gqa_decode {
    bsk_job job;
    bsk_tensor q; /* batch, up to 16 tokens, heads, channels. F16 or BF16 */
    bsk_tensor k_cache, v_cache;
    bsk_tensor page_table; /* batch, pages. I32 */
    bsk_tensor lengths;    /* batch. I32 */
    bsk_tensor out;        /* as q */
    bsk_tensor sinks;      /* heads, or none: one more logit, with no value. F16, BF16 or F32 */
    float scale;           /* of the logits */
    float k_scale, v_scale;
    uint32_t window; /* a token sees this many keys at most, its own among them. 0: all */
    uint32_t flags;  /* none yet */
} bsk_gqa_decode;

static inline bsk_gqa_decode bsk_gqa_decode_job(bsk_tensor q, bsk_tensor k_cache,
                                                bsk_tensor v_cache, bsk_tensor page_table,
                                                bsk_tensor lengths, float scale, bsk_tensor out) {
    bsk_gqa_decode decode;
    memset(&decode, 0, sizeof decode);
    decode.job.size = sizeof decode;
    decode.job.op = BSK_OP_GQA_DECODE;
    decode.q = q;
    decode.k_cache = k_cache;
    decode.v_cache = v_cache;
    decode.page_table = page_table;
    decode.lengths = lengths;
    decode.scale = scale;
    decode.out = out;
    decode.k_scale = decode.v_scale = 1;
    return decode;
}

/*
 * Draws an id from softmax(logits / temperature), after top-k and then top-p. The seed, a token's
 * row and its counter fix its draw. Logits whose greatest is not finite fail the job.
 */
typedef struct bsk_sample {
    bsk_job job;
    bsk_tensor logits;   /* tokens, ids. F16, BF16 or F32 */
    bsk_tensor ids;      /* tokens. I32 or I64 */
    bsk_tensor counters; /* tokens, or none for zeros. I32. The job adds 1 to each */
    float temperature;   /* 0: take the first of the greatest logits */
    float top_p;
    uint32_t top_k; /* 0: all */
    uint32_t seed;
    uint32_t flags; /* none yet */
} bsk_sample;

/* Greedy. */
static inline bsk_sample bsk_sample_job(bsk_tensor logits, bsk_tensor ids) {
    bsk_sample sample;
    memset(&sample, 0, sizeof sample);
    sample.job.size = sizeof sample;
    sample.job.op = BSK_OP_SAMPLE;
    sample.logits = logits;
    sample.ids = ids;
    sample.top_p = 1;
    return sample;
}

/*
 * Multi-head latent attention. A vector of 576 channels is 512 latent ones, then 64 for RoPE: give
 * it whole, or give the 512 and put the 64 in the tensor named `..._rope`.
 *
 * A cache is [pages, page size, channels]: 576 in the queries' type, or in U8 a whole token of FP8
 * (656 bytes) or NVFP4 (352). Its page size is 1 or a multiple of 16.
 */

/* Writes new tokens into the cache, quantising them if it is quantised. */
typedef struct bsk_mla_append {
    bsk_job job;
    bsk_tensor kv, kv_rope; /* [batch,] tokens, channels. F16 or BF16 */
    bsk_tensor slots; /* [batch,] tokens. I32 or I64: page * page size + place, or -1 to skip */
    bsk_tensor cache, cache_rope;
} bsk_mla_append;

/* The query tokens are the last of each sequence, and see no later one. */
#define BSK_MLA_CAUSAL 1U

/*
 * A sequence's bits do not depend on the rest of the batch, which makes a large batch slower. A job
 * of up to 16 query tokens, with up to 1,024 heads among them, is always so.
 */
#define BSK_MLA_BATCH_INVARIANT 2U

/* A GPU launches the jobs after this one at once, so they may run even if it fails. */
#define BSK_MLA_NO_WAIT 4U

typedef struct bsk_mla_decode {
    bsk_job job;
    bsk_tensor q, q_rope; /* batch, 1 to 8 tokens, 1 to 128 heads, channels. F16 or BF16 */
    bsk_tensor cache, cache_rope;
    bsk_tensor page_table; /* batch, pages. I32 */
    bsk_tensor lengths;    /* batch. I32, counting the query tokens */
    bsk_tensor out;        /* batch, tokens, heads, 512, in q's type */
    bsk_tensor lse;        /* batch, heads, tokens, or none. F32, a natural logarithm */
    float scale;           /* of the logits: the model's own, which is seldom 576^-0.5 */
    uint32_t flags;
} bsk_mla_decode;

static inline bsk_mla_append bsk_mla_append_job(bsk_tensor kv, bsk_tensor slots, bsk_tensor cache) {
    bsk_mla_append append;
    memset(&append, 0, sizeof append);
    append.job.size = sizeof append;
    append.job.op = BSK_OP_MLA_APPEND;
    append.kv = kv;
    append.slots = slots;
    append.cache = cache;
    return append;
}

static inline bsk_mla_decode bsk_mla_decode_job(bsk_tensor q, bsk_tensor cache,
                                                bsk_tensor page_table, bsk_tensor lengths,
                                                float scale, bsk_tensor out) {
    bsk_mla_decode decode;
    memset(&decode, 0, sizeof decode);
    decode.job.size = sizeof decode;
    decode.job.op = BSK_OP_MLA_DECODE;
    decode.q = q;
    decode.cache = cache;
    decode.page_table = page_table;
    decode.lengths = lengths;
    decode.out = out;
    decode.scale = scale;
    decode.flags = BSK_MLA_CAUSAL;
    return decode;
}

/*
 * What a step does before its decode: RoPE on the queries and on the new tokens, any RMSNorm of
 * their latent channels, and the append. Lengths, padding and pairs are as for bsk_rope_append.
 */
typedef struct bsk_mla_rope_append {
    bsk_job job;
    bsk_tensor q_rope; /* batch, tokens, heads, 64, in kv's type; or none. It changes in place */
    bsk_tensor kv, kv_rope; /* batch, tokens, channels. F16 or BF16 */
    bsk_tensor cos_sin;     /* positions, 64: a cosine for each pair, then a sine */
    bsk_tensor cache, cache_rope;
    bsk_tensor page_table; /* batch, pages. I32 */
    bsk_tensor lengths;    /* batch. I32, counting these tokens */
    bsk_tensor gain;       /* 512, or none for no norm. F16, BF16 or F32, as is cos_sin */
    float epsilon;
    uint32_t flags; /* BSK_ROPE_INTERLEAVED */
} bsk_mla_rope_append;

static inline bsk_mla_rope_append bsk_mla_rope_append_job(bsk_tensor q_rope, bsk_tensor kv,
                                                          bsk_tensor cos_sin, bsk_tensor cache,
                                                          bsk_tensor page_table,
                                                          bsk_tensor lengths) {
    bsk_mla_rope_append append;
    memset(&append, 0, sizeof append);
    append.job.size = sizeof append;
    append.job.op = BSK_OP_MLA_ROPE_APPEND;
    append.q_rope = q_rope;
    append.kv = kv;
    append.cos_sin = cos_sin;
    append.cache = cache;
    append.page_table = page_table;
    append.lengths = lengths;
    return append;
}

/*
 * A layer's whole step: the append, each head's query times W_UK, the decode, and each head's
 * result times W_UV. It counts as four of a submission's jobs.
 */
typedef struct bsk_mla_step {
    bsk_job job;
    const bsk_mla_append *append; /* or NULL */
    const bsk_mla_decode *decode; /* with q_rope. Its q and out are room for the step to work in */
    bsk_weight w_uk, w_uv;        /* heads, 512, q's width; and heads, y's width, 512 */
    bsk_tensor q, y;              /* batch, tokens, heads, width: before W_UK, and after W_UV */
} bsk_mla_step;

static inline bsk_mla_step bsk_mla_step_job(const bsk_mla_append *append, bsk_tensor q,
                                            bsk_weight w_uk, const bsk_mla_decode *decode,
                                            bsk_weight w_uv, bsk_tensor y) {
    bsk_mla_step step;
    memset(&step, 0, sizeof step);
    step.job.size = sizeof step;
    step.job.op = BSK_OP_MLA_STEP;
    step.append = append;
    step.decode = decode;
    step.w_uk = w_uk;
    step.w_uv = w_uv;
    step.q = q;
    step.y = y;
    return step;
}

/* Sparse attention, as DeepSeek-V3.2 has it: the indexer's scores, their top k, and the decode. */

/*
 * scores[b][t][i] = the sum over heads of weight * relu(scale * q . key i of sequence b), or -inf
 * for a key that is later than the token. The keys lie in a paged cache of their own.
 */
typedef struct bsk_indexer_scores {
    bsk_job job;
    bsk_tensor q;          /* batch, tokens, up to 128 heads, up to 128 channels. F16 or BF16 */
    bsk_tensor weights;    /* batch, tokens, heads. F16, BF16 or F32 */
    bsk_tensor k_cache;    /* pages, page size, 1, channels, in q's type or in E4M3 */
    bsk_tensor page_table; /* batch, pages. I32 */
    bsk_tensor lengths;    /* batch. I32, counting the query tokens */
    bsk_tensor scores;     /* batch, tokens, the greatest length or more. F32 */
    bsk_tensor k_scales;   /* pages, page size, or none: what each key is multiplied by. F32 */
    float scale;
    uint32_t flags; /* none yet */
} bsk_indexer_scores;

static inline bsk_indexer_scores bsk_indexer_scores_job(bsk_tensor q, bsk_tensor weights,
                                                        bsk_tensor k_cache, bsk_tensor page_table,
                                                        bsk_tensor lengths, float scale,
                                                        bsk_tensor scores) {
    bsk_indexer_scores indexer;
    memset(&indexer, 0, sizeof indexer);
    indexer.job.size = sizeof indexer;
    indexer.job.op = BSK_OP_INDEXER_SCORES;
    indexer.q = q;
    indexer.weights = weights;
    indexer.k_cache = k_cache;
    indexer.page_table = page_table;
    indexer.lengths = lengths;
    indexer.scale = scale;
    indexer.scores = scores;
    return indexer;
}

/*
 * Lists the positions of each token's k greatest scores, in the order of the positions. Of equal
 * scores it takes the earliest. It never takes -inf, and fills up a short list with -1.
 */
typedef struct bsk_top_k {
    bsk_job job;
    bsk_tensor scores;     /* batch, tokens, positions. F16, BF16 or F32 */
    bsk_tensor indices;    /* batch, tokens, k. I32 */
    bsk_tensor lengths;    /* batch, or none. I32. Later positions are not read */
    bsk_tensor page_table; /* batch, pages, or none. I32. With it, the indices are slots */
    uint32_t page_size;    /* 0 if there is no page table */
    uint32_t flags;        /* none yet */
} bsk_top_k;

static inline bsk_top_k bsk_top_k_job(bsk_tensor scores, bsk_tensor indices) {
    bsk_top_k top;
    memset(&top, 0, sizeof top);
    top.job.size = sizeof top;
    top.job.op = BSK_OP_TOP_K;
    top.scores = scores;
    top.indices = indices;
    return top;
}

/* Each query token attends to its own list of slots. The other operands are bsk_mla_decode's. */
typedef struct bsk_sparse_mla_decode {
    bsk_job job;
    bsk_tensor q, q_rope;
    bsk_tensor cache, cache_rope;
    bsk_tensor indices; /* batch, tokens, k. I32: page * page size + place, or -1 to skip */
    bsk_tensor out, lse;
    float scale;
    uint32_t flags; /* BSK_MLA_BATCH_INVARIANT */
} bsk_sparse_mla_decode;

static inline bsk_sparse_mla_decode bsk_sparse_mla_decode_job(bsk_tensor q, bsk_tensor cache,
                                                              bsk_tensor indices, float scale,
                                                              bsk_tensor out) {
    bsk_sparse_mla_decode decode;
    memset(&decode, 0, sizeof decode);
    decode.job.size = sizeof decode;
    decode.job.op = BSK_OP_SPARSE_MLA_DECODE;
    decode.q = q;
    decode.cache = cache;
    decode.indices = indices;
    decode.scale = scale;
    decode.out = out;
    return decode;
}

#endif
