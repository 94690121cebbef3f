/* One row of a GEMM suite: the product through the daemon, and its peers on the same card. */
#pragma once

#include "client/bskctl/bench/bench.h"

enum { FEW_TOKENS = 128 }; /* up to which memory is the limit */

struct product {
    struct gemm_problem ours;
    struct gemm_problem full;  /* its shape, dense and in 16 bits, if cuBLAS needs that */
    struct gemm_problem plain; /* its blocks in 16 bits, if they have another format */
    const char *kernel;        /* that was forced, or NULL */
    const char *name;          /* of its matrix, or NULL */
};

/* Destroy it even on failure. */
bool product_create(const struct bench *bench, const struct gemm_case *shape, uint64_t seed,
                    struct product *product, struct error *error);
void product_destroy(struct product *product);

/* Adds a row for its first `tokens`. Only an x of 16 bits, not transposed, can have fewer than all.
 */
bool product_measure(const struct bench *bench, const struct product *product, int64_t tokens,
                     json_t *rows, struct error *error);
