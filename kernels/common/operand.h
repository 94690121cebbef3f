/* A tensor with the name that errors give it, and the checks that many operands need. */
#pragma once

#include "base/tensor.h"

/* Its tensor has passed tensor_measure(). Rank 0 means that it is absent. */
struct operand {
    const char *name;
    bsk_tensor tensor;
};

/* A member of a job or of a weight's source, under its own name. */
#define OPERAND(owner, member) ((struct operand){#member, (owner)->member})

#define DTYPE(dtype) (1U << (dtype))
#define DTYPES_ANY (~0U)
#define DTYPES_HALF (DTYPE(BSK_F16) | DTYPE(BSK_BF16))
#define DTYPES_8_BIT (DTYPE(BSK_E4M3) | DTYPE(BSK_I8))
#define DTYPES_FLOAT (DTYPES_HALF | DTYPE(BSK_F32))
#define DTYPES_INDEX (DTYPE(BSK_I32) | DTYPE(BSK_I64))

/* Checks that it has one of `dtypes`, and from `least_rank` to `most_rank` axes. */
bool operand_expect(const struct operand *operand, unsigned dtypes, int least_rank, int most_rank,
                    struct error *error);

/* Checks the length of each axis that it has. `meaning` names them, as in "[tokens, k]". */
bool operand_expect_lengths(const struct operand *operand, const int64_t *shape,
                            const char *meaning, struct error *error);

/* Checks a norm's epsilon. */
bool check_epsilon(float epsilon, struct error *error);

/* Checks that an 8-bit tensor is contiguous, and that any scales have a shape to suit it. */
bool operand_expect_scaled(const struct operand *codes, struct operand *scales,
                           struct error *error);
