#include "client/bskctl/bench/moe_cases.h"

/* The daemon does not choose block scales, so this is given as codes and scales. */
static const struct layer_format fp8_block = {"fp8-block", {BSK_E4M3, .w_scales = BLOCK_SCALES}};

static const char *const format_names[MOE_FORMATS + 1] = {"dense", "fp8-block", "sparse24", "bsr",
                                                          "int4",  "mxfp4",     "nvfp4"};

static const struct moe_model models[MOE_MODELS] = {
    {"qwen3-30b-a3b", 8, 128, 2048, 768},
    {"deepseek-v2-lite", 6, 64, 2048, 1408},
    {"mixtral-8x7b", 2, 8, 4096, 14336},
};

static const struct layer_format *format_named(const char *name) {
    return !strcmp(name, fp8_block.name) ? &fp8_block : layer_format_named(name);
}

bool moe_cases_choose(const struct options *options, struct moe_cases *cases, struct error *error) {
    const char *model_names[MOE_MODELS + 1] = {0};
    int format = -1;
    int model = -1;
    for (int i = 0; i < MOE_MODELS; i++)
        model_names[i] = models[i].name;
    if (!settings_choose(options, OPTION_FORMAT, format_names, &format, error) ||
        !settings_choose(options, OPTION_MODEL, model_names, &model, error))
        return false;
    *cases = (struct moe_cases){0};
    for (int i = 0; i < MOE_FORMATS; i++)
        if (format < 0 || format == i)
            cases->formats[cases->format_count++] = format_named(format_names[i]);
    for (int i = 0; i < MOE_MODELS; i++)
        if (model < 0 || model == i)
            cases->models[cases->model_count++] = models[i];
    return true;
}

void moe_cases_shrink(struct moe_cases *cases, int64_t divisor) {
    struct moe_model *model = &cases->models[0];
    cases->model_count = 1;
    model->experts = max64(model->experts / divisor, 2 * model->top_k);
    model->hidden = round_up(model->hidden / divisor, LAYER_BLOCK);
    model->inner = round_up(model->inner / divisor, LAYER_BLOCK);
}
