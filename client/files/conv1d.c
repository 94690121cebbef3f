#include "client/files/conv1d.h"

#include "client/files/names.h"

#define CONV1D_MODELS "gpt2 openai-gpt imagegpt decision_transformer clvp clvp_decoder"
#define LINEAR_MODELS "gpt_bigcode gpt_neo starcoder2"

static const char *const layer_names[] = {"c_attn", "q_attn", "c_fc", "c_proj"};

enum order { UNKNOWN, OUT_IN, IN_OUT };

/* A bias has an element for each output, which settles it for a weight that is not square. */
static enum order order_by_bias(const struct checkpoint *checkpoint, const char *layer) {
    const json_t *weight = checkpoint_entry(checkpoint, layer, "weight");
    const json_t *bias = checkpoint_entry(checkpoint, layer, "bias");
    bool out_first = entry_length(bias, 0) == entry_length(weight, 0);
    bool out_last = entry_length(bias, 0) == entry_length(weight, 1);
    if (entry_rank(weight) != 2 || entry_rank(bias) != 1 || out_first == out_last)
        return UNKNOWN;
    return out_first ? OUT_IN : IN_OUT;
}

/* The layers of one module are all of one kind. */
static enum order order_by_shapes(const struct checkpoint *checkpoint, const char *layer) {
    enum order order = order_by_bias(checkpoint, layer);
    for (size_t i = 0; order == UNKNOWN && i < COUNT_OF(layer_names); i++)
        order = order_by_bias(checkpoint, dotted(module_of(layer).text, layer_names[i]).text);
    return order;
}

static bool has_conv1d_name(const char *layer) {
    for (size_t i = 0; i < COUNT_OF(layer_names); i++)
        if (!strcmp(last_part(layer), layer_names[i]))
            return true;
    return false;
}

bool conv1d_recognise(const struct checkpoint *checkpoint, const char *layer, bool *is_conv1d,
                      struct error *error) {
    *is_conv1d = false;
    if (!has_conv1d_name(layer))
        return true;
    const char *model = config_model_type(&checkpoint->config, layer);
    enum order stated = !model                              ? UNKNOWN
                        : matches_any(CONV1D_MODELS, model) ? IN_OUT
                        : matches_any(LINEAR_MODELS, model) ? OUT_IN
                                                            : UNKNOWN;
    enum order shown = order_by_shapes(checkpoint, layer);
    if (stated && shown && stated != shown)
        return fail(error, BSK_INVALID,
                    "a model of type %s stores it as %s, but the shapes of the biases disagree",
                    model, stated == IN_OUT ? "[in, out]" : "[out, in]");
    *is_conv1d = stated == IN_OUT || shown == IN_OUT;
    /* A Conv1D always has a bias. */
    return stated || shown || (model && !checkpoint_has(checkpoint, layer, "bias")) ||
           fail(error, BSK_UNSUPPORTED,
                "it may be GPT-2's Conv1D, stored as [in, out], or a Linear, stored as [out, in]; "
                "bsk needs a config.json beside it, with a model_type such as gpt2 or gpt_bigcode");
}
