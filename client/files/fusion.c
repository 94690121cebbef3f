#include "client/files/fusion.h"

#include "base/macros.h"
#include "client/files/names.h"

/* By the last parts of their names. */
static const struct fusion {
    const char *whole, *parts[MOST_FUSED_LAYERS];
    bool is_mla;
} fusions[] = {{"qkv_proj", {"q_proj", "k_proj", "v_proj"}},
               {"qkv_a_proj", {"q_proj", "kv_a_proj_with_mqa"}, true},
               {"qkv_a_proj", {"q_a_proj", "kv_a_proj_with_mqa"}, true},
               {"gate_up_proj", {"gate_proj", "up_proj"}}};

/* It changes nothing unless the module has every part. */
static bool fuse(json_t *weights, const char *module, const struct fusion *fusion,
                 struct error *error) {
    struct tensor_name whole = dotted(module, fusion->whole);
    size_t count = 0;
    for (; count < MOST_FUSED_LAYERS && fusion->parts[count]; count++)
        if (!json_object_get(weights, dotted(module, fusion->parts[count]).text))
            return true;
    if (json_object_get(weights, whole.text))
        return fail(error, BSK_INVALID, "it has a layer \"%s\" already; leave out --fuse",
                    whole.text);
    json_t *parts = json_array();
    for (size_t i = 0; i < count; i++) {
        struct tensor_name part = dotted(module, fusion->parts[i]);
        json_array_append_new(parts, json_string(part.text));
        json_object_del(weights, part.text);
    }
    return !json_object_set_new(weights, whole.text, parts) || fail_no_memory(error);
}

bool fusion_group_layers(json_t *weights, bool with_mla, struct error *error) {
    json_t *before = json_copy(weights);
    bool ok = before || fail_no_memory(error);
    const char *layer;
    json_t *unused;
    json_object_foreach (before, layer, unused)
        for (size_t i = 0; ok && i < COUNT_OF(fusions); i++)
            ok = (fusions[i].is_mla && !with_mla) ||
                 fuse(weights, module_of(layer).text, &fusions[i], error);
    json_decref(before);
    return ok;
}
