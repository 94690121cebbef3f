#include "client/files/config.h"

#include "base/macros.h"
#include "client/files/input.h"
#include "client/files/names.h"

#include <stdlib.h>

#define MODEL_FILE "config.json"
#define MODELOPT_FILE "hf_quant_config.json"

/* The keys that quantisation settings lie under, at any depth. */
#define SECTIONS "quantization_config compression_config quantization sparsity_config"

/*
 * Every setting that bsk understands, by the tail of its path. Both columns are shell patterns. A
 * setting that is absent, null or empty is off, and so is an unknown one that is false.
 */
static const struct setting {
    const char *paths;
    const char *values; /* NULL: it has no bearing on what the stored weights mean */
} settings[] = {
    {"quant_method", "fp8 fbgemm_fp8 compressed-tensors sparseml modelopt modelopt_fp[48]"},

    /* Which layers are quantised. Their tensors show that too. */
    {"ignore ignored_layers exclude_modules modules_to_not_convert modules_to_convert targets"},
    /* Activations and caches, which bsk quantises in its own way. */
    {"activation_scheme activation_scale_ub input_activations output_activations kv_cache_*"},
    /* How the checkpoint was made, and how transformers is to run it. */
    {"version producer quant_library quantization_status global_compression_ratio global_sparsity "
     "registry_requires_subclass sparsity_structure moe_sparsity_config observer observer_kwargs "
     "scale_dtype zp_dtype scale_fmt run_compressed dequantize"},

    /* DeepSeek's FP8 */
    {"fmt", "e4m3"},
    {"expert_dtype", "fp8"},
    {"weight_block_size weights.block_structure", "[[]128,128]"},

    /* compressed-tensors */
    {"format", "dense fakequant float-quantized int-quantized naive-quantized mixed-precision "
               "nvfp4-pack-quantized sparse-24-bitmask"},
    {"weights.type", "float int"},
    {"weights.num_bits", "4 8"},
    {"weights.strategy", "tensor channel block tensor_group"},
    {"weights.symmetric", "true"},
    {"weights.dynamic", "false"},
    {"weights.actorder", "false weight static"},
    {"group_size", "-1 16 128"},
    /* A transform at these places is multiplied into the stored weights. */
    {"location", "weight_input weight_output"},
    {"transform_config.*.type inverse randomize requires_grad head_dim block_size precision"},

    /* ModelOpt */
    {"quant_algo", "FP8 FP8_PER_CHANNEL_PER_TOKEN FP8_PB_WO W8A16 NVFP4 W4A16_NVFP4 NVFP4_W4A16 "
                   "W4A8_NVFP4_FP8 MIXED_PRECISION"},
};

struct walk {
    bool floats_only;
    char path[256]; /* of the value at hand */
};

static const struct setting *setting_at(const char *path) {
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (tail_matches_any(settings[i].paths, path))
            return &settings[i];
    return NULL;
}

static bool is_empty(const json_t *value) {
    return json_is_null(value) || (json_is_array(value) && !json_array_size(value)) ||
           (json_is_string(value) && !json_string_length(value));
}

static bool check_value(const struct walk *walk, const struct setting *setting, const json_t *value,
                        struct error *error) {
    if (is_empty(value) || (!setting && json_is_false(value)) ||
        (walk->floats_only && !strstr(walk->path, ".transform_config.")))
        return true;
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    if (!text)
        return fail_no_memory(error);
    bool ok = (setting && matches_any(setting->values,
                                      json_is_string(value) ? json_string_value(value) : text)) ||
              fail(error, BSK_UNSUPPORTED, "%s is %.60s, %s", walk->path + 1, text,
                   setting ? "which bsk does not support" : "and bsk does not know that setting");
    free(text);
    return ok;
}

static bool check_tree(struct walk *walk, json_t *value, bool in_section, struct error *error);

/* NOLINTBEGIN(misc-no-recursion): the path's length bounds it */
static bool check_member(struct walk *walk, const char *key, json_t *value, bool in_section,
                         struct error *error) {
    size_t length = strlen(walk->path);
    size_t room = sizeof walk->path - length;
    if ((size_t)snprintf(walk->path + length, room, ".%s", key) >= room)
        return fail(error, BSK_LIMIT, "the path of setting %.60s... is longer than %zu bytes",
                    walk->path + 1, sizeof walk->path - 2);
    bool ok = check_tree(walk, value, in_section, error);
    walk->path[length] = '\0';
    return ok;
}

static bool check_tree(struct walk *walk, json_t *value, bool in_section, struct error *error) {
    const struct setting *setting = in_section ? setting_at(walk->path) : NULL;
    if (setting && !setting->values)
        return true;
    if (setting || !(json_is_object(value) || json_is_object(json_array_get(value, 0))))
        return check_value(walk, setting, value, error);
    /* The method comes first, because it explains the rest. */
    json_t *method = in_section ? json_object_get(value, "quant_method") : NULL;
    bool ok = !method || check_member(walk, "quant_method", method, true, error);
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member) {
        bool checked = in_section || matches_any(SECTIONS, key);
        if (checked || (json_is_object(member) && matches_any("*_config encoder decoder", key)))
            ok = ok && check_member(walk, key, member, checked, error);
    }
    size_t i;
    json_array_foreach (value, i, member) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        ok = ok && check_member(walk, index, member, in_section, error);
    }
    return ok;
}
/* NOLINTEND(misc-no-recursion) */

bool config_check(const struct config *config, bool floats_only, struct error *error) {
    struct walk walk = {floats_only};
    return (!config->model || check_tree(&walk, config->model, false, error) ||
            fail_within(error, MODEL_FILE)) &&
           (!config->modelopt || check_tree(&walk, config->modelopt, true, error) ||
            fail_within(error, MODELOPT_FILE));
}

bool config_read(const char *folder, struct config *config, struct error *error) {
    return read_json_object(folder, MODEL_FILE, &config->model, error) &&
           read_json_object(folder, MODELOPT_FILE, &config->modelopt, error);
}

void config_free(struct config *config) {
    json_decref(config->model);
    json_decref(config->modelopt);
}

/* An encoder-decoder model has a configuration for each half, under the half's name. */
const char *config_model_type(const struct config *config, const char *layer) {
    struct tensor_name first_part = dotted(layer, "");
    first_part.text[strcspn(first_part.text, ".")] = '\0';
    const json_t *half = json_object_get(config->model, first_part.text);
    const json_t *type = json_object_get(half, "model_type");
    return json_string_value(type ? type : json_object_get(config->model, "model_type"));
}
