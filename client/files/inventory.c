#include "client/files/inventory.h"

#include "client/files/embeddings.h"
#include "client/files/experts.h"
#include "client/files/harmless.h"
#include "client/files/names.h"

/* Stacked experts that are known to be [experts, out, in]: Granite's and JetMoE's. */
#define BATCHED_LAYERS "input_linear.weight output_linear.weight"

/* What quantisation parameters are called, where there is no module to group them. */
#define PARAMETERS "*scale* *zero* weight[._]* bitmask shape row_offsets g_idx"

/* ---- Choosing layers ---- */

/* True if the tensor holds the values of a matrix or a batch of them. It gives their layer. */
static bool holds_matrices(const struct checkpoint *checkpoint, const char *tensor,
                           struct tensor_name *name) {
    if (!convention_holds_values(checkpoint, tensor, name) || convention_unsupported(name->text))
        return false;
    struct layer layer = convention_match(checkpoint, name->text);
    return convention_rank(&layer) == 2 || convention_rank(&layer) == 3;
}

/* Blocks run along the input, so the axes of stacked experts that have them are known. */
static bool is_linear(const struct checkpoint *checkpoint, const char *tensor,
                      struct tensor_name *name) {
    if (is_transposed_experts(checkpoint, tensor)) {
        *name = dotted(tensor, "");
        return true;
    }
    if (!holds_matrices(checkpoint, tensor, name) || harmless_by_name(checkpoint, tensor))
        return false;
    struct layer layer = convention_match(checkpoint, name->text);
    return convention_rank(&layer) == 2 || tail_matches_any(BATCHED_LAYERS, tensor) ||
           (layer.convention && layer.convention->has_blocks);
}

/* True for the likes of "_scales", if the layer's tensors are named in that way. */
static bool is_joined_part(const struct checkpoint *checkpoint, const char *layer,
                           const char *suffix) {
    const char *values = convention_values(checkpoint, layer);
    return values && *values == '_' && *suffix == '_' && !strpbrk(suffix + 1, "._");
}

/*
 * The tensor's name within the outermost of these layers that it belongs to, or NULL if there is
 * none. A layer that is one tensor, such as "w", also has the likes of "w_scale".
 */
static const char *find_owner(const struct checkpoint *checkpoint, const json_t *layers,
                              const char *tensor, struct tensor_name *owner) {
    struct tensor_name module;
    *owner->text = '\0';
    if (json_object_get(layers, "") &&
        (matches_any("weight.*", tensor) ||
         (!strchr(tensor, '.') &&
          ((convention_holds_values(checkpoint, tensor, &module) && !*module.text) ||
           matches_any(PARAMETERS, tensor)))))
        return tensor;
    for (const char *end = tensor; *end;) {
        end += 1 + strcspn(end + 1, "._");
        snprintf(owner->text, sizeof owner->text, "%.*s", (int)(end - tensor), tensor);
        if (!json_object_get(layers, owner->text))
            continue;
        if (is_joined_part(checkpoint, owner->text, end))
            return end;
        if (*end != '_' ||
            (checkpoint_has(checkpoint, owner->text, "") && matches_any(PARAMETERS, end + 1)))
            return end + (*end != '\0');
    }
    return NULL;
}

static void choose(json_t *layers, const char *name) {
    json_object_set_new(layers, name, json_null());
}

/* Every layer or tensor that is a matrix or a batch of them, whatever it is for. */
static void choose_matrices(const struct checkpoint *checkpoint, json_t *layers) {
    struct tensor_name owner;
    const char *tensor;
    json_t *entry;
    json_object_foreach (checkpoint->tensors, tensor, entry)
        if (holds_matrices(checkpoint, tensor, &owner))
            choose(layers, owner.text);
    json_object_foreach (checkpoint->tensors, tensor, entry)
        if ((entry_rank(entry) == 2 || entry_rank(entry) == 3) &&
            !find_owner(checkpoint, layers, tensor, &owner) &&
            (!convention_unsupported(tensor) || checkpoint_is_one_array(checkpoint)))
            choose(layers, tensor);
}

/* ---- Accounting for tensors ---- */

enum scope { WHOLE_CHECKPOINT, CHOSEN_LAYERS };

struct audit {
    const struct checkpoint *checkpoint;
    struct inventory *inventory;
    bool is_quantised;
    struct error unknown; /* of the first such tensor. It counts only if no other says more */
};

