/*
 * Grouped products on a GPU. A launch runs in passes, each over as many choices as scratch memory
 * has room for. The kernels of a pass are:
 *
 *   sort      gives each choice a row, in the order of the experts, and lists the GEMM's tiles
 *   gather    copies each choice's x to its row, and quantises it if the weight needs that
 *   the GEMM  the weight's own kernel, which writes a row of sums for each
 *   combine   takes the sums back to their tokens
 *
 * Rows come in any order within an expert, since a row's sums do not depend on its place.
 */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/packed/expert_tiles.h"
#include "kernels/ops/grouped_gemm/grouped.h"
#include "kernels/ops/grouped_gemm/tiling.h"

struct __attribute__((aligned(8))) sorted_choice {
    int32_t row, expert; /* with an expert of SKIPPED, it has no row */
};

/* A pass's choices are numbered by job, then token, then slot. */
struct choices {
    struct sorted_choice *sorted;
    int32_t count;
    int32_t first_token; /* of each job */
    struct {
        int32_t k, tokens;
    } jobs[MERGED_JOBS];
};

struct pass {
    const struct gpu_context *context;
    struct launch launch; /* its jobs, and its parts of their chunk */
    struct kernel_status *statuses;
    struct choices choices;
    int32_t tokens; /* of all its jobs */
    struct tiling tiling;
    struct expert_tiles tiles;
    bsk_dtype sums_dtype;
    char *x, *sums; /* its products take turns at these */
    float *scales;
};

/* What pass_launch_all() needs to know of an operation, as its first job has it. */
struct grouped_op {
    const struct grouped_product *first, *second; /* the same, if it has one product */
    bsk_dtype y_dtype;
    bool (*run)(const struct pass *pass, struct error *error); /* what follows the sort */
};

/* A job's operands for the combine kernel. With no weights, each choice has its own row of y. */
struct combined {
    struct matrix bias, weights;
    struct matrix y; /* a matrix for each token */
    float beta;      /* of y's old values */
};

/* The GEMM adds a lone job's bias, before its sums are rounded. Merged jobs' sums are in FP32. */
static inline struct matrix bias_after_gemm(const struct pass *pass,
                                            const struct grouped_product *product) {
    const struct matrix none = {NULL};
    return pass->launch.count > 1 ? product->bias : none;
}

BEGIN_C_LINKAGE

bool pass_launch_all(const struct gpu_context *context, const struct launch *launch,
                     struct kernel_status *statuses, const struct grouped_op *op,
                     struct error *error);

/* Where a product has its rows of x, and of sums. Both are padded to whole runs of 16. */
struct gathered pass_x(const struct pass *pass, const struct grouped_product *product);
struct matrix pass_sums(const struct pass *pass, const struct grouped_product *product);

bool pass_sort(const struct pass *pass, struct error *error);

/* `products` has each job's. */
bool pass_gather(const struct pass *pass, const struct grouped_product *products,
                 struct error *error);
bool pass_multiply(const struct pass *pass, const struct grouped_product *product,
                   struct range features, struct error *error);
bool pass_combine(const struct pass *pass, const struct combined *jobs, struct matrix sums,
                  struct range features, struct error *error);

END_C_LINKAGE
