#include "client/files/convention.h"

#include "client/files/bitmask.h"
#include "client/files/groups.h"
#include "client/files/pack_quantized.h"
#include "client/files/qweight.h"

#include <inttypes.h>
#include <math.h>

static bool load_scales(const struct layer *layer, const char *suffix, bsk_tensor *scales,
                        struct error *error) {
    return layer_read_tensor(layer, suffix, scales, error) &&
           ((file_dtype_is_float(scales->dtype) || scales->dtype == FILE_E8M0
                 ? array_convert(scales, BSK_F32, error)
                 : fail(error, BSK_INVALID, "it must hold floats")) ||
            fail_within(error, "%s", suffix));
}

/* ---- NVFP4 ---- */

static bool read_nvfp4(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    const json_t *metadata = layer->checkpoint->metadata;
    spec->dtype = BSK_NVFP4;
    /* ModelOpt writes these only when it reworks an export for ComfyUI, and no more than these. */
    if (json_object_get(metadata, "_quantization_metadata") ||
        json_object_get(metadata, "quantization_config"))
        return fail(
            error, BSK_UNSUPPORTED,
            "the file's header has quantisation metadata, as exports for ComfyUI do, so its "
            "weight_scale may be swizzled; export it without post-processing");
    if (!layer_read_tensor(layer, layer->scale, &spec->block_scales, error))
        return false;
    if (spec->block_scales.dtype != BSK_E4M3)
        return fail(error, BSK_UNSUPPORTED,
                    "its codes have 4 bits but their scales are not F8_E4M3, so it is not NVFP4");
    return load_scales(layer, layer->convention->others[0], &spec->scales, error);
}

/* ModelOpt multiplies by its tensor scale, and compressed-tensors divides. */
static bool read_nvfp4_divided(const struct layer *layer, bsk_weight_spec *spec,
                               struct error *error) {
    if (!read_nvfp4(layer, spec, error))
        return false;
    for (int64_t i = 0; i < tensor_elements(&spec->scales); i++) {
        double divisor = array_get(&spec->scales, i);
        if (!isnormal((float)divisor))
            return fail(error, BSK_INVALID, "its %s is %g, which it cannot be divided by",
                        layer->convention->others[0], divisor);
        array_set(&spec->scales, i, 1 / divisor);
    }
    return true;
}

/* ---- MXFP4 ---- */

static bool read_mxfp4(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    bsk_tensor *scales = &spec->block_scales;
    spec->dtype = BSK_MXFP4;
    if (!layer_read_tensor(layer, layer->scale, scales, error))
        return false;
    scales->dtype = scales->dtype == FILE_E8M0 ? BSK_U8 : scales->dtype;
    return scales->dtype == BSK_U8 ||
           fail(error, BSK_UNSUPPORTED,
                "its scales are neither U8 nor F8_E8M0, so it is not MXFP4");
}

static bool read_mxfp4_blocks(const struct layer *layer, bsk_weight_spec *spec,
                              struct error *error) {
    enum { BLOCK_BYTES = 16 };
    bsk_tensor blocks = spec->values;
    if (tensor_length(&blocks, 1) != BLOCK_BYTES)
        return fail(error, BSK_UNSUPPORTED, "its blocks are %s; an MXFP4 block has %d bytes",
                    tensor_shape(&blocks).text, BLOCK_BYTES);
    blocks.shape[blocks.rank - 2] *= BLOCK_BYTES;
    spec->values = bsk_array(blocks.data, BSK_U8, blocks.rank - 1, blocks.shape);
    return read_mxfp4(layer, spec, error);
}

/* ---- FP8 and INT8 ---- */

static bool are_row_scales(const bsk_tensor *scales, const bsk_tensor *values) {
    int64_t batch = tensor_length(values, 3);
    int64_t rows = tensor_length(values, 2);
    bsk_tensor column = *scales;
    tensor_stand_up(&column);
    bool may_be_for_each_matrix = column.rank == 2 && batch > 1 && column.shape[0] == batch;
    return column.rank <= 3 && tensor_spans(&column, 3, batch) && tensor_spans(&column, 2, rows) &&
           tensor_length(&column, 1) == 1 && !may_be_for_each_matrix;
}

static bool are_block_scales(const bsk_tensor *scales, const bsk_tensor *values) {
    return scales->rank > 1 && tensor_length(scales, 3) == tensor_length(values, 3) &&
           tensor_length(scales, 2) == ceil_div(tensor_length(values, 2), SCALE_BLOCK) &&
           tensor_length(scales, 1) == ceil_div(tensor_length(values, 1), SCALE_BLOCK);
}