static bool leave_out(struct inventory *inventory, const char *kind, const char *name) {
    if (!json_object_get(inventory->left_out, kind))
        json_object_set_new(inventory->left_out, kind, json_array());
    json_array_append_new(json_object_get(inventory->left_out, kind), json_string(name));
    return true;
}

/* In a model that is not quantised, what looks like a scale of activations is a parameter. */
static bool note_harmless(const struct audit *audit, const char *kind, const char *tensor) {
    if (!audit->inventory->others || (audit->is_quantised && !strcmp(kind, KIND_ACTIVATION_SCALES)))
        return leave_out(audit->inventory, kind, tensor);
    json_array_append_new(audit->inventory->others, json_string(tensor));
    return true;
}

static bool refuse_unsupported(const char *tensor, const char *convention, struct error *error) {
    return fail(error, BSK_UNSUPPORTED,
                "\"%s\": it has %s (\"%s\"), a sign of %s, which bsk does not support",
                layer_title(module_of(tensor).text), last_part(tensor), tensor, convention);
}

static bool account_for_part(struct audit *audit, const char *name, const char *part,
                             const char *tensor, struct error *error) {
    struct layer layer = convention_match(audit->checkpoint, name);
    if (convention_uses(&layer, part) || (!*part && !*layer.values))
        return true;
    const char *kind = harmless_in_layer(part);
    if (kind)
        return note_harmless(audit, kind, tensor);
    const char *convention = convention_unsupported(tensor);
    if (convention)
        return refuse_unsupported(tensor, convention, error);
    if (layer.convention && !audit->unknown.code) /* with none, layer_check() says more */
        error_set(&audit->unknown, BSK_UNSUPPORTED,
                  "\"%s\": bsk does not know what tensor \"%s\" does to these %s values",
                  layer_title(name), tensor,
                  entry_type(checkpoint_entry(audit->checkpoint, name, layer.values)));
    return true;
}

static bool account_for_stray(struct audit *audit, const char *tensor, struct error *error) {
    const struct checkpoint *checkpoint = audit->checkpoint;
    if (embeddings_use(checkpoint, audit->inventory->tables, tensor))
        return true;
    struct tensor_name module = module_of(tensor);
    const char *values = convention_values(checkpoint, module.text);
    const char *kind = values && !checkpoint_entry(checkpoint, module.text, values)
                           ? "parts of layers in other shards"
                           : harmless_by_name(checkpoint, tensor);
    const char *convention = kind ? NULL : convention_unsupported(tensor);
    if (convention)
        return refuse_unsupported(tensor, convention, error);
    kind = kind ? kind : harmless_by_shape(checkpoint, tensor);
    if (kind)
        return note_harmless(audit, kind, tensor);
    if (!audit->unknown.code)
        error_set(&audit->unknown, BSK_UNSUPPORTED,
                  "tensor \"%s\" %s; --tensor loads one matrix alone", tensor,
                  is_stacked_experts(checkpoint, tensor)
                      ? "holds stacked experts, in a layout that bsk does not know"
                      : "is neither part of a linear layer nor known to be harmless");
    return true;
}

static bool account_for(struct audit *audit, json_t *tensors, enum scope scope,
                        struct error *error) {
    const char *tensor;
    json_t *entry;
    json_object_foreach (tensors, tensor, entry) {
        struct tensor_name owner;
        const char *part = find_owner(audit->checkpoint, audit->inventory->layers, tensor, &owner);
        if (part ? !account_for_part(audit, owner.text, part, tensor, error)
                 : scope == WHOLE_CHECKPOINT && !account_for_stray(audit, tensor, error))
            return false;
    }
    return true;
}

static bool is_quantised(const struct checkpoint *checkpoint, json_t *layers) {
    bool found = config_quantisation(&checkpoint->config) || checkpoint->config.modelopt;
    const char *name;
    json_t *unused;
    json_object_foreach (layers, name, unused)
        found = found || !layer_has_floats(checkpoint, name);
    return found;
}

static bool check_tensors(const struct checkpoint *checkpoint, struct inventory *inventory,
                          enum scope scope, struct error *error) {
    struct audit audit = {checkpoint, inventory, is_quantised(checkpoint, inventory->layers)};
    if (!account_for(&audit, checkpoint->tensors, scope, error) ||
        !account_for(&audit, checkpoint->elsewhere, CHOSEN_LAYERS, error))
        return false;
    if (audit.unknown.code)
        *error = audit.unknown;
    return !audit.unknown.code;
}

