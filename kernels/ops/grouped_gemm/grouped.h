/*
 * What the jobs on experts share: products in which each token chooses some matrices of a batch.
 *
 * A choice is one of a token's k experts. A part is a group of the weight's rows, for all of the
 * choices of a chunk of tokens. So a part takes as long however the tokens are spread over the
 * experts, and jobs with few tokens have the same parts, whatever they choose.
 */
#pragma once

#include "kernels/ops/gemm/gemm.h"
#include "kernels/ops/op.h"

#include <assert.h>

enum {
    SKIPPED = -1, /* as an expert */
    GROUPED_MOST_EXPERTS = 4096,
    GROUPED_MOST_K = 64,
    GROUPED_MAX_WIDTH = 1 << 16, /* an expert's rows, or its columns */
    CHUNK_CHOICES = 1 << 15,     /* which are sorted together */
};

static_assert(CHUNK_CHOICES >= GEMM_FEW_TOKENS * GROUPED_MOST_K, "a merged launch is one chunk");

/* The start of such a job's parameters. */
struct routing {
    int32_t tokens, k, experts;
    int32_t chunk_parts;
    struct matrix chosen; /* tokens x k */
};

struct grouped_product {
    const struct packed_weight *weight;
    struct matrix x;    /* for each token, k x depth */
    struct matrix bias; /* experts x features, or NULL data */
};

static inline const struct routing *routing_of(const struct launch *launch, int32_t job) {
    return (const struct routing *)job_parameters(launch->jobs[job]);
}

static inline int64_t chunk_tokens(const struct routing *routing) {
    return CHUNK_CHOICES / routing->k;
}

/* Gives SKIPPED for a bad one, and reports it. */
HOST_DEVICE int32_t checked_expert(int64_t expert, int32_t experts, int32_t token,
                                   struct kernel_status *status) {
    if (expert >= SKIPPED && expert < experts)
        return (int32_t)expert;
    if (!status->fault.kind)
        fault_report(status, FAULT_EXPERT, token, expert, experts);
    return SKIPPED;
}

/* The scales of a row of x, if the weight needs it quantised. */
static inline int32_t scale_groups(const struct packed_weight *weight) {
    return weight->type.block_scaled ? (int32_t)max64(ceil_div(weight->cols, SCALE_BLOCK), 1) : 1;
}

/* The type of x, as the weight's kernels take it. */
static inline bsk_dtype gathered_dtype(const struct grouped_product *product) {
    bsk_dtype dtype = product->weight->type.dtype;
    return dtype_is_8_bit(dtype) ? dtype : product->x.dtype;
}

/* The parts that make this many of a product's outputs. */
static inline int32_t product_parts(const struct grouped_product *product, int64_t outputs) {
    return (int32_t)ceil_div(outputs, product->weight->form.group_rows);
}

/* The outputs that some of those make. */
static inline struct range product_outputs(const struct grouped_product *product, int64_t outputs,
                                           struct range parts) {
    int64_t width = product->weight->form.group_rows;
    return (struct range){parts.begin * width, min64(parts.end * width, outputs)};
}

/* A product's operands, under the names that its job gives them. */
struct grouped_operands {
    const char *weight_name;
    bsk_weight weight;
    struct operand x, bias;
};

BEGIN_C_LINKAGE

/* It leaves `experts` and `chunk_parts` at 0. */
bool grouped_check_routing(const bsk_tensor *chosen, struct routing *routing, struct error *error);

/* The first product of a job sets its number of experts. */
bool grouped_check_product(const struct grouped_operands *operands, struct check_context *context,
                           struct routing *routing, struct grouped_product *product,
                           struct error *error);

/* Sets a job's parts, cost and merge key. `second` may be NULL. */
void grouped_describe_job(const struct routing *routing, const struct grouped_product *first,
                          const struct grouped_product *second, struct job *job);

/* Some gathered rows of x, with their scales if they are quantised. */
struct gathered {
    struct matrix x;
    float *scales;
    int32_t depth, groups; /* as scale_groups() counts them */
};

/* The GEMM from gathered rows to their sums. Its batch is the weight's, and x and y have none. */
struct gemm gathered_gemm(const struct packed_weight *weight, const struct gathered *gathered,
                          int32_t rows, struct matrix sums);

END_C_LINKAGE
