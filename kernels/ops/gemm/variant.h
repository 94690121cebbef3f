/* Which kernel runs a product with a packed weight. */
#pragma once

#include "kernels/ops/gemm/gemm.h"

enum { VARIANT_MOST = 12, TUNING_CLASSES = 6 };

/* Lists the variants that can run the weight, and returns their count. */
size_t variant_list(const struct packed_weight *weight, struct card card,
                    const struct variant *list[VARIANT_MOST]);

/* A variant for each class of jobs with more than a few tokens. NULL stands for the default. */
struct tuning {
    const struct variant *by_class[TUNING_CLASSES];
};

/* Sets one class by a variant's name, or "" for the default. False if the weight has no such one.
 */
bool tuning_choose(struct tuning *tuning, int token_class, const struct packed_weight *weight,
                   struct card card, const char *name, size_t length);

/* The reverse. */
static inline const char *tuning_choice(const struct tuning *tuning, int token_class) {
    return tuning->by_class[token_class] ? tuning->by_class[token_class]->name : "";
}

/* The most tokens of a class. The last has all larger jobs too. */
static inline int32_t tuning_class_tokens(int index) {
    return 2 * GEMM_FEW_TOKENS << index;
}

/* Sets the product's variant, and the tile and splits that go with it. */
void variant_choose(struct gemm *gemm, const struct tuning *tuning, struct card card);