static bool read_8_bit_scales(const struct layer *layer, bsk_weight_spec *spec,
                              struct error *error) {
    bsk_tensor *scales = &spec->scales;
    if (!load_scales(layer, layer->scale, scales, error))
        return false;
    /* ModelOpt keeps an axis of length 1 for the rows within a block, and one for the columns. */
    if (scales->rank == 4 && scales->shape[1] == 1 && scales->shape[3] == 1)
        *scales = bsk_matrix(scales->data, BSK_F32, scales->shape[0], scales->shape[2]);
    if (are_row_scales(scales, &spec->values))
        return true;
    bool are_of_groups = spec->values.dtype == BSK_I8 && spec->values.rank == 2 &&
                         scales->rank == 2 && scales->shape[0] == spec->values.shape[0];
    if (!are_of_groups && !are_block_scales(scales, &spec->values))
        return fail(
            error, BSK_UNSUPPORTED,
            "its values are %s and its %s is %s; bsk takes a scale for the tensor, for each "
            "row, or for each 128x128 block",
            tensor_shape(&spec->values).text, layer->scale, tensor_shape(scales).text);
    spec->block_scales = *scales;
    *scales = (bsk_tensor){0};
    if (!are_of_groups)
        return true;
    spec->dtype = BSK_I8_A16;
    return groups_find_size(layer, spec->values.shape[1], spec, error);
}

/* ---- Bitmasks ---- */

static bool read_8_bit_2_4(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    return bitmask_read_2_4(layer, spec, error) && read_8_bit_scales(layer, spec, error);
}

static bool read_8_bit_scattered(const struct layer *layer, bsk_weight_spec *spec,
                                 struct error *error) {
    return bitmask_read_scattered(layer, spec, error) && read_8_bit_scales(layer, spec, error);
}

/* ---- The conventions ---- */

#define SCALES "weight_scale", "weight_scale_inv"
#define BITMASK "bitmask", "shape"

/* Of those that fit a layer, the last counts. */
static const struct convention conventions[] = {
    {"weight"},
    {"weight", BSK_E4M3, {SCALES, "scale"}, {0}, read_8_bit_scales},
    {"weight", BSK_I8, {SCALES}, {0}, read_8_bit_scales},
    {"weight", BSK_U8, {"weight_scale"}, {"weight_scale_2"}, read_nvfp4},
    {"weight_packed", BSK_U8, {"weight_scale"}, {"weight_global_scale"}, read_nvfp4_divided},
    {"weight_packed", BSK_U8, {"weight_scale"}, {0}, read_mxfp4, .scale_types = "U8 F8_E8M0"},
    {"weight_packed",
     BSK_I32,
     {"weight_scale"},
     {"weight_shape"},
     pack_quantized_read,
     {"weight_zero_point", "weight_g_idx"}},
    {"qweight", BSK_I32, {"scales"}, {"qzeros"}, qweight_read, {"g_idx"}, .has_fixed_axes = true},
    {"_blocks", BSK_U8, {"_scales"}, {0}, read_mxfp4_blocks, .has_blocks = true},
    {"blocks", BSK_U8, {"scales"}, {0}, read_mxfp4_blocks, .has_blocks = true},
    {"compressed", BSK_NO_DTYPE, {0}, {BITMASK}, bitmask_read_2_4},
    {"compressed", BSK_E4M3, {SCALES}, {BITMASK}, read_8_bit_2_4},
    {"compressed", BSK_I8, {SCALES}, {BITMASK}, read_8_bit_2_4},
    {"compressed",
     BSK_NO_DTYPE,
     {0},
     {BITMASK, "row_offsets"},
     bitmask_read_scattered,
     .is_flat = true},
    {"compressed",
     BSK_E4M3,
     {SCALES},
     {BITMASK, "row_offsets"},
     read_8_bit_scattered,
     .is_flat = true},
    {"compressed",
     BSK_I8,
     {SCALES},
     {BITMASK, "row_offsets"},
     read_8_bit_scattered,
     .is_flat = true},
    {""},
};

/* A tensor that no convention reads is refused in any case. These let the refusal say what it is.
 */
