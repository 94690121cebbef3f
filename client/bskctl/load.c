/* `bskctl load`. Weights get their names only once all of them exist, so a failure loads nothing.
 */
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/print.h"
#include "client/bskctl/progress.h"
#include "client/bskctl/recipe.h"
#include "client/files/layer.h"
#include "client/files/matrix_market.h"
#include "verify/mirror.h"

#include <fnmatch.h>
#include <sys/stat.h>

enum { MOST_PARTS = 3 };

/* With --fuse, layers with these last parts to their names become one. */
static const struct fusion {
    const char *whole, *parts[MOST_PARTS];
} fusions[] = {{"qkv_proj", {"q_proj", "k_proj", "v_proj"}},
               {"gate_up_proj", {"gate_proj", "up_proj"}}};

struct load {
    bsk_client *client;
    const struct options *options;
    struct recipe recipe;
    struct checkpoint checkpoint;
    json_t *made; /* each name's handle */
};

static bool create(struct load *load, const char *name, const bsk_weight_spec *specs, size_t count,
                   struct error *error) {
    const bsk_weight_spec *parts[MOST_PARTS];
    bsk_weight weight;
    for (size_t i = 0; i < count; i++)
        parts[i] = &specs[i];
    if (!name)
        return fail(error, BSK_INVALID, "a name must be UTF-8 text");
    return succeeded(count > 1 ? bsk_weight_concatenate(load->client, parts, count, &weight)
                               : bsk_weight_create(load->client, specs, &weight),
                     error) &&
           (!json_object_set_new_nocheck(load->made, name, json_integer((json_int_t)weight.id)) ||
            fail_no_memory(error));
}

/* `layers` is an array of the names of its parts. */
static bool load_layers(struct load *load, const char *name, const json_t *layers,
                        struct error *error) {
    bsk_weight_spec specs[MOST_PARTS] = {0};
    const char *layer = "";
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(layers); i++) {
        layer = json_string_value(json_array_get(layers, i));
        ok = layer_read(&load->checkpoint, layer, &specs[i], error) &&
             recipe_apply(&load->recipe, &specs[i], error);
    }
    ok = ok && create(load, name, specs, json_array_size(layers), error);
    for (size_t i = 0; i < MOST_PARTS; i++)
        spec_free(&specs[i]);
    return ok || fail_within(error, "\"%s\"", *layer ? layer : "weight");
}

/* ---- One matrix ---- */

static bool load_matrix_market(struct load *load, FILE *file, int64_t bytes, struct error *error) {
    bsk_weight_spec spec = {0};
    bool ok =
        (!load->options->value[OPTION_TENSOR] ||
         fail(error, BSK_INVALID, "--tensor is for safetensors, and this is not")) &&
        matrix_market_read(file, bytes, recipe_half_type(&load->recipe, FILE_F64), &spec, error) &&
        recipe_apply(&load->recipe, &spec, error) &&
        create(load, load->options->words[1], &spec, 1, error);
    spec_free(&spec);
    fclose(file);
    return ok;
}

static bool fail_to_choose(const char *key, const json_t *layers, struct error *error) {
    size_t count = json_array_size(layers);
    const char *first = json_string_value(json_array_get(layers, 0));
    if (!count)
        return fail(error, BSK_NOT_FOUND, "it holds no matrix");
    if (key)
        return fail(error, BSK_NOT_FOUND,
                    "it has no tensor \"%s\"; the first of its %zu matrices is \"%s\"", key, count,
                    *first ? first : "weight");
    return fail(error, BSK_INVALID,
                "it holds %zu matrices; choose one, as in --tensor \"%s\", or give its folder to "
                "load them all",
                count, *first ? first : "weight");
}

static bool load_one(struct load *load, struct error *error) {
    const char *key = load->options->value[OPTION_TENSOR];
    json_t *all = layer_list(&load->checkpoint, false);
    json_t *chosen =
        key ? json_pack("[o*]", layer_named(&load->checkpoint, key)) : json_incref(all);
    bool ok = json_array_size(chosen) == 1
                  ? load_layers(load, load->options->words[1], chosen, error)
                  : fail_to_choose(key, all, error);
    json_decref(chosen);
    json_decref(all);
    return ok;
}

/* ---- A model ---- */

