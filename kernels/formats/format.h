/* A weight format's table entry: what it accepts, and how its elements are encoded and decoded. */
#pragma once

#include "kernels/common/operand.h"
#include "kernels/formats/element.h"
#include "kernels/formats/weight.h"

enum { QUANTISED_RUN = 16 }; /* the columns that are quantised together */

/* Part of one row of one matrix. */
struct row_span {
    int64_t matrix, row;
    struct range cols;
};

struct format {
    bsk_dtype dtype;
    const char *capability; /* that a daemon with it announces, or NULL */
    unsigned x_dtypes;
    bool takes_bsr, takes_2_4;
    int64_t max_depth;  /* the greatest depth at which its sums are exact. 0: no limit */
    float largest_code; /* what a row's scale maps its largest magnitude to. 0: it has no scales */

    /* The block scales that quantised values may come with. `dtypes` is 0 if it takes none. */
    struct {
        unsigned dtypes;
        int rows, cols;
    } block_scales;

    /* encode() takes QUANTISED_RUN values, already divided by their row's scale. */
    void (*encode)(const float *values, element *to);
    void (*decode)(const element *from, int count, float *values); /* a K tile's row */

    /*
     * All zeros, unless the format is narrower than any tensor's type. Such a format's codes are
     * given several to a byte of a U8 tensor, with block scales, and both are stored in whole
     * tiles.
     */
    struct {
        int codes_a_byte;
        bool (*read)(const struct matrix *codes, const struct matrix *block_scales,
                     struct row_span span, element *to, struct error *error);
        int tile_bytes;
        void (*write_tile)(const element *elements, uint8_t *to); /* `to` starts as zeros */
        void (*read_tile)(const uint8_t *from, element *elements);
    } narrow;
};

BEGIN_C_LINKAGE

/* In the table's order, and then NULL. */
extern const struct format *const formats[];

/* NULL if no weight has this type. */
const struct format *format_of(bsk_dtype dtype);

END_C_LINKAGE

static inline bool format_is_narrow(const struct format *format) {
    return format->narrow.codes_a_byte > 0;
}

/* Such a weight has no dense form, and each of its K tiles has all of its strips. */
static inline bool type_needs_tiles(struct weight_type type) {
    return type.two_of_four || format_is_narrow(format_of(type.dtype));
}
