/* `bskctl load`. It fills a model and then publishes it, so a failure changes nothing. */
#include "client/bskctl/commands.h"
#include "client/bskctl/conversion.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/print.h"
#include "client/bskctl/progress.h"
#include "client/files/folder.h"
#include "client/files/fusion.h"
#include "client/files/input.h"
#include "client/files/inventory.h"
#include "client/files/matrix_market.h"
#include "client/files/names.h"
#include "verify/status.h"

#include <sys/stat.h>

struct load {
    bsk_client *client;
    const struct options *options;
    struct conversion conversion;
    struct checkpoint checkpoint;
    struct inventory inventory;
    bsk_model model;
    json_t *weights; /* for each of the model's layers, an array of the checkpoint's that make it */
};

static bool add_weight(struct load *load, const char *layer, const bsk_weight_spec *specs,
                       size_t count, struct error *error) {
    const bsk_weight_spec *parts[MOST_FUSED_LAYERS];
    bsk_weight weight;
    for (size_t i = 0; i < count; i++)
        parts[i] = &specs[i];
    return succeeded(count > 1 ? bsk_weight_concatenate(load->client, parts, count, &weight)
                               : bsk_weight_create(load->client, specs, &weight),
                     error) &&
           succeeded(bsk_model_add_weight(load->client, load->model, layer, weight), error) &&
           succeeded(bsk_weight_close(load->client, weight), error);
}

static bool load_matrix_market(struct load *load, FILE *file, int64_t bytes, struct error *error) {
    bsk_weight_spec spec = {0};
    json_object_set_new(load->weights, "", json_array());
    bool ok = (!load->options->value[OPTION_TENSOR] ||
               fail(error, BSK_INVALID, "--tensor is for safetensors, and this is not")) &&
              matrix_market_read(file, bytes, conversion_half_type(&load->conversion, FILE_F64),
                                 &spec, error) &&
              conversion_apply(&load->conversion, &spec, error) &&
              add_weight(load, "", &spec, 1, error);
    spec_free(&spec);
    fclose(file);
    return ok;
}

/* ---- A checkpoint ---- */

static const char *part_title(const json_t *parts, size_t index) {
    return layer_title(json_string_value(json_array_get(parts, index)));
}

/* libbsk knows the parts of a fused weight by their numbers alone. */
static bool fail_within_weight(const char *layer, const json_t *parts, struct error *error) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        char number[32];
        int length = snprintf(number, sizeof number, "part %zu: ", i);
        if (!strncmp(error->text, number, (size_t)length)) {
            struct error cause = *error;
            return fail(error, cause.code, "\"%s\" cannot be fused: %s; leave out --fuse",
                        part_title(parts, i), cause.text + length);
        }
    }
    return fail_within(error, "\"%s\"", json_array_size(parts) > 1 ? layer : part_title(parts, 0));
}

static bool load_weight(struct load *load, const char *layer, const json_t *parts,
                        struct error *error) {
    bsk_weight_spec specs[MOST_FUSED_LAYERS] = {0};
    bool ok = true;
    size_t i;
    const json_t *part;
    json_array_foreach (parts, i, part)
        ok = ok && ((layer_read(&load->checkpoint, json_string_value(part), &specs[i], error) &&
                     conversion_apply(&load->conversion, &specs[i], error)) ||
                    fail_within(error, "\"%s\"", part_title(parts, i)));
    ok = ok && (add_weight(load, layer, specs, json_array_size(parts), error) ||
                fail_within_weight(layer, parts, error));
    for (i = 0; i < MOST_FUSED_LAYERS; i++)
        spec_free(&specs[i]);
    return ok;
}

static bool load_weights(struct load *load, struct error *error) {
    bool ok = true;
    size_t done = 0;
    const char *layer;
    json_t *parts;
    json_object_foreach (load->weights, layer, parts) {
        progress_show(done++, json_object_size(load->weights));
        ok = load_weight(load, layer, parts, error);
        if (!ok)
            break;
    }
    progress_clear();
    return ok;
}

static bool load_one(struct load *load, struct error *error) {
    const char *key = load->options->value[OPTION_TENSOR];
    if (key ? !inventory_of_key(&load->checkpoint, key, &load->inventory, error)
            : !inventory_of_matrix(&load->checkpoint, &load->inventory, error))
        return false;
    const char *chosen = json_object_iter_key(json_object_iter(load->inventory.layers));
    json_object_set_new(load->weights, "", json_pack("[s]", chosen));
    return load_weights(load, error);
}

