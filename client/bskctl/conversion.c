#include "client/bskctl/conversion.h"

#include "client/files/blocks.h"

static bool read_groups(const struct options *options, struct conversion *conversion,
                        struct error *error) {
    static const char *const names[] = {"32", "64", "128", "row", NULL};
    static const int64_t sizes[] = {32, 64, 128, BSK_WHOLE_ROW};
    int choice = -1;
    if (!option_choice(options, OPTION_GROUP_SIZE, names, &choice, error))
        return false;
    conversion->group_size = choice < 0 ? 0 : sizes[choice];
    conversion->zero_points = options->value[OPTION_ZERO_POINTS] != NULL;
    return (!conversion->group_size && !conversion->zero_points) || conversion->dtype == BSK_INT4 ||
           conversion->dtype == BSK_I8_A16 ||
           fail(error, WRONG_USAGE, "--%s needs --dtype int4 or int8a16",
                conversion->group_size ? "group-size" : "zero-points");
}

bool conversion_read(const struct options *options, struct conversion *conversion,
                     struct error *error) {
    *conversion =
        (struct conversion){.flags = (options->value[OPTION_2_4] ? BSK_WEIGHT_2_4 : 0) |
                                     (options->value[OPTION_PRUNE] ? BSK_WEIGHT_PRUNE : 0) |
                                     (options->value[OPTION_SPARSE] ? BSK_WEIGHT_STORE_SPARSE : 0) |
                                     (options->value[OPTION_DENSE] ? BSK_WEIGHT_STORE_DENSE : 0)};
    if (options->value[OPTION_SPARSE] && options->value[OPTION_DENSE])
        return fail(error, WRONG_USAGE, "give --sparse or --dense, but not both");
    return option_dtype(options, &conversion->dtype, error) &&
           read_groups(options, conversion, error) &&
           option_sizes(options, OPTION_BLOCK, 2, GEMM_MAX_LENGTH, conversion->block, error);
}

bsk_dtype conversion_half_type(const struct conversion *conversion, bsk_dtype given) {
    return dtype_is_half(conversion->dtype) ? conversion->dtype
           : dtype_is_half(given)           ? given
           : conversion->dtype              ? BSK_BF16
                                            : BSK_F16;
}

static bool convert_floats(const struct conversion *conversion, bsk_weight_spec *spec,
                           struct error *error) {
    spec->dtype = conversion->dtype;
    spec->group_size = conversion->group_size;
    spec->flags |= conversion->zero_points ? BSK_WEIGHT_ZERO_POINTS : 0;
    return array_convert(&spec->values, conversion_half_type(conversion, spec->values.dtype),
                         error);
}

/* The codes stay as they are. Those of FP8 and INT8 may be multiplied by a 16-bit x instead. */
static bool keep_codes(const struct conversion *conversion, bsk_weight_spec *spec,
                       struct error *error) {
    bsk_dtype given = spec->dtype ? spec->dtype : spec->values.dtype;
    bsk_dtype wanted = conversion->dtype;
    if ((given == BSK_I8 && wanted == BSK_I8_A16) || (given == BSK_E4M3 && wanted == BSK_E4M3_A16))
        spec->dtype = wanted;
    else if (wanted && wanted != given)
        return fail(error, BSK_UNSUPPORTED, "it is quantised to %s already; leave out --dtype",
                    dtype_name(given));
    if (conversion->group_size &&
        conversion->group_size != (spec->group_size ? spec->group_size : BSK_WHOLE_ROW))
        return fail(error, BSK_UNSUPPORTED,
                    "it is quantised already, with other groups; leave out --group-size");
    return !conversion->zero_points || spec->zero_points.rank ||
           fail(error, BSK_UNSUPPORTED,
                "it is quantised already, with no zero points; leave out --zero-points");
}

bool conversion_apply(const struct conversion *conversion, bsk_weight_spec *spec,
                      struct error *error) {
    if (!conversion_is_plain(conversion)) /* the options overrule a file of scattered non-zeros */
        spec->flags &= ~BSK_WEIGHT_STORE_SPARSE;
    spec->flags |= conversion->flags;
    if (!(file_dtype_is_float(spec->values.dtype) ? convert_floats : keep_codes)(conversion, spec,
                                                                                 error))
        return false;
    return !conversion->block[0] ||
           spec_regroup(spec, conversion->block[0], conversion->block[1], error);
}

bool conversion_is_plain(const struct conversion *conversion) {
    return (!conversion->dtype || dtype_is_half(conversion->dtype)) && !conversion->flags &&
           !conversion->block[0];
}

bool conversion_apply_plain(const struct conversion *conversion, bsk_weight_spec *spec,
                            struct error *error) {
    if (!file_dtype_is_float(spec->values.dtype))
        return true;
    spec->flags &= ~(BSK_WEIGHT_2_4 | BSK_WEIGHT_STORE_SPARSE);
    return array_convert(&spec->values, conversion_half_type(conversion, spec->values.dtype),
                         error);
}