/* If `layer` is the first part of this fusion and the others exist, one weight replaces theirs. */
static void fuse(json_t *weights, const char *layer, const struct fusion *fusion) {
    const char *dot = strrchr(layer, '.');
    int stem = dot ? (int)(dot + 1 - layer) : 0;
    json_t *parts = json_array();
    bool complete = !strcmp(layer + stem, fusion->parts[0]);
    for (int i = 0; complete && i < MOST_PARTS && fusion->parts[i]; i++) {
        json_t *part = json_sprintf("%.*s%s", stem, layer, fusion->parts[i]);
        complete = json_object_get(weights, json_string_value(part)) != NULL;
        json_array_append_new(parts, part);
    }
    json_t *whole = json_sprintf("%.*s%s", stem, layer, fusion->whole);
    for (size_t i = 0; complete && i < json_array_size(parts); i++)
        json_object_del(weights, json_string_value(json_array_get(parts, i)));
    if (complete)
        json_object_set(weights, json_string_value(whole), parts);
    json_decref(whole);
    json_decref(parts);
}

/* For each weight to be made, the layers that it is made of. */
static json_t *plan_weights(const struct load *load) {
    json_t *layers = layer_list(&load->checkpoint, true);
    json_t *weights = json_object();
    size_t i;
    json_t *layer;
    json_array_foreach (layers, i, layer)
        json_object_set_new(weights, json_string_value(layer), json_pack("[O]", layer));
    json_array_foreach (layers, i, layer)
        for (size_t f = 0; load->options->value[OPTION_FUSE] && f < COUNT_OF(fusions); f++)
            fuse(weights, json_string_value(layer), &fusions[f]);
    json_decref(layers);
    return weights;
}

static bool load_model(struct load *load, struct error *error) {
    json_t *weights = plan_weights(load);
    bool ok =
        json_object_size(weights) ||
        fail(error, BSK_NOT_FOUND, "it holds no linear layer; --tensor chooses any other matrix");
    const char *layer;
    json_t *parts;
    json_object_foreach (weights, layer, parts) {
        json_t *name = json_sprintf("%s%s%s", load->options->words[1], *layer ? "/" : "", layer);
        progress_show(json_object_size(load->made), json_object_size(weights));
        ok = ok && load_layers(load, json_string_value(name), parts, error);
        json_decref(name);
    }
    progress_clear();
    json_decref(weights);
    return ok;
}

/* ---- The command ---- */

static bool load_path(struct load *load, const char *path, struct error *error) {
    struct stat status;
    FILE *file;
    int64_t bytes;
    if (!stat(path, &status) && S_ISDIR(status.st_mode))
        return checkpoint_add_folder(&load->checkpoint, path, error) &&
               (load->options->value[OPTION_TENSOR] ? load_one : load_model)(load, error);
    if (!open_regular_file(path, &file, &bytes, error))
        return false;
    if (!safetensors_recognise(file) && fnmatch("*.safetensors", path, FNM_CASEFOLD))
        return load_matrix_market(load, file, bytes, error);
    return checkpoint_add(&load->checkpoint, file, bytes, error) && load_one(load, error);
}

/* `loaded` gets their descriptions. */
static bool publish(const struct load *load, json_t *loaded, struct error *error) {
    uint32_t flags = load->options->value[OPTION_SHARED] ? BSK_WEIGHT_SHARED : 0;
    const char *name;
    json_t *entry;
    json_object_foreach (load->made, name, entry) {
        bsk_weight weight = {(uint64_t)json_integer_value(entry)};
        json_t *description;
        if (!succeeded(bsk_weight_publish(load->client, weight, name, flags), error) ||
            !daemon_weight(load->client, weight, &description, error)) {
            for (size_t i = 0; i < json_array_size(loaded); i++)
                bsk_weight_unload(load->client, json_text(json_array_get(loaded, i), "name"));
            return false;
        }
        json_array_append_new(loaded, description);
    }
    return true;
}

bool command_load_check(const struct options *options, struct error *error) {
    struct recipe recipe;
    return recipe_read(options, &recipe, error);
}

bool command_load(bsk_client *client, const struct options *options, struct error *error) {
    struct load load = {client, options, .made = json_object()};
    json_t *loaded = json_array();
    bool ok = recipe_read(options, &load.recipe, error) &&
              (load_path(&load, options->words[2], error) ||
               fail_within(error, "%s", options->words[2])) &&
              publish(&load, loaded, error);
    if (ok)
        print_list(options->value[OPTION_JSON], "loaded", weight_columns, json_incref(loaded));
    checkpoint_close(&load.checkpoint);
    json_decref(load.made);
    json_decref(loaded);
    return ok;
}