/* An empty model of the same name finds a bad one before minutes are spent on packing. */
static bool check_name(const struct load *load, const char *layer, struct error *error) {
    char name[2 * LONGEST_TENSOR_NAME];
    bsk_model trial;
    snprintf(name, sizeof name, "%s/%s", load->options->words[1], layer);
    return (succeeded(bsk_model_create(load->client, name, 0, &trial), error) &&
            succeeded(bsk_model_close(load->client, trial), error)) ||
           fail_within(error, "\"%.300s\"", layer);
}

static bool load_all(struct load *load, struct error *error) {
    if (!inventory_of_model(&load->checkpoint, &load->inventory, error))
        return false;
    const char *layer;
    json_t *unused;
    json_object_foreach (load->inventory.layers, layer, unused)
        json_object_set_new(load->weights, layer, json_pack("[s]", layer));
    if (load->options->value[OPTION_FUSE] && !fusion_group_layers(load->weights, error))
        return false;
    json_object_foreach (load->weights, layer, unused)
        if (*layer && !check_name(load, layer, error))
            return false;
    return load_weights(load, error);
}

/* ---- The command ---- */

static bool load_path(struct load *load, const char *path, struct error *error) {
    struct stat status;
    FILE *file;
    int64_t bytes;
    if (!stat(path, &status) && S_ISDIR(status.st_mode))
        return folder_open(path, &load->checkpoint, error) &&
               (load->options->value[OPTION_TENSOR] ? load_one : load_all)(load, error);
    if (!open_regular_file(path, &file, &bytes, error))
        return false;
    if (!safetensors_recognise(file) && !matches_any("*.safetensors", path))
        return load_matrix_market(load, file, bytes, error);
    return folder_open_file(path, file, bytes, &load->checkpoint, error) && load_one(load, error);
}

static bool describe_weights(const struct load *load, json_t *loaded, struct error *error) {
    const char *layer;
    json_t *unused;
    json_object_foreach (load->weights, layer, unused) {
        bsk_weight weight;
        json_t *description;
        if (!succeeded(bsk_model_get_weight(load->client, load->model, layer, &weight), error) ||
            !daemon_weight(load->client, weight, &description, error))
            return false;
        json_array_append_new(loaded, description);
        if (!succeeded(bsk_weight_close(load->client, weight), error))
            return false;
    }
    return true;
}

/* On standard error, so that the output is the table alone. */
static void print_left_out(json_t *left_out) {
    const char *kind;
    json_t *names;
    json_object_foreach (left_out, kind, names) {
        const char *first = json_string_value(json_array_get(names, 0));
        size_t others = json_array_size(names) - 1;
        if (others)
            print_note("bskctl: left out %s: %s and %zu more", kind, first, others);
        else
            print_note("bskctl: left out %s: %s", kind, first);
    }
}

static void print_outcome(const struct load *load, json_t *loaded) {
    json_t *left_out = load->inventory.left_out;
    if (load->options->value[OPTION_JSON]) {
        json_t *answer = json_pack("{sO so}", "loaded", loaded, "left_out",
                                   left_out ? json_incref(left_out) : json_object());
        print_json(answer);
        json_decref(answer);
    } else {
        print_table(weight_columns, loaded);
        fflush(stdout);
        print_left_out(left_out);
    }
}

bool command_load_check(const struct options *options, struct error *error) {
    struct conversion conversion;
    return conversion_read(options, &conversion, error);
}

bool command_load(bsk_client *client, const struct options *options, struct error *error) {
    struct load load = {client, options, .weights = json_object()};
    uint32_t flags = options->value[OPTION_SHARED] ? BSK_WEIGHT_SHARED : 0;
    json_t *loaded = json_array();
    bool ok = conversion_read(options, &load.conversion, error) &&
              succeeded(bsk_model_create(client, options->words[1], flags, &load.model), error) &&
              (load_path(&load, options->words[2], error) ||
               fail_within(error, "%s", options->words[2])) &&
              succeeded(bsk_model_publish(client, load.model), error) &&
              (describe_weights(&load, loaded, error) ||
               fail_within(error, "the weights are loaded, but cannot be listed"));
    if (ok)
        print_outcome(&load, loaded);
    inventory_free(&load.inventory);
    checkpoint_close(&load.checkpoint);
    json_decref(load.weights);
    json_decref(loaded);
    return ok;
}
