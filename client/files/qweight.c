#include "client/files/qweight.h"

#include "client/files/groups.h"
#include "client/files/names.h"

#include <stdlib.h>

enum { AWQ_BITS = 4, AWQ_CODES = WORD_BITS / AWQ_BITS };

/* A word of AWQ's has its four even outputs first, and then the odd ones. */
static int awq_place(int64_t output) {
    return (int)(output % AWQ_CODES / 2 + output % 2 * (AWQ_CODES / 2));
}

static bool refuse_shapes(const bsk_weight_spec *spec, const bsk_tensor *zeros, const char *layout,
                          struct error *error) {
    return fail(error, BSK_UNSUPPORTED, "qweight is %s, qzeros %s and scales %s; %s",
                tensor_shape(&spec->values).text, tensor_shape(zeros).text,
                tensor_shape(&spec->block_scales).text, layout);
}

static bool zeros_fit(const bsk_tensor *zeros, const bsk_tensor *scales, int bits) {
    return scales->rank == 2 &&
           is_matrix_of(zeros, BSK_I32, scales->shape[0], words_for(scales->shape[1], bits));
}

/* Gives the spec its scales and zero points as [out, groups], and its group size. */
static bool read_groups(const struct layer *layer, const bsk_tensor *zeros, int bits, bool is_awq,
                        int64_t cols, bsk_weight_spec *spec, struct error *error) {
    const bsk_tensor *scales = &spec->block_scales;
    if (!array_transpose(&spec->block_scales, error) ||
        !array_create(BSK_U8, 2, scales->shape, &spec->zero_points, error))
        return false;
    const uint32_t *words = zeros->data;
    uint8_t *to = spec->zero_points.data;
    int codes = WORD_BITS / bits;
    for (int64_t row = 0; row < scales->shape[0]; row++)
        for (int64_t group = 0; group < scales->shape[1]; group++)
            *to++ = word_code(words[group * zeros->shape[1] + row / codes], bits,
                              is_awq ? awq_place(row) : (int)(row % codes));
    groups_drop_symmetric_zero_points(spec, bits);
    return groups_find_size(layer, cols, spec, error) &&
           groups_check_order(layer, "g_idx", cols, spec->group_size, error);
}

/* ---- AWQ ---- */

/* From words [out / 8, in] to codes [out, in / 2]. */
static bool unpack_awq(bsk_tensor *values, struct error *error) {
    int64_t cols = values->shape[1];
    bsk_tensor made;
    if (!array_create_huge(BSK_U8, 2, (int64_t[]){values->shape[0] * AWQ_CODES, cols / 2}, &made,
                           error))
        return false;
    uint8_t *to = made.data;
    for (int64_t row = 0; row < made.shape[0]; row++) {
        const uint32_t *words = (const uint32_t *)values->data + row / AWQ_CODES * cols;
        int place = awq_place(row);
        for (int64_t col = 0; col < cols; col += 2)
            *to++ = (uint8_t)(word_code(words[col], AWQ_BITS, place) |
                              word_code(words[col + 1], AWQ_BITS, place) << AWQ_BITS);
    }
    free(values->data);
    *values = made;
    return true;
}

static bool read_awq(const struct layer *layer, const bsk_tensor *zeros, bsk_weight_spec *spec,
                     struct error *error) {
    int64_t cols = spec->values.shape[0];
    if (!zeros_fit(zeros, &spec->block_scales, AWQ_BITS) || spec->values.rank != 2 || cols % 2 ||
        spec->values.shape[1] * AWQ_CODES != spec->block_scales.shape[1])
        return refuse_shapes(spec, zeros,
                             "AWQ's GEMM version has [in, out / 8] with an even in, "
                             "[groups, out / 8] and [groups, out]",
                             error);
    spec->dtype = BSK_INT4;
    return read_groups(layer, zeros, AWQ_BITS, true, cols, spec, error) &&
           array_transpose(&spec->values, error) && unpack_awq(&spec->values, error);
}

/* ---- GPTQ ---- */

/* meta.quantizer is a text or a list, such as ["optimum:2.1.0", "gptqmodel:5.8.0"]. */
static bool written_by_gptqmodel(const json_t *settings) {
    const json_t *writers = json_object_get(json_object_get(settings, "meta"), "quantizer");
    size_t count = json_is_array(writers) ? json_array_size(writers) : 1;
    for (size_t i = 0; i < count; i++) {
        const char *writer =
            json_string_value(json_is_array(writers) ? json_array_get(writers, i) : writers);
        if (writer && matches_any("gptqmodel:*", writer))
            return true;
    }
    return false;
}

/*
 * GPTQ's first format stores each zero point less 1, so a zero point of 0 wraps around. GPTQModel
 * subtracts from whole words, so such a field has borrowed from the next.
 */
static void add_one_to_zeros(const json_t *settings, const bsk_tensor *zeros, int bits) {
    bool borrowed = written_by_gptqmodel(settings);
    uint32_t ones = UINT32_MAX / ((1U << bits) - 1);
    uint32_t tops = borrowed ? 0 : ones << (bits - 1); /* kept out of the sum, to stop carries */
    uint32_t *words = zeros->data;
    int64_t count = tensor_elements(zeros);
    for (int64_t i = 0; i < count; i++)
        words[i] = ((words[i] & ~tops) + ones) ^ (words[i] & tops);
}

/* A layer may have other bits than the checkpoint's. 0 if the shapes fit neither 4 nor 8. */
static int gptq_bits(const json_t *settings, const bsk_tensor *zeros, const bsk_tensor *scales) {
    int usual = json_integer_value(json_object_get(settings, "bits")) == 8 ? 8 : 4;
    int other = usual == 8 ? 4 : 8;
    return zeros_fit(zeros, scales, usual) ? usual : zeros_fit(zeros, scales, other) ? other : 0;
}

static bool read_gptq(const struct layer *layer, const json_t *settings, const bsk_tensor *zeros,
                      bsk_weight_spec *spec, struct error *error) {
    int bits = gptq_bits(settings, zeros, &spec->block_scales);
    if (!bits || spec->values.rank != 2 || spec->values.shape[1] != spec->block_scales.shape[1])
        return refuse_shapes(spec, zeros,
                             "GPTQ with B bits has [in * B / 32, out], [groups, out * B / 32] and "
                             "[groups, out], and bsk takes 4 or 8 bits",
                             error);
    int64_t cols = spec->values.shape[0] * WORD_BITS / bits;
    const char *format =
        setting_text(settings, "checkpoint_format", setting_text(settings, "format", "gptq"));
    if (matches_any("gptq", format))
        add_one_to_zeros(settings, zeros, bits);
    if (!read_groups(layer, zeros, bits, false, cols, spec, error) ||
        !array_transpose(&spec->values, error))
        return false;
    groups_view_as_codes(spec, bits, cols);
    return true;
}

bool qweight_read(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    const struct config *config = &layer->checkpoint->config;
    const char *method = config_method(config);
    bsk_tensor zeros = {0};
    if (!matches_any("gptq awq", method))
        return fail(error, BSK_UNSUPPORTED,
                    "it has qweight, as in GPTQ or AWQ; bsk needs a config.json beside it, whose "
                    "quantization_config has the quant_method gptq or awq");
    bool ok = groups_read_scales(layer, spec, error) &&
              layer_read_tensor(layer, "qzeros", &zeros, error) &&
              (matches_any("awq", method)
                   ? read_awq(layer, &zeros, spec, error)
                   : read_gptq(layer, config_quantisation(config), &zeros, spec, error));
    free(zeros.data);
    return ok;
}
