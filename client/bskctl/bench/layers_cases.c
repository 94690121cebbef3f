#include "client/bskctl/bench/layers_cases.h"

static const struct layer_format formats[] = {
    {"dense", .in_step = true},
    {"sparse24", {.sparsity = PRUNED_TO_2_4}, .in_step = true},
    {"bsr", .density = 0.5},
    {"fp8", {BSK_E4M3, .quantised = true}},
    {"int8", {BSK_I8, .quantised = true}},
    {"nvfp4", {BSK_NVFP4, .quantised = true}, .in_step = true},
    {"mxfp4", {BSK_MXFP4, .quantised = true}},
    {"int4", {BSK_INT4, .quantised = true, .group_size = 128}},
    {"int4-sparse24", {BSK_INT4, PRUNED_TO_2_4, true, .group_size = 128}},
    {"int8a16", {BSK_I8_A16, .quantised = true}},
    {"fp8a16", {BSK_E4M3_A16, .quantised = true}},
};

static const struct model models[] = {
    {"llama3.2-1b", 2048, 8192, 512},
    {"llama3-8b", 4096, 14336, 1024, .step_blocks = 32},
    {"llama3-70b", 8192, 28672, 1024},
    {"qwen2.5-7b", 3584, 18944, 512},
};

const struct layer_format *layer_format_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (!strcmp(formats[i].name, name))
            return &formats[i];
    return NULL;
}

bool layer_cases_choose(const struct options *options, struct layer_cases *cases,
                        struct error *error) {
    const char *format_names[COUNT_OF(formats) + 1] = {0};
    const char *model_names[COUNT_OF(models) + 1] = {0};
    int format = 0;
    int model = 0;
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        format_names[i] = formats[i].name;
    for (size_t i = 0; i < COUNT_OF(models); i++)
        model_names[i] = models[i].name;
    if (!settings_choose(options, OPTION_FORMAT, format_names, &format, error) ||
        !settings_choose(options, OPTION_MODEL, model_names, &model, error))
        return false;
    if (options->value[OPTION_MODEL] && options->value[OPTION_SHAPE])
        return fail(error, WRONG_USAGE,
                    "--shape replaces the models' layers, so leave out --model");
    *cases = (struct layer_cases){&formats[format], &models[model],
                                  options->value[OPTION_FORMAT] ? 1 : COUNT_OF(formats),
                                  options->value[OPTION_SHAPE]   ? 0
                                  : options->value[OPTION_MODEL] ? 1
                                                                 : COUNT_OF(models)};
    return true;
}

struct layer model_layer(const struct bench *bench, const struct model *model, size_t index) {
    const struct layer layers[LAYERS_A_MODEL] = {
        {model->name, "qkv", model->hidden + 2 * model->key_value, model->hidden},
        {model->name, "o", model->hidden, model->hidden},
        {model->name, "gate_up", 2 * model->inner, model->hidden},
        {model->name, "down", model->hidden, model->inner},
    };
    struct layer layer = layers[index];
    layer.features = round_up(layer.features / bench_shrink(bench), LAYER_BLOCK);
    layer.depth = round_up(layer.depth / bench_shrink(bench), LAYER_BLOCK);
    return layer;
}
