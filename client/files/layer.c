#include "client/files/layer.h"

#include "client/files/conv1d.h"
#include "client/files/experts.h"

static bool require(const struct layer *layer, const char *tensor, struct error *error) {
    return !tensor || checkpoint_require(layer->checkpoint, layer->name, tensor, error);
}

static bool check_parts(const struct layer *layer, const json_t *values, struct error *error) {
    if (!layer->convention && dtype_is_8_bit(entry_dtype(values)))
        return fail(
            error, BSK_UNSUPPORTED,
            "it holds %s, and bsk reads 8-bit values only as a layer's weight, with a scale",
            entry_type(values));
    if (!layer->convention)
        return fail(error, BSK_UNSUPPORTED, "its type, %s, is not supported", entry_type(values));
    if (layer->checkpoint->may_lack_tensors && entry_dtype(values) == BSK_I8)
        return fail(
            error, BSK_NOT_FOUND,
            "it holds I8, and another shard may hold its zero point; give the whole folder");
    const char *optional = layer->convention->optional[0];
    if (layer->checkpoint->may_lack_tensors && optional &&
        !checkpoint_has(layer->checkpoint, layer->name, optional))
        return fail(error, BSK_NOT_FOUND, "another shard may hold its %s; give the whole folder",
                    optional);
    bool has_all = require(layer, layer->scale, error);
    for (size_t i = 0; has_all && i < COUNT_OF(layer->convention->others); i++)
        has_all = require(layer, layer->convention->others[i], error);
    if (has_all)
        return true;
    struct error lack = *error;
    return fail(error, lack.code, "it has %s, but %s", layer->values, lack.text);
}

static bool check(const struct layer *layer, bool *is_transposed, struct error *error) {
    const json_t *values = checkpoint_entry(layer->checkpoint, layer->name, layer->values);
    size_t rank = convention_rank(layer);
    *is_transposed = is_transposed_experts(layer->checkpoint, layer->name);
    if (!require(layer, layer->values, error))
        return false;
    if (rank != 2 && rank != 3)
        return fail(error, BSK_INVALID,
                    "it is of rank %zu, so neither a matrix nor a batch of them", rank);
    /* 8-bit values with nothing else in their file have no scale to lose. */
    if (checkpoint_is_one_array(layer->checkpoint) && dtype_is_8_bit(entry_dtype(values)))
        return true;
    if (!check_parts(layer, values, error) ||
        (rank == 2 && *layer->values && !layer->convention->has_fixed_axes &&
         !conv1d_recognise(layer->checkpoint, layer->name, is_transposed, error)))
        return false;
    return !*is_transposed || !layer->convention->read ||
           fail(error, BSK_UNSUPPORTED,
                "it is a Conv1D, stored as [in, out], and bsk reads those only as plain floats");
}

bool layer_check(const struct checkpoint *checkpoint, const char *name, struct error *error) {
    struct layer layer = convention_match(checkpoint, name);
    bool is_transposed;
    return check(&layer, &is_transposed, error);
}

bool layer_has_floats(const struct checkpoint *checkpoint, const char *name) {
    struct layer layer = convention_match(checkpoint, name);
    return file_dtype_is_float(entry_dtype(checkpoint_entry(checkpoint, name, layer.values)));
}

/*
 * gpt-oss's experts are parameters, not modules. Where their tensors are named as transformers
 * names them, the unquantised ones are [experts, in, out].
 */
struct plain_tensor layer_plain_tensor(const struct checkpoint *checkpoint, const char *name) {
    struct layer layer = convention_match(checkpoint, name);
    const json_t *values = checkpoint_entry(checkpoint, name, layer.values);
    size_t rank = convention_rank(&layer);
    int64_t rows = entry_length(values, rank - 2);
    bool is_conv1d = false;
    struct error in_doubt;
    if (layer.convention && layer.convention->has_blocks)
        return (struct plain_tensor){dotted(name, ""), rows, *layer.values == '_'};
    if (is_transposed_experts(checkpoint, name))
        return (struct plain_tensor){dotted(name, ""), entry_length(values, 2), true};
    if (rank == 2)
        conv1d_recognise(checkpoint, name, &is_conv1d, &in_doubt);
    if (layer.convention && layer.convention->has_fixed_axes)
        rows = entry_length(checkpoint_entry(checkpoint, name, layer.scale), 1);
    else if (layer.convention && layer.convention->is_flat)
        rows = entry_length(checkpoint_entry(checkpoint, name, "bitmask"), 0);
    else if (is_conv1d)
        rows = entry_length(values, 1);
    return (struct plain_tensor){dotted(name, "weight"), rows, is_conv1d};
}

int64_t layer_bytes(const struct checkpoint *checkpoint, const char *name) {
    struct layer layer = convention_match(checkpoint, name);
    if (layer.convention && layer.convention->is_flat) /* about, once it is expanded */
        return 16 * entry_bytes(checkpoint_entry(checkpoint, name, "bitmask"));
    return entry_bytes(checkpoint_entry(checkpoint, name, layer.values));
}

bool layer_read(const struct checkpoint *checkpoint, const char *name, bsk_weight_spec *spec,
                struct error *error) {
    struct layer layer = convention_match(checkpoint, name);
    bool is_transposed;
    *spec = bsk_dense_spec((bsk_tensor){0});
    if (!check(&layer, &is_transposed, error) ||
        !checkpoint_read(checkpoint, name, layer.values, &spec->values, error))
        return false;
    if (is_transposed)
        return array_transpose(&spec->values, error);
    return checkpoint_is_one_array(checkpoint) || !layer.convention->read ||
           layer.convention->read(&layer, spec, error);
}
