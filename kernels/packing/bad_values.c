#include "kernels/packing/bad_values.h"

#include <assert.h>

static_assert(GEMM_MAX_LENGTH <= 1 << POSITION_BITS &&
                  GEMM_MAX_BATCH < 1 << (64 - 2 * POSITION_BITS),
              "a position fits a word, and is never all ones");

static bool fail_at(const struct weight_source *source, struct position at, const char *what,
                    struct error *error) {
    (void)fail(error, BSK_INVALID, "row %d, column %d %s", at.row, at.col, what);
    return source->batch > 1 && fail_within(error, "matrix %d", at.matrix);
}

bool bad_values_report(const struct bad_values *bad, const struct weight_source *source,
                       struct error *error) {
    enum bad_value first = 0;
    for (enum bad_value kind = 1; kind < BAD_VALUE_KINDS; kind++)
        if (bad->first[kind] >> POSITION_BITS > bad->first[first] >> POSITION_BITS)
            first = kind;
    if (!bad->first[first])
        return true;
    uint64_t key = ~bad->first[first];
    uint64_t mask = (1U << POSITION_BITS) - 1;
    struct position at = {(int32_t)(key >> 2 * POSITION_BITS),
                          (int32_t)(key >> POSITION_BITS & mask), (int32_t)(key & mask)};
    switch (first) {
    case SUM_OVERFLOWS:
        return fail(error, BSK_INVALID,
                    "repeated blocks at row %d, column %d add up to more than %s holds", at.row,
                    at.col, dtype_name(source->values.dtype));
    case SCALE_IS_NAN:
        return fail(error, BSK_INVALID, "block_scales has a NaN at row %d, column %d", at.row,
                    at.col / format_of(source->type.dtype)->block_scales.cols);
    case SCALE_NOT_FINITE: return fail_at(source, at, "of block_scales is not finite", error);
    case ZERO_POINT_TOO_LARGE:
        return fail_at(source, at, "of zero_points is more than 15, the largest 4-bit code", error);
    case CODE_IS_NAN: return fail_at(source, at, "is a NaN, which fp8a16 cannot hold", error);
    case THIRD_OF_FOUR:
        return fail_at(source, at,
                       "is a third non-zero among four, so the weight is not 2:4; ask for pruning",
                       error);
    default: return fail_at(source, at, "is not finite, so it cannot be quantised", error);
    }
}
