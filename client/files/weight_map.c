#include "client/files/weight_map.h"

#include "client/files/layer.h"

enum { WEIGHT_MAP_VERSION = 1 };

static void add_place(const struct plain_tensor *plain, const char *weight, int64_t first_row,
                      json_t *tensors) {
    json_object_set_new(tensors, plain->name.text,
                        json_pack("{ss sI sI sb}", "layer", weight, "first_row",
                                  (json_int_t)first_row, "rows", (json_int_t)plain->rows,
                                  "transposed", plain->is_transposed));
}

/* Gives the layer's rows. */
static int64_t add_layer(const struct checkpoint *checkpoint, const char *layer, const char *weight,
                         int64_t first_row, json_t *tensors) {
    struct plain_tensor plain = layer_plain_tensor(checkpoint, layer);
    add_place(&plain, weight, first_row, tensors);
    return min64(plain.rows, GEMM_MAX_LENGTH); /* any more are refused as the layer is read */
}

/* transformers keeps stacked experts as one parameter, which has the weight's name. */
static void add_stack(const struct checkpoint *checkpoint, const char *weight, const json_t *parts,
                      int64_t experts, json_t *tensors) {
    int64_t rows = layer_plain_tensor(checkpoint, json_string_value(json_array_get(parts, 0))).rows;
    struct plain_tensor plain = {dotted(weight, ""),
                                 min64(rows, GEMM_MAX_LENGTH) *
                                     ((int64_t)json_array_size(parts) / experts)};
    add_place(&plain, weight, 0, tensors);
}

bool weight_map_write(const struct checkpoint *checkpoint, json_t *weights, const json_t *stacks,
                      json_t *copies, struct contents *contents, struct error *error) {
    json_t *tensors = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (weights, name, value) {
        int64_t row = 0;
        int64_t experts = json_integer_value(json_object_get(stacks, name));
        if (experts)
            add_stack(checkpoint, name, value, experts, tensors);
        for (size_t i = 0; !experts && i < json_array_size(value); i++)
            row += add_layer(checkpoint, json_string_value(json_array_get(value, i)), name, row,
                             tensors);
    }
    json_object_foreach (copies, name, value)
        add_layer(checkpoint, name, json_string_value(value), 0, tensors);
    json_t *map = json_pack("{si so}", "version", WEIGHT_MAP_VERSION, "tensors", tensors);
    char *text = json_dumps(map, JSON_COMPACT);
    json_decref(map);
    if (!text)
        return fail_no_memory(error);
    *contents = (struct contents){text, strlen(text)};
    return true;
}
