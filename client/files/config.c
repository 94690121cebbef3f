#include "client/files/config.h"

#include "base/macros.h"
#include "client/files/input.h"
#include "client/files/names.h"

#include <stdlib.h>

#define MODEL_FILE "config.json"
#define MODELOPT_FILE "hf_quant_config.json"
#define GPTQ_FILE "quantize_config.json"

/* The keys that quantisation settings lie under, at any depth. */
#define SECTIONS "quantization_config compression_config quantization sparsity_config"

/*
 * Every setting that bsk understands, by the tail of its path. All columns are shell patterns, and
 * the first row that fits counts. A setting that is absent, null or empty is off, and so is an
 * unknown one that is false.
 */
static const struct setting {
    const char *paths;
    const char *values; /* NULL: it has no bearing on what the stored weights mean */
    const char *scope;  /* if not NULL, the row holds only under this quant_method or format */
} settings[] = {
    {"quant_method",
     "fp8 fbgemm_fp8 compressed-tensors sparseml modelopt modelopt_fp[48] gptq awq mxfp4"},

    /* GPTQ and AWQ. The tensors show the zero points, and whether the columns are in order. */
    {"bits", "4 8", "gptq"},
    {"format checkpoint_format", "gptq gptq_v2", "gptq"},
    {"bits", "4", "awq"},
    {"version format checkpoint_format", "gemm", "awq"},
    {"method", "gptq awq", "gptq awq"},
    {"pack_dtype", "int32", "gptq awq"},
    {"sym zero_point desc_act static_groups act_group_aware hyb_act lm_head meta damp_* mse "
     "true_sequential dataset tokenizer batch_size pad_token_id model_seqlen max_input_length "
     "model_name_or_path model_file_base_name block_name_to_quantize cache_block_outputs "
     "module_name_preceding_first_block modules_in_block_to_quantize backend use_cuda_fp16 "
     "use_exllama disable_exllama exllama_config do_fuse fuse_max_seq_len modules_to_fuse "
     "pack_impl",
     NULL, "gptq awq"},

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
    {"format",
     "dense fakequant float-quantized int-quantized naive-quantized mixed-precision "
     "pack-quantized nvfp4-pack-quantized mxfp4-pack-quantized sparse-24-bitmask sparse-bitmask"},
    {"weights.type", "float int"},
    {"weights.num_bits", "4 8"},
    {"weights.strategy", "channel group", "pack-quantized mxfp4-pack-quantized"},
    {"weights.strategy", "tensor channel block tensor_group group", "int-quantized"},
    {"weights.strategy", "tensor channel block tensor_group"},
    {"weights.symmetric", "true false", "pack-quantized"},
    {"weights.symmetric", "true"},
    {"weights.dynamic", "false"},
    {"weights.actorder", "false weight static"},
    {"group_size", "-1 16 32 64 128"},
    /* A transform at these places is multiplied into the stored weights. */
    {"location", "weight_input weight_output"},
    {"transform_config.*.type inverse randomize requires_grad head_dim block_size precision"},

    /* ModelOpt */
    {"quant_algo", "FP8 FP8_PER_CHANNEL_PER_TOKEN FP8_PB_WO W8A16 NVFP4 W4A16_NVFP4 NVFP4_W4A16 "
                   "W4A8_NVFP4_FP8 MIXED_PRECISION"},
};

struct walk {
    bool floats_only;
    struct scope {
        const char *method, *format; /* the nearest that are given around the value at hand */
    } scope;
    char path[256]; /* of the value at hand */
};

const char *setting_text(const json_t *object, const char *key, const char *otherwise) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

static const struct setting *setting_at(const struct walk *walk) {
    for (const struct setting *row = settings; row < settings + COUNT_OF(settings); row++)
        if (tail_matches_any(row->paths, walk->path) &&
            (!row->scope || matches_any(row->scope, walk->scope.method) ||
             matches_any(row->scope, walk->scope.format)))
            return row;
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
    struct scope outer = walk->scope;
    walk->scope = (struct scope){setting_text(value, "quant_method", outer.method),
                                 setting_text(value, "format", outer.format)};
    bool ok = check_tree(walk, value, in_section, error);
    walk->scope = outer;
    walk->path[length] = '\0';
    return ok;
}

static bool check_tree(struct walk *walk, json_t *value, bool in_section, struct error *error) {
    const struct setting *setting = in_section ? setting_at(walk) : NULL;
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
    struct walk walk = {floats_only, {config->gptq ? config_method(config) : "", ""}};
    return (!config->model || check_tree(&walk, config->model, false, error) ||
            fail_within(error, MODEL_FILE)) &&
           (!config->modelopt || check_tree(&walk, config->modelopt, true, error) ||
            fail_within(error, MODELOPT_FILE)) &&
           (!config->gptq || check_tree(&walk, config->gptq, true, error) ||
            fail_within(error, GPTQ_FILE));
}

static const json_t *own_settings(const json_t *model) {
    const json_t *found = json_object_get(model, "quantization_config");
    found = json_is_object(found) ? found : json_object_get(model, "compression_config");
    return json_is_object(found) ? found : NULL;
}

const json_t *config_quantisation(const struct config *config) {
    const json_t *found = own_settings(config->model);
    found = found ? found : own_settings(json_object_get(config->model, "text_config"));
    return found ? found : config->gptq;
}

const char *config_method(const struct config *config) {
    return setting_text(config_quantisation(config), "quant_method", config->gptq ? "gptq" : "");
}

bool config_may_tie_head(const struct config *config) {
    return config->model && !json_is_false(json_object_get(config->model, "tie_word_embeddings"));
}

bool config_read(const char *folder, struct config *config, struct error *error) {
    return read_json_object(folder, MODEL_FILE, &config->model, error) &&
           read_json_object(folder, MODELOPT_FILE, &config->modelopt, error) &&
           (config_quantisation(config) ||
            read_json_object(folder, GPTQ_FILE, &config->gptq, error));
}

void config_free(struct config *config) {
    json_decref(config->model);
    json_decref(config->modelopt);
    json_decref(config->gptq);
}

/* An encoder-decoder model has a configuration for each half, under the half's name. */
const char *config_model_type(const struct config *config, const char *layer) {
    struct tensor_name first_part = dotted(layer, "");
    first_part.text[strcspn(first_part.text, ".")] = '\0';
    const json_t *half = json_object_get(config->model, first_part.text);
    const json_t *type = json_object_get(half, "model_type");
    return json_string_value(type ? type : json_object_get(config->model, "model_type"));
}
