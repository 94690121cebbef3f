/* Seeded weights for the tests of packing, and the host's packer to compare others with. */
#pragma once

#include "kernels/packing/source.h"

enum value_order { ROW_MAJOR, TRANSPOSED, PADDED /* and so not aligned */ };

/* What is planted among the values, in several places. */
enum flaw {
    NO_FLAW,
    FLAW_NOT_2_4,
    FLAW_NOT_FINITE,
    FLAW_HUGE,
    FLAW_NAN_SCALE,
    FLAW_ROW_SCALE,
    FLAW_ZERO_POINT
};

struct packing_case {
    const char *name;
    uint64_t checksum; /* of its bytes and its struct packed_weight, if it can be packed */
    int64_t batch, rows, cols;
    bsk_dtype given, format;
    struct {
        int64_t rows, cols; /* 0 if it is dense */
        int percent;
    } blocks;
    int repeats; /* some blocks are given this many more times, and out of order */
    enum value_order order;
    bool two_of_four, prune, stays_sparse, scales, block_scales, zero_points;
    int non_zeros_percent; /* if not 0, a dense source has zeros, and drops them */
    int32_t group_size;
    enum flaw flaw;
    const char *outcome; /* the name of its form, or its error */
};

extern const struct packing_case packing_cases[]; /* the last has no name */
struct packing_case random_packing_case(uint64_t seed);

/* It has passed weight_source_check(). Each tensor is an allocation of just its own extent. */
struct weight_source source_create(const struct packing_case *wanted, uint64_t seed);
void source_free(struct weight_source *source);

/* A packed weight in host memory, or why there is none. Free `packed.data`. */
struct packing_result {
    struct packed_weight packed;
    struct error error;
};

struct packing_result packed_by_host(const struct weight_source *source);
uint64_t packed_checksum(const struct packed_weight *packed);
