#include "client/bskctl/recipe.h"

#include "client/files/blocks.h"

bool recipe_read(const struct options *options, struct recipe *recipe, struct error *error) {
    *recipe = (struct recipe){.flags = (options->value[OPTION_2_4] ? BSK_WEIGHT_2_4 : 0) |
                                       (options->value[OPTION_PRUNE] ? BSK_WEIGHT_PRUNE : 0)};
    return option_dtype(options, &recipe->dtype, error) &&
           option_sizes(options, OPTION_BLOCK, 2, GEMM_MAX_LENGTH, recipe->block, error);
}

bsk_dtype recipe_half_type(const struct recipe *recipe, bsk_dtype given) {
    return dtype_is_half(recipe->dtype) ? recipe->dtype
           : dtype_is_half(given)       ? given
           : recipe->dtype              ? BSK_BF16
                                        : BSK_F16;
}

bool recipe_apply(const struct recipe *recipe, bsk_weight_spec *spec, struct error *error) {
    bsk_dtype given = spec->dtype ? spec->dtype : spec->values.dtype;
    spec->flags |= recipe->flags;
    if (file_dtype_is_float(given)) {
        spec->dtype = recipe->dtype;
        if (!array_convert(&spec->values, recipe_half_type(recipe, given), error))
            return false;
    } else if (recipe->dtype && recipe->dtype != given) {
        return fail(error, BSK_UNSUPPORTED, "it is quantised to %s already; leave out --dtype",
                    dtype_name(given));
    }
    return !recipe->block[0] || spec_regroup(spec, recipe->block[0], recipe->block[1], error);
}
