#include "client/bskctl/conversion.h"

#include "client/files/blocks.h"

bool conversion_read(const struct options *options, struct conversion *conversion,
                     struct error *error) {
    *conversion =
        (struct conversion){.flags = (options->value[OPTION_2_4] ? BSK_WEIGHT_2_4 : 0) |
                                     (options->value[OPTION_PRUNE] ? BSK_WEIGHT_PRUNE : 0)};
    return option_dtype(options, &conversion->dtype, error) &&
           option_sizes(options, OPTION_BLOCK, 2, GEMM_MAX_LENGTH, conversion->block, error);
}

bsk_dtype conversion_half_type(const struct conversion *conversion, bsk_dtype given) {
    return dtype_is_half(conversion->dtype) ? conversion->dtype
           : dtype_is_half(given)           ? given
           : conversion->dtype              ? BSK_BF16
                                            : BSK_F16;
}

bool conversion_apply(const struct conversion *conversion, bsk_weight_spec *spec,
                      struct error *error) {
    bsk_dtype given = spec->dtype ? spec->dtype : spec->values.dtype;
    spec->flags |= conversion->flags;
    if (file_dtype_is_float(given)) {
        spec->dtype = conversion->dtype;
        if (!array_convert(&spec->values, conversion_half_type(conversion, given), error))
            return false;
    } else if (conversion->dtype && conversion->dtype != given) {
        return fail(error, BSK_UNSUPPORTED, "it is quantised to %s already; leave out --dtype",
                    dtype_name(given));
    }
    return !conversion->block[0] ||
           spec_regroup(spec, conversion->block[0], conversion->block[1], error);
}
