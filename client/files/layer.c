#include "client/files/layer.h"

#include <inttypes.h>
#include <stdlib.h>

/* What a layer's elements may be called. The last is there to be refused. */
enum carrier { WEIGHT, PACKED, COMPRESSED, QWEIGHT, CARRIERS };
static const char *const carriers[] = {"weight", "weight_packed", "compressed", "qweight"};

struct layer {
    const struct checkpoint *checkpoint;
    const char *name;
};

static bool has(struct layer layer, const char *suffix) {
    return checkpoint_has(layer.checkpoint, layer.name, suffix);
}

static bool load(struct layer layer, const char *suffix, bsk_tensor *array, struct error *error) {
    return checkpoint_read(layer.checkpoint, layer.name, suffix, array, error);
}

/* ---- Finding layers ---- */

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool is_carrier(const char *tensor) {
    for (int i = 0; i < CARRIERS; i++)
        if (!strcmp(last_part(tensor), carriers[i]))
            return true;
    return false;
}

static json_t *prefix_of(const char *tensor) {
    return json_stringn(tensor, (size_t)max64(last_part(tensor) - tensor - 1, 0));
}

static enum carrier carrier_of(struct layer layer) {
    enum carrier carrier = WEIGHT;
    while (carrier < CARRIERS && !has(layer, carriers[carrier]))
        carrier++;
    return carrier;
}

/* Such as the scales of a layer. */
static bool is_companion(const struct checkpoint *checkpoint, const char *tensor) {
    json_t *prefix = prefix_of(tensor);
    const char *part = last_part(tensor);
    bool found = prefix &&
                 (strchr(tensor, '.') || !strncmp(part, "weight_", 7) || !strcmp(part, "bitmask") ||
                  !strcmp(part, "shape")) &&
                 carrier_of((struct layer){checkpoint, json_string_value(prefix)}) < CARRIERS;
    json_decref(prefix);
    return found;
}

static bool is_embedding(const char *tensor) {
    return strstr(tensor, "embed") || strstr(tensor, "wte.") || strstr(tensor, "wpe.");
}

json_t *layer_list(const struct checkpoint *checkpoint, bool linear_only) {
    json_t *names = json_array();
    const char *tensor;
    json_t *entry;
    json_object_foreach (checkpoint->tensors, tensor, entry) {
        size_t rank = json_array_size(json_object_get(entry, "shape"));
        if (linear_only ? rank != 2 || !is_carrier(tensor) || is_embedding(tensor)
                        : rank != 2 && rank != 3)
            continue;
        if (is_carrier(tensor))
            json_array_append_new(names, prefix_of(tensor));
        else if (!is_companion(checkpoint, tensor))
            json_array_append_new(names, json_string(tensor));
    }
    return names;
}

json_t *layer_named(const struct checkpoint *checkpoint, const char *key) {
    struct layer layer = {checkpoint, key};
    if (has(layer, ""))
        return is_carrier(key) ? prefix_of(key) : json_string(key);
    return carrier_of(layer) < CARRIERS ? json_string(key) : NULL;
}

/* ---- Reading one ---- */

static bool load_scales(struct layer layer, const char *suffix, bsk_tensor *scales,
                        struct error *error) {
    return load(layer, suffix, scales, error) &&
           ((file_dtype_is_float(scales->dtype)
                 ? array_convert(scales, BSK_F32, error)
                 : fail(error, BSK_INVALID, "it must hold floats")) ||
            fail_within(error, "%s", suffix));
}

/* ModelOpt multiplies by its tensor scale, and compressed-tensors divides. */
static bool read_nvfp4(struct layer layer, bool divides, bsk_weight_spec *spec,
                       struct error *error) {
    spec->dtype = BSK_NVFP4;
    if (!load(layer, "weight_scale", &spec->block_scales, error))
        return false;
    if (spec->block_scales.dtype != BSK_E4M3)
        return fail(error, BSK_UNSUPPORTED,
                    "its codes have 4 bits but their scales are not F8_E4M3, so it is not NVFP4");
    if (!load_scales(layer, divides ? "weight_global_scale" : "weight_scale_2", &spec->scales,
                     error))
        return false;
    for (int64_t i = 0; divides && i < tensor_elements(&spec->scales); i++)
        array_set(&spec->scales, i, 1 / array_get(&spec->scales, i));
    return true;
}