static bool check_layers(const struct checkpoint *checkpoint, json_t *layers, struct error *error) {
    const char *name;
    json_t *unused;
    json_object_foreach (layers, name, unused)
        if (!layer_check(checkpoint, name, error))
            return fail_within(error, "\"%s\"", layer_title(name));
    return true;
}

/* If the configuration is refused too, the message gives both reasons. */
static bool check_config(const struct checkpoint *checkpoint, bool floats_only, bool tensors_pass,
                         struct error *error) {
    struct error refusal;
    if (config_check(&checkpoint->config, floats_only, tensors_pass ? error : &refusal))
        return tensors_pass;
    return !tensors_pass && fail_within(error, "%s", refusal.text);
}

/* ---- The three ways to choose ---- */

static struct inventory inventory_create(void) {
    return (struct inventory){json_object(), json_object()};
}

void inventory_free(struct inventory *inventory) {
    json_decref(inventory->layers);
    json_decref(inventory->left_out);
    json_decref(inventory->tables);
    json_decref(inventory->others);
}

bool inventory_of_model(const struct checkpoint *checkpoint, struct inventory *inventory,
                        struct error *error) {
    *inventory = inventory_create();
    inventory->tables = json_object();
    inventory->others = json_array();
    embeddings_choose(checkpoint, inventory->tables);
    const char *tensor;
    json_t *entry;
    struct tensor_name layer;
    json_object_foreach (checkpoint->tensors, tensor, entry)
        if (is_linear(checkpoint, tensor, &layer))
            choose(inventory->layers, layer.text);
    size_t i;
    json_array_foreach (checkpoint->unlisted_files, i, entry)
        leave_out(inventory, "files that the index does not list", json_string_value(entry));
    bool ok =
        check_tensors(checkpoint, inventory, WHOLE_CHECKPOINT, error) &&
        check_layers(checkpoint, inventory->layers, error) &&
        (json_object_size(inventory->layers) ||
         fail(error, BSK_NOT_FOUND, "it holds no linear layer; --tensor chooses any other matrix"));
    return check_config(checkpoint, false, ok, error);
}

static const char *first_title(json_t *layers) {
    return layer_title(json_object_iter_key(json_object_iter(layers)));
}

bool inventory_of_matrix(const struct checkpoint *checkpoint, struct inventory *inventory,
                         struct error *error) {
    *inventory = inventory_create();
    choose_matrices(checkpoint, inventory->layers);
    size_t count = json_object_size(inventory->layers);
    bool ok = check_tensors(checkpoint, inventory, WHOLE_CHECKPOINT, error) &&
              (count || fail(error, BSK_NOT_FOUND, "it holds no matrix")) &&
              (count == 1 ||
               fail(error, BSK_INVALID,
                    "it holds %zu matrices; choose one, as in --tensor \"%s\", or give its folder "
                    "to load them all",
                    count, first_title(inventory->layers))) &&
              check_layers(checkpoint, inventory->layers, error);
    return check_config(checkpoint, false, ok, error);
}

static bool fail_to_find(const struct checkpoint *checkpoint, const char *key,
                         struct error *error) {
    json_t *all = json_object();
    choose_matrices(checkpoint, all);
    if (json_object_size(all))
        error_set(error, BSK_NOT_FOUND,
                  "it has no tensor \"%s\"; the first of its %zu matrices is \"%s\"", key,
                  json_object_size(all), first_title(all));
    else
        error_set(error, BSK_NOT_FOUND, "it holds no matrix");
    json_decref(all);
    return false;
}

bool inventory_of_key(const struct checkpoint *checkpoint, const char *key,
                      struct inventory *inventory, struct error *error) {
    *inventory = inventory_create();
    struct tensor_name module;
    const char *name = convention_holds_values(checkpoint, key, &module) ? module.text : key;
    struct layer layer = convention_match(checkpoint, name);
    choose(inventory->layers, name);
    bool ok = check_tensors(checkpoint, inventory, CHOSEN_LAYERS, error) &&
              (checkpoint_has(checkpoint, name, layer.values)
                   ? check_layers(checkpoint, inventory->layers, error)
                   : fail_to_find(checkpoint, key, error));
    return check_config(checkpoint, layer.convention && !layer.convention->read, ok, error);
}
