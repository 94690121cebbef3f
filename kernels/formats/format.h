/* A weight format's table entry: what it accepts, and how its elements are encoded and decoded. */
#pragma once

#include "kernels/common/operand.h"
#include "kernels/formats/codec.h"
#include "kernels/formats/strips.h"

struct format {
    bsk_dtype dtype;
    const char *capability; /* that a daemon with it announces, or NULL */
    unsigned x_dtypes;
    bool takes_bsr, takes_2_4;
    int64_t max_depth;  /* the greatest depth at which its sums are exact. 0: no limit */
    float largest_code; /* what a row's scale maps its largest magnitude to. 0: none, or grouped */

    /* The block scales that quantised values may come with. `dtypes` is 0 if it takes none. */
    struct {
        unsigned dtypes;
        int rows, cols; /* with no columns, a block is a group of the size that was asked for */
    } block_scales;

    int32_t group_sizes[5]; /* that may be asked for: the default, any others, and then 0 */
    bool takes_zero_points;

    struct codec (*codec)(void);
    void (*decode)(const element *from, int count, float *values); /* a row of its strips */

    /*
     * All zeros, unless the format is narrower than its x. Such a format's codes and block scales
     * are stored together, in whole tiles.
     */
    struct {
        unsigned dtypes;  /* of the tensor that gives its codes */
        int codes_a_byte; /* if that is U8 */
        int (*tile_bytes)(struct weight_type type);
        void (*decode_tile)(struct weight_type type, const uint8_t *from, struct decoded_tile to);
    } narrow;
};

BEGIN_C_LINKAGE

/* In the table's order, and then NULL. */
extern const struct format *const formats[];

/* NULL if no weight has this type. */
const struct format *format_of(bsk_dtype dtype);

/* Its place in the table, which must have it. */
int format_index(bsk_dtype dtype);

END_C_LINKAGE

static inline bool format_is_narrow(const struct format *format) {
    return format->narrow.dtypes != 0;
}

/* Such a weight has no dense form, and each of its K tiles has all of its strips. */
static inline bool type_needs_tiles(struct weight_type type) {
    return type.two_of_four || format_is_narrow(format_of(type.dtype));
}