static bool read_8_bit_scales(struct layer layer, bsk_weight_spec *spec, struct error *error) {
    const char *suffix = has(layer, "weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    const bsk_tensor *scales = &spec->scales;
    if (!has(layer, suffix))
        return true;
    if (!load_scales(layer, suffix, &spec->scales, error))
        return false;
    if (scales->rank > 1 && (tensor_length(scales, 1) > 1 ||
                             !tensor_spans(scales, 2, tensor_length(&spec->values, 2)))) {
        spec->block_scales = *scales;
        spec->scales = (bsk_tensor){0};
    }
    return true;
}

static bool expand_row(const bsk_tensor *kept, const bsk_tensor *mask, int64_t row,
                       const bsk_tensor *whole, struct error *error) {
    size_t size = (size_t)file_dtype_size(kept->dtype);
    const uint8_t *bits = (const uint8_t *)mask->data + row * mask->shape[1];
    int64_t used = 0;
    for (int64_t col = 0; col < whole->shape[1]; col++) {
        if (bits[col / 8] >> col % 8 & 1 && used++ < kept->shape[1])
            memcpy((char *)whole->data + (size_t)(row * whole->shape[1] + col) * size,
                   (const char *)kept->data + (size_t)(row * kept->shape[1] + used - 1) * size,
                   size);
    }
    return used == kept->shape[1] ||
           fail(error, BSK_INVALID,
                "row %" PRId64 " of its bitmask has %" PRId64 " bits set, for %" PRId64 " values",
                row, used, kept->shape[1]);
}

static bool check_bitmask(const bsk_tensor *kept, const bsk_tensor *mask, const bsk_tensor *shape,
                          struct error *error) {
    int64_t rows = kept->shape[0];
    int64_t cols = 2 * kept->shape[1];
    bool has_shape = (shape->dtype == BSK_I64 || shape->dtype == BSK_I32) &&
                     tensor_elements(shape) == 2 && array_get(shape, 0) == (double)rows &&
                     array_get(shape, 1) == (double)cols;
    return (kept->rank == 2 && has_shape && mask->dtype == BSK_U8 && mask->rank == 2 &&
            mask->shape[0] == rows && mask->shape[1] == ceil_div(cols, 8)) ||
           fail(error, BSK_INVALID,
                "compressed is %s and bitmask %s; 2:4 needs [rows, cols / 2], U8 [rows, cols / 8], "
                "and a shape that agrees",
                tensor_shape(kept).text, tensor_shape(mask).text);
}

static bool expand_bitmask(struct layer layer, bsk_weight_spec *spec, struct error *error) {
    bsk_tensor kept = spec->values;
    bsk_tensor mask = {0};
    bsk_tensor shape = {0};
    spec->values = (bsk_tensor){0};
    spec->flags |= BSK_WEIGHT_2_4;
    bool ok = load(layer, "bitmask", &mask, error) && load(layer, "shape", &shape, error) &&
              check_bitmask(&kept, &mask, &shape, error) &&
              array_create(kept.dtype, 2, (int64_t[]){kept.shape[0], 2 * kept.shape[1]},
                           &spec->values, error);
    for (int64_t row = 0; ok && row < kept.shape[0]; row++)
        ok = expand_row(&kept, &mask, row, &spec->values, error);
    free(kept.data);
    free(mask.data);
    free(shape.data);
    return ok;
}

/* Leaving any of these out would give wrong numbers. */
static bool refuse_other_conventions(struct layer layer, struct error *error) {
    static const char *const foreign[] = {
        "qweight", "weight_zero_point", "weight_g_idx", "pre_quant_scale",
        "SCB",     "weight.absmax",     "scales",       "scale_weight"};
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (has(layer, foreign[i]))
            return fail(error, BSK_UNSUPPORTED,
                        "it has %s, so it is quantised in a way that bsk does not support",
                        foreign[i]);
    return true;
}

bool layer_read(const struct checkpoint *checkpoint, const char *name, bsk_weight_spec *spec,
                struct error *error) {
    struct layer layer = {checkpoint, name};
    enum carrier carrier = carrier_of(layer);
    const bsk_tensor *values = &spec->values;
    *spec = bsk_dense_spec((bsk_tensor){0});
    if (!refuse_other_conventions(layer, error) ||
        !load(layer, carrier < CARRIERS ? carriers[carrier] : "", &spec->values, error))
        return false;
    if (values->rank != 2 && values->rank != 3)
        return fail(error, BSK_INVALID, "it is %s, which is neither a matrix nor a batch of them",
                    tensor_shape(values).text);
    if (carrier == COMPRESSED && !expand_bitmask(layer, spec, error))
        return false;
    if (values->dtype == BSK_U8)
        return read_nvfp4(layer, carrier == PACKED, spec, error);
    if (dtype_is_8_bit(values->dtype))
        return read_8_bit_scales(layer, spec, error);
    if (!file_dtype_is_float(values->dtype))
        return fail(error, BSK_UNSUPPORTED, "it holds %s, and packed integers are not supported",
                    dtype_name(values->dtype));
    return !(has(layer, "weight_scale") || has(layer, "weight_scale_inv")) ||
           fail(error, BSK_UNSUPPORTED, "it has a weight_scale, but its values are not quantised");
}
