#include "client/files/groups.h"

#include <inttypes.h>
#include <stdlib.h>

bool groups_read_scales(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    bsk_tensor *scales = &spec->block_scales;
    return layer_read_tensor(layer, layer->scale, scales, error) &&
           (dtype_is_half(scales->dtype) || scales->dtype == BSK_F32 ||
            fail(error, BSK_UNSUPPORTED, "its %s must be F16, BF16 or F32", layer->scale));
}

/*
 * The shapes give the size, because it may differ from layer to layer. If the last group is short,
 * they could hide a size that is not offered, but a configuration with such a size is refused.
 */
bool groups_find_size(const struct layer *layer, int64_t cols, bsk_weight_spec *spec,
                      struct error *error) {
    int64_t groups = spec->block_scales.shape[1];
    bool may_end_short = config_quantisation(&layer->checkpoint->config) != NULL;
    spec->group_size = groups == 1 ? BSK_WHOLE_ROW : 0;
    for (int64_t size = 32; !spec->group_size && size <= 128; size *= 2)
        if (may_end_short ? ceil_div(cols, size) == groups : cols == size * groups)
            spec->group_size = size;
    return spec->group_size ||
           fail(error, BSK_UNSUPPORTED,
                "it has %" PRId64 " scales for a row of %" PRId64
                " columns; bsk takes a group size of 32, 64 or 128, or a whole row",
                groups, cols);
}

void groups_view_as_codes(bsk_weight_spec *spec, int bits, int64_t cols) {
    bsk_tensor *values = &spec->values;
    *values = bsk_matrix(values->data, BSK_U8, values->shape[0], values->shape[1] * WORD_BITS / 8);
    values->shape[1] = cols * bits / 8;
    spec->dtype = bits == 4 ? BSK_INT4 : BSK_I8_A16;
}

/* compressed-tensors once filled the tensor with -1 where there was no order. */
static bool is_in_order(const bsk_tensor *groups, int64_t group_size) {
    bool in_order = true;
    bool is_unset = true;
    for (int64_t col = 0; col < groups->shape[0]; col++) {
        int64_t group = (int64_t)array_get(groups, col);
        in_order &= group == (group_size == BSK_WHOLE_ROW ? 0 : col / group_size);
        is_unset &= group == -1;
    }
    return in_order || is_unset;
}

bool groups_check_order(const struct layer *layer, const char *tensor, int64_t cols,
                        int64_t group_size, struct error *error) {
    bsk_tensor groups;
    if (!checkpoint_has(layer->checkpoint, layer->name, tensor))
        return true;
    if (!layer_read_tensor(layer, tensor, &groups, error))
        return false;
    bool fits = (groups.dtype == BSK_I32 || groups.dtype == BSK_I64) && groups.rank == 1 &&
                groups.shape[0] == cols;
    bool ok = (fits || fail(error, BSK_INVALID, "its %s is %s; it must hold %" PRId64 " integers",
                            tensor, tensor_shape(&groups).text, cols)) &&
              (is_in_order(&groups, group_size) ||
               fail(error, BSK_UNSUPPORTED,
                    "its %s shows activation order (desc_act or actorder), which bsk does not "
                    "support; quantise it without that, or with static groups",
                    tensor));
    free(groups.data);
    return ok;
}

void groups_drop_symmetric_zero_points(bsk_weight_spec *spec, int bits) {
    const uint8_t *points = spec->zero_points.data;
    int64_t count = tensor_elements(&spec->zero_points);
    for (int64_t i = 0; i < count; i++)
        if (points[i] != 1 << (bits - 1))
            return;
    free(spec->zero_points.data);
    spec->zero_points = (bsk_tensor){0};
}