static const struct {
    const char *tensors, *name;
} unsupported[] = {
    {"qweight qzeros scaled_zeros g_idx", "another layout of GPTQ or AWQ"},
    {"weight_packed weight_shape weight_g_idx", "another layout of pack-quantized"},
    {"*_blocks *_proj_scales", "another layout of MXFP4"},
    {"zero_point zero_points weight_zero_point zeros", "asymmetric quantisation in another layout"},
    {"pre_quant_scale", "a scaled input"},
    {"SCB weight_format absmax quant_map nested_absmax nested_quant_map bitsandbytes__*",
     "bitsandbytes"},
    {"W_q", "HQQ"},
    {"_data _scale _shift", "quanto"},
    {"_weight_*", "torchao"},
    {"scales biases", "group scales in a layout such as MLX's"},
    {"comfy_quant scale_weight scaled_fp8", "ComfyUI's quantisation"},
    {"lora_[AB] lora_[AB].* lora_up lora_up.* lora_down lora_down.* base_layer.*",
     "a LoRA adapter"},
    {"weight_[gv] parametrizations.*", "a parametrisation such as weight norm"},
    {"weight_orig weight_mask", "PyTorch's pruning or spectral norm"},
};

/* Other things than codes are called blocks too, so their type must agree. */
static bool has_values(const struct checkpoint *checkpoint, const char *module,
                       const struct convention *convention) {
    const json_t *entry = checkpoint_entry(checkpoint, module, convention->values);
    return checkpoint_has(checkpoint, module, convention->values) &&
           (!convention->has_blocks || !entry || entry_dtype(entry) == convention->dtype);
}

const char *convention_values(const struct checkpoint *checkpoint, const char *module) {
    for (size_t i = 0; i < COUNT_OF(conventions); i++)
        if (*conventions[i].values && has_values(checkpoint, module, &conventions[i]))
            return conventions[i].values;
    return NULL;
}

bool convention_holds_values(const struct checkpoint *checkpoint, const char *tensor,
                             struct tensor_name *layer) {
    *layer = module_of(tensor);
    if (matches_any("*_blocks", tensor))
        snprintf(layer->text, sizeof layer->text, "%.*s", (int)(strrchr(tensor, '_') - tensor),
                 tensor);
    const char *values = convention_values(checkpoint, layer->text);
    return values && !strcmp(dotted(layer->text, values).text, tensor);
}

static bool scale_type_fits(const struct layer *layer, const struct convention *convention) {
    if (!convention->scale_types)
        return true;
    const json_t *scale = checkpoint_entry(layer->checkpoint, layer->name, convention->scales[0]);
    return scale && matches_any(convention->scale_types, entry_type(scale));
}

static const char *scale_of(const struct layer *layer) {
    const char *const *scales = layer->convention->scales;
    for (size_t i = 0; i < COUNT_OF(layer->convention->scales) && scales[i]; i++)
        if (checkpoint_has(layer->checkpoint, layer->name, scales[i]))
            return scales[i];
    return scales[0];
}

struct layer convention_match(const struct checkpoint *checkpoint, const char *name) {
    const char *values = convention_values(checkpoint, name);
    struct layer layer = {checkpoint, name, values ? values : ""};
    const json_t *entry = checkpoint_entry(checkpoint, name, layer.values);
    bsk_dtype dtype = entry_dtype(entry);
    for (const struct convention *c = conventions; c < conventions + COUNT_OF(conventions); c++) {
        if (!strcmp(c->values, layer.values) && scale_type_fits(&layer, c) &&
            (!c->is_flat || entry_rank(entry) == 1) &&
            (c->dtype ? c->dtype == dtype : file_dtype_is_float(dtype))) {
            layer.convention = c;
            layer.scale = scale_of(&layer);
        }
    }
    return layer;
}

size_t convention_rank(const struct layer *layer) {
    size_t rank = entry_rank(checkpoint_entry(layer->checkpoint, layer->name, layer->values));
    if (layer->convention && layer->convention->is_flat)
        return 2;
    return rank - (rank && layer->convention && layer->convention->has_blocks);
}

bool convention_uses(const struct layer *layer, const char *tensor) {
    const struct convention *convention = layer->convention;
    if (!convention)
        return false;
    const char *used[] = {layer->values,          layer->scale,          convention->others[0],
                          convention->others[1],  convention->others[2], convention->optional[0],
                          convention->optional[1]};
    for (size_t i = 0; i < COUNT_OF(used); i++)
        if (used[i] && !strcmp(used[i], tensor))
            return true;
    return false;
}

const char *convention_unsupported(const char *tensor) {
    for (size_t i = 0; i < COUNT_OF(unsupported); i++)
        if (tail_matches_any(unsupported[i].tensors, tensor))
            return unsupported[i].name;
    return NULL;
}
