/* One table of GEMM cases, for every format, backend and kernel, with every element checked. */
#pragma once

#include "tests/support/daemon.h"

#define F16 .in = BSK_F16, .out = BSK_F16
#define BF16 .in = BSK_BF16, .out = BSK_BF16
#define SIZE(t, f, d) .tokens = (t), .features = (f), .depth = (d)
#define BLOCKS(r, c, share) .block_rows = (r), .block_cols = (c), .density = (share)
#define USUAL SIZE(264, 256, 256), BLOCKS(128, 128, 0.5)
#define FEW SIZE(24, 250, 2200), BLOCKS(64, 64, 0.6)
#define ODD SIZE(77, 203, 141), BLOCKS(32, 16, 0.4)
#define A_TIMES_B .x.transposed = true, .y.transposed = true

enum { WEIGHT_KINDS = 3 };

struct gemm_case random_case(struct random *random);

/* Runs a problem on the default kernel, and on each that the tuner may choose. */
void run_on_every_kernel(const struct gemm_problem *problem);

struct weight_format {
    enum weight_kind weight;
    struct format_case format;
};

/* Each format, in each structure that it has. */
enum { WEIGHT_FORMAT_COUNT = 22 };
extern const struct weight_format every_weight_format[WEIGHT_FORMAT_COUNT];

/* As run_on_every_kernel() for a case, after changing what its format does not offer. */
void run_format_case(struct memory_target target, struct gemm_case shape, uint64_t seed);

/* As run_with_daemon(): first `test` on each of the table's cases, which is its `*state`. */
int run_with_table(CMUnitTestFunction test, const struct CMUnitTest *others, size_t count,
                   struct memory_target *target);
