#include "client/files/pack_quantized.h"

#include "client/files/groups.h"

#include <inttypes.h>
#include <stdlib.h>

#define ZERO_POINT "weight_zero_point"

/* `weight_shape` gives the columns, and they and the words of a row give the bits. */
static bool read_shape(const struct layer *layer, const bsk_tensor *words, int64_t *cols, int *bits,
                       struct error *error) {
    bsk_tensor shape;
    if (!layer_read_tensor(layer, "weight_shape", &shape, error))
        return false;
    bool agrees = (shape.dtype == BSK_I64 || shape.dtype == BSK_I32) &&
                  tensor_elements(&shape) == 2 && words->rank == 2 &&
                  array_get(&shape, 0) == (double)words->shape[0] && array_get(&shape, 1) >= 0 &&
                  array_get(&shape, 1) <= GEMM_MAX_LENGTH;
    *cols = agrees ? (int64_t)array_get(&shape, 1) : 0;
    free(shape.data);
    if (!agrees)
        return fail(error, BSK_INVALID,
                    "weight_packed is %s; it must be a matrix, and weight_shape must hold its rows "
                    "and its unpacked columns",
                    tensor_shape(words).text);
    bool has_4 = words_for(*cols, 4) == words->shape[1];
    bool has_8 = words_for(*cols, 8) == words->shape[1];
    *bits = has_4 ? 4 : 8;
    return (has_4 != has_8 && *cols * *bits % 8 == 0) ||
           fail(error, BSK_UNSUPPORTED,
                "weight_packed is %s for %" PRId64
                " columns; bsk takes codes of 4 or 8 bits that fill whole bytes",
                tensor_shape(words).text, *cols);
}

static bool read_scales(const struct layer *layer, int64_t cols, bsk_weight_spec *spec,
                        struct error *error) {
    bsk_tensor *scales = &spec->block_scales;
    int64_t rows = spec->values.shape[0];
    if (!groups_read_scales(layer, spec, error))
        return false;
    if (scales->rank != 2 || scales->shape[0] != rows)
        return fail(error, BSK_UNSUPPORTED,
                    "its weight_scale is %s; bsk takes [%" PRId64
                    ", groups], from the strategy group or channel",
                    tensor_shape(scales).text, rows);
    return groups_find_size(layer, cols, spec, error);
}

/* Early versions stored them as signed bytes, and later ones pack them like the codes. */
static bool unpack_zero_points(const bsk_tensor *given, int bits, bsk_weight_spec *spec,
                               struct error *error) {
    int64_t rows = spec->block_scales.shape[0];
    int64_t groups = spec->block_scales.shape[1];
    int codes = WORD_BITS / bits;
    bool is_packed = is_matrix_of(given, BSK_I32, words_for(rows, bits), groups);
    if (!is_packed && !is_matrix_of(given, BSK_I8, rows, groups))
        return fail(error, BSK_INVALID,
                    "its " ZERO_POINT " is %s; it must be I32 [%" PRId64 ", %" PRId64 "]",
                    tensor_shape(given).text, words_for(rows, bits), groups);
    if (!array_create(BSK_U8, 2, spec->block_scales.shape, &spec->zero_points, error))
        return false;
    const uint32_t *words = given->data;
    const int8_t *bytes = given->data;
    uint8_t *to = spec->zero_points.data;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t group = 0; group < groups; group++)
            *to++ = (uint8_t)(is_packed ? word_code(words[row / codes * groups + group], bits,
                                                    (int)(row % codes))
                                        : bytes[row * groups + group] + (1 << (bits - 1)));
    groups_drop_symmetric_zero_points(spec, bits);
    return true;
}

/* True if there are schemes for weights, and each has zero points. */
static bool is_asymmetric(const json_t *settings) {
    bool found = false;
    const char *name;
    json_t *scheme;
    json_object_foreach (json_object_get(settings, "config_groups"), name, scheme) {
        const json_t *weights = json_object_get(scheme, "weights");
        if (json_is_object(weights) && !json_is_false(json_object_get(weights, "symmetric")))
            return false;
        found |= json_is_object(weights);
    }
    return found;
}

static bool read_zero_points(const struct layer *layer, const json_t *settings, int bits,
                             bsk_weight_spec *spec, struct error *error) {
    bsk_tensor given = {0};
    if (!checkpoint_has(layer->checkpoint, layer->name, ZERO_POINT) && !is_asymmetric(settings))
        return true;
    bool ok = layer_read_tensor(layer, ZERO_POINT, &given, error) &&
              unpack_zero_points(&given, bits, spec, error);
    free(given.data);
    return ok;
}

static bool int4_is_2_4(const bsk_weight_spec *spec) {
    const bsk_tensor *values = &spec->values;
    const uint8_t *points = spec->zero_points.data;
    for (int64_t row = 0; row < values->shape[0]; row++) {
        const uint8_t *bytes = (const uint8_t *)values->data + row * values->stride[0];
        for (int64_t at = 0; at + 1 < values->shape[1]; at += 2) {
            int64_t group = spec->group_size == BSK_WHOLE_ROW ? 0 : 2 * at / spec->group_size;
            int zero = points ? points[row * spec->zero_points.shape[1] + group] : 8;
            int non_zeros = 0;
            for (int i = 0; i < 4; i++)
                non_zeros += word_code(bytes[at + i / 2], 4, i % 2) != zero;
            if (non_zeros > 2)
                return false;
        }
    }
    return true;
}

/* A sparsity_config may leave some layers dense, so the codes have the last word. */
static bool is_2_4(const json_t *settings, const bsk_weight_spec *spec) {
    const json_t *sparsity = json_object_get(settings, "sparsity_config");
    return !strcmp(setting_text(sparsity, "sparsity_structure", ""), "2:4") &&
           spec->dtype == BSK_INT4 && int4_is_2_4(spec);
}

bool pack_quantized_read(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    const json_t *settings = config_quantisation(&layer->checkpoint->config);
    int64_t cols;
    int bits;
    if (!read_shape(layer, &spec->values, &cols, &bits, error) ||
        !read_scales(layer, cols, spec, error) ||
        !groups_check_order(layer, "weight_g_idx", cols, spec->group_size, error) ||
        !read_zero_points(layer, settings, bits, spec, error))
        return false;
    groups_view_as_codes(spec, bits, cols);
    spec->flags |= is_2_4(settings, spec) ? BSK_WEIGHT_2_4 : 0;
    return true;
}
