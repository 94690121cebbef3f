/* `bskctl load`. It fills a model and then publishes it, so a failure changes nothing. */
#include "client/bskctl/absorbed.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/keep.h"
#include "client/bskctl/load_weights.h"
#include "client/bskctl/print.h"
#include "client/bskctl/source.h"
#include "client/files/embeddings.h"
#include "client/files/experts.h"
#include "client/files/folder.h"
#include "client/files/fusion.h"
#include "client/files/input.h"
#include "client/files/matrix_market.h"
#include "client/files/names.h"
#include "verify/status.h"

#include <sys/stat.h>

static bool load_matrix_market(struct load *load, FILE *file, int64_t bytes, struct error *error) {
    bsk_weight_spec spec = {0};
    json_object_set_new(load->weights, "", json_array());
    bool ok = (!load->options->value[OPTION_TENSOR] ||
               fail(error, BSK_INVALID, "--tensor is for safetensors, and this is not")) &&
              keep_choose(load->options, &load->checkpoint, load->weights, load->kept, error) &&
              matrix_market_read(file, bytes, conversion_half_type(&load->conversion, FILE_F64),
                                 &spec, error) &&
              conversion_apply(&load->conversion, &spec, error) &&
              load_spec(load, "", &spec, error);
    spec_free(&spec);
    fclose(file);
    return ok;
}

/* ---- A checkpoint ---- */

