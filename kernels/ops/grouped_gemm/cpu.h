/*
 * Grouped products on the CPU. The choices of all of a launch's jobs are sorted by expert. A tile
 * gathers the x of some that have one expert, and the GEMM's own code multiplies it.
 */
#pragma once

#include "kernels/formats/element.h"
#include "kernels/ops/grouped_gemm/grouped.h"

struct choice {
    int32_t expert; /* a bad one has become SKIPPED */
    int32_t job, token, slot;
    int32_t place; /* before the sort, which is by job, then token, then slot */
};

/* A launch, as it runs one chunk of tokens. */
struct grouped_cpu {
    const struct launch *launch;
    struct choice *choices; /* the skipped ones come first */
    int32_t count, skipped;
    element *x; /* these three are a tile's */
    float *x_scales, *sums;
    float *outputs; /* FINE_GROUP for each choice, for the operation's own use */
};

struct expert_tile {
    const struct choice *choices;
    int32_t count;
    const struct grouped_product *products; /* each job's */
    struct gemm gemm;
};

/* Calls `run_part` with each of the launch's parts, numbered within its chunk. */
void grouped_run_cpu(const struct launch *launch, struct kernel_status *statuses, int64_t max_width,
                     void (*run_part)(const struct grouped_cpu *cpu, struct range part));

/* Moves on to the next tile, and gathers its x. Before the first, only `products` is set. */
bool tile_next(const struct grouped_cpu *cpu, struct expert_tile *tile);

void tile_multiply(const struct expert_tile *tile, struct range features);

/* Of the tile's `index`th choice, with the bias, once the feature has been multiplied. */
float tile_result(const struct expert_tile *tile, int32_t index, int64_t feature);
