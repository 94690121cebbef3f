#include "client/files/experts.h"

#include "client/files/names.h"

enum { GATE, UP, DOWN, PROJECTIONS };

/* What an expert's layers are called: by Qwen and DeepSeek, and by Mixtral. */
static const char *const namings[][PROJECTIONS] = {{"gate_proj", "up_proj", "down_proj"},
                                                   {"w1", "w3", "w2"}};

/* NULL unless it is one expert's layer. */
static const char *const *naming_of(const char *layer) {
    struct tensor_name expert = module_of(layer);
    const char *number = last_part(expert.text);
    if (!*number || number[strspn(number, "0123456789")] ||
        strcmp(last_part(module_of(expert.text).text), "experts") != 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(namings); i++)
        for (int projection = 0; projection < PROJECTIONS; projection++)
            if (!strcmp(last_part(layer), namings[i][projection]))
                return namings[i];
    return NULL;
}

bool is_experts_layer(const char *layer) {
    return naming_of(layer) != NULL;
}

bool is_transposed_experts(const struct checkpoint *checkpoint, const char *tensor) {
    const json_t *entry = checkpoint_entry(checkpoint, tensor, "");
    const char *model = config_model_type(&checkpoint->config, tensor);
    return entry_rank(entry) == 3 && file_dtype_is_float(entry_dtype(entry)) && model &&
           !strcmp(model, "gpt_oss") &&
           tail_matches_any("experts.gate_up_proj experts.down_proj", tensor);
}

static struct tensor_name layer_of(const char *experts, size_t expert, const char *projection) {
    char suffix[48];
    snprintf(suffix, sizeof suffix, "%zu.%s", expert, projection);
    return dotted(experts, suffix);
}

static bool is_complete(const json_t *weights, const char *experts, size_t expert,
                        const char *const *naming) {
    bool complete = true;
    for (int projection = 0; projection < PROJECTIONS; projection++)
        complete &= !!json_object_get(weights, layer_of(experts, expert, naming[projection]).text);
    return complete;
}

static bool add_stack(json_t *weights, json_t *stacks, const char *experts, size_t count,
                      const char *const *naming, int first, int last, struct error *error) {
    struct tensor_name whole = dotted(experts, first == DOWN ? "down_proj" : "gate_up_proj");
    if (json_object_get(weights, whole.text))
        return fail(error, BSK_INVALID, "it has a layer \"%s\" already; leave out --stack-experts",
                    whole.text);
    json_t *parts = json_array();
    for (size_t expert = 0; expert < count; expert++) {
        for (int projection = first; projection <= last; projection++) {
            struct tensor_name part = layer_of(experts, expert, naming[projection]);
            json_array_append_new(parts, json_string(part.text));
            json_object_del(weights, part.text);
        }
    }
    return (!json_object_set_new(weights, whole.text, parts) &&
            !json_object_set_new(stacks, whole.text, json_integer((json_int_t)count))) ||
           fail_no_memory(error);
}

/* Stacks the experts that are numbered from 0 on, which must include this layer's. */
static bool stack_with(json_t *weights, json_t *stacks, const char *layer, struct error *error) {
    const char *const *naming = naming_of(layer);
    struct tensor_name experts = module_of(module_of(layer).text);
    size_t count = 0;
    while (is_complete(weights, experts.text, count, naming))
        count++;
    if (count && (!add_stack(weights, stacks, experts.text, count, naming, GATE, UP, error) ||
                  !add_stack(weights, stacks, experts.text, count, naming, DOWN, DOWN, error)))
        return false;
    return !json_object_get(weights, layer) ||
           fail(error, BSK_INVALID,
                "\"%s\" cannot be stacked: the experts must be numbered from 0 with no gap, and "
                "each needs %s, %s and %s; leave out --stack-experts",
                layer, naming[GATE], naming[UP], naming[DOWN]);
}

bool experts_group_layers(json_t *weights, json_t *stacks, struct error *error) {
    json_t *before = json_copy(weights);
    bool ok = before || fail_no_memory(error);
    const char *layer;
    json_t *unused;
    json_object_foreach (before, layer, unused)
        if (ok && json_object_get(weights, layer) && is_experts_layer(layer))
            ok = stack_with(weights, stacks, layer, error);
    json_decref(before);
    return ok;
}