static bool load_one(struct load *load, struct error *error) {
    const char *key = load->options->value[OPTION_TENSOR];
    if (key ? !inventory_of_key(&load->checkpoint, key, &load->inventory, error)
            : !inventory_of_matrix(&load->checkpoint, &load->inventory, error))
        return false;
    const char *chosen = json_object_iter_key(json_object_iter(load->inventory.layers));
    json_object_set_new(load->weights, "", json_pack("[s]", chosen));
    return keep_choose(load->options, &load->checkpoint, load->weights, load->kept, error) &&
           load_weights(load, error);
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

static bool check_names(const struct load *load, struct error *error) {
    const char *layer;
    json_t *unused;
    json_object_foreach (load->weights, layer, unused)
        if (*layer && !check_name(load, layer, error))
            return false;
    return true;
}

static void add_one_weight_each(json_t *weights, json_t *layers) {
    const char *layer;
    json_t *unused;
    json_object_foreach (layers, layer, unused)
        json_object_set_new(weights, layer, json_pack("[s]", layer));
}

static bool choose_weights(struct load *load, struct error *error) {
    if (!inventory_of_model(&load->checkpoint, &load->inventory, error))
        return false;
    add_one_weight_each(load->weights, load->inventory.layers);
    if (load->options->value[OPTION_STACK_EXPERTS] &&
        !experts_group_layers(load->weights, load->stacks, error))
        return false;
    if (load->options->value[OPTION_FUSE] &&
        !fusion_group_layers(load->weights, load->options->value[OPTION_MLA], error))
        return false;
    add_one_weight_each(load->weights, load->inventory.tables);
    return keep_choose(load->options, &load->checkpoint, load->weights, load->kept, error);
}

/* A linear layer can stand for a table only if it is a weight of its own, in 16 bits and dense. */
static bool drop_copies(struct load *load, json_t *copies, struct error *error) {
    json_t *heads = json_object();
    const char *layer;
    json_t *unused;
    json_object_foreach (load->inventory.layers, layer, unused)
        if (json_object_get(load->weights, layer) &&
            (conversion_is_plain(&load->conversion) || json_object_get(load->kept, layer)))
            json_object_set_new(heads, layer, json_null());
    bool ok =
        embeddings_find_copies(&load->checkpoint, load->inventory.tables, heads, copies, error);
    json_object_foreach (copies, layer, unused)
        json_object_del(load->weights, layer);
    json_decref(heads);
    return ok;
}

/* The files go first, so that a refusal of one comes at once. */
static bool load_all(struct load *load, const char *folder, struct error *error) {
    const struct checkpoint *checkpoint = &load->checkpoint;
    bool absorbs = load->options->value[OPTION_MLA] != NULL;
    json_t *copies = json_object();
    bool ok = choose_weights(load, error) && drop_copies(load, copies, error) &&
              check_names(load, error) && (!absorbs || absorbed_check(load, error)) &&
              model_files_add_config(&load->files, folder, error) &&
              model_files_add_weight_map(&load->files, checkpoint, load->weights, load->stacks,
                                         copies, error) &&
              model_files_add_tensors(&load->files, checkpoint, load->inventory.others, error) &&
              load_weights(load, error) && (!absorbs || absorbed_load(load, error));
    json_decref(copies);
    return ok;
}

/* ---- The command ---- */

static bool load_path(struct load *load, const char *path, struct error *error) {
    struct stat status;
    FILE *file;
    int64_t bytes;
    if (!stat(path, &status) && S_ISDIR(status.st_mode))
        return folder_open(path, &load->checkpoint, error) &&
               (load->options->value[OPTION_TENSOR] ? load_one(load, error)
                                                    : load_all(load, path, error));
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

static json_int_t total_bytes(const json_t *items) {
    json_int_t bytes = 0;
    for (size_t i = 0; i < json_array_size(items); i++)
        bytes += json_integer_value(json_object_get(json_array_get(items, i), "bytes"));
    return bytes;
}

static void print_totals(const json_t *weights, const json_t *files) {
    print_note("bskctl: loaded %s in %zu weight%s, and %s in %zu file%s",
               format_bytes((double)total_bytes(weights)).chars, json_array_size(weights),
               json_array_size(weights) == 1 ? "" : "s",
               format_bytes((double)total_bytes(files)).chars, json_array_size(files),
               json_array_size(files) == 1 ? "" : "s");
}

static void advise_on_experts(const struct load *load) {
    bool are_apart = false;
    const char *layer;
    json_t *unused;
    json_object_foreach (load->weights, layer, unused)
        are_apart |= is_experts_layer(layer);
    if (are_apart)
        print_note("bskctl: each expert has weights of its own; the MoE job needs --stack-experts");
}

/* Programs count on "loaded" to list the linear layers alone. */
static void print_as_json(const struct load *load, const json_t *weights) {
    json_t *left_out = load->inventory.left_out;
    json_t *files = load->files.stored;
    json_t *answer =
        json_pack("{s[] s[] sO sI sI so}", "loaded", "embeddings", "files", files, "weight_bytes",
                  total_bytes(weights), "file_bytes", total_bytes(files), "left_out",
                  left_out ? json_incref(left_out) : json_object());
    size_t i = 0;
    const char *layer;
    json_t *unused;
    json_object_foreach (load->weights, layer, unused) {
        const char *list = json_object_get(load->inventory.tables, layer) ? "embeddings" : "loaded";
        json_array_append(json_object_get(answer, list), json_array_get(weights, i++));
    }
    print_json(answer);
    json_decref(answer);
}

static void print_outcome(const struct load *load, json_t *loaded) {
    json_t *files = load->files.stored;
    if (load->options->value[OPTION_JSON]) {
        print_as_json(load, loaded);
    } else {
        print_table(weight_columns, loaded);
        fflush(stdout);
        if (json_array_size(files))
            print_totals(loaded, files);
        print_left_out(load->inventory.left_out);
        advise_on_experts(load);
    }
}

static void print_unchanged(const struct options *options) {
    json_t *answer = json_pack("{s[] sb}", "loaded", "unchanged", true);
    if (options->value[OPTION_JSON])
        print_json(answer);
    else
        print_note("bskctl: %s is loaded already, and its files have not changed",
                   options->words[1]);
    json_decref(answer);
}

static bool create_model(struct load *load, uint64_t stamp, struct error *error) {
    const struct options *options = load->options;
    uint32_t flags = (options->value[OPTION_SHARED] ? BSK_WEIGHT_SHARED : 0) |
                     (options->value[OPTION_TRUST_USERS] ? BSK_WEIGHT_TRUSTS_USERS : 0);
    if (!succeeded(bsk_model_create(load->client, options->words[1], flags, &load->model), error))
        return false;
    load->files = (struct model_files){load->client, load->model, json_array()};
    return daemon_set_source(load->client, load->model, stamp, error) &&
           model_files_add_given(&load->files, options, error);
}

bool command_load_check(const struct options *options, struct error *error) {
    struct conversion conversion;
    return conversion_read(options, &conversion, error);
}

bool command_load(bsk_client *client, const struct options *options, struct error *error) {
    uint64_t stamp =
        source_stamp(options); /* first, so that a change during the load shows later */
    if (options->value[OPTION_IF_CHANGED] && daemon_has_source(client, options->words[1], stamp)) {
        print_unchanged(options);
        return true;
    }
    struct load load = {client, options, .weights = json_object(), .stacks = json_object(),
                        .kept = json_object()};
    json_t *loaded = json_array();
    bool ok = conversion_read(options, &load.conversion, error) &&
              create_model(&load, stamp, error) &&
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
    json_decref(load.stacks);
    json_decref(load.kept);
    json_decref(load.files.stored);
    json_decref(loaded);
    return ok;
}
