/* The commands that inspect and manage a daemon. */
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/holders.h"
#include "client/bskctl/keeping.h"
#include "client/bskctl/print.h"
#include "verify/status.h"

#include <fnmatch.h>

bool command_status(bsk_client *client, const struct options *options, struct error *error) {
    static const struct column columns[] = {
        {"DEVICE", "uuid", CELL_TEXT},
        {"NAME", "name", CELL_TEXT},
        {"KERNELS", "kernels", CELL_TEXT},
        {"MPS", "mps", CELL_TEXT},
        {"MEMORY", "memory_bytes", CELL_BYTES},
        {"CLIENTS", "clients", CELL_COUNT},
        {"WEIGHTS", "weight_bytes", CELL_BYTES},
        {"BUFFERS", "buffer_bytes", CELL_BYTES},
        {"JOBS", "jobs", CELL_COUNT},
        {"MAPPED", "mapped_bytes", CELL_BYTES, .optional = true},
        {"UNLOADED", "unloaded_bytes", CELL_BYTES, .optional = true},
        {0},
    };
    json_t *status;
    if (!daemon_status(client, &status, error))
        return false;
    if (options->value[OPTION_JSON]) {
        print_json(status);
    } else {
        printf("bskd %s, process %" JSON_INTEGER_FORMAT ", up %.0f s\n\n",
               json_text(status, "version"), json_integer_value(json_object_get(status, "pid")),
               json_number(status, "uptime_seconds"));
        print_table(columns, json_object_get(status, "devices"));
        struct keeping_report keeping = keeping_report(status);
        const char *failure = json_text(json_object_get(status, "store"), "failure");
        printf("\n%s%s%s\n", keeping.finding, failure ? ": " : "", failure ? failure : "");
    }
    json_decref(status);
    return true;
}

bool command_models(bsk_client *client, const struct options *options, struct error *error) {
    static const struct column columns[] = {
        {"NAME", "name", CELL_TEXT},
        {"VERSION", "version", CELL_COUNT},
        {"FORMAT", "format", CELL_TEXT},
        {"SIZE", "bytes", CELL_BYTES},
        {"WEIGHTS", "weights", CELL_COUNT},
        {"OWNER", "owner", CELL_COUNT},
        {"SHARED", "shared", CELL_TEXT},
        {"USERS", "users", CELL_COUNT},
        {"DEVICE", "device", CELL_TEXT},
        {"TRUSTS", "trusts_users", CELL_TEXT, .optional = true},
        {"USED BY", "used_by", CELL_TEXT, .optional = true},
        {0},
    };
    json_t *models;
    if (!daemon_models(client, &models, error))
        return false;
    for (size_t i = 0; !options->value[OPTION_JSON] && i < json_array_size(models); i++)
        holders_describe_model(json_array_get(models, i));
    print_list(options->value[OPTION_JSON], "models", columns, models);
    return true;
}

const struct column weight_columns[] = {
    {"NAME", "name", CELL_TEXT},
    {"STRUCTURE", "structure", CELL_TEXT},
    {"TYPE", "dtype", CELL_TEXT},
    {"GROUP", "group_size", CELL_GROUP_SIZE, .optional = true},
    {"ZERO POINTS", "zero_points", CELL_TEXT, .optional = true},
    {"BATCH", "batch", CELL_COUNT},
    {"ROWS", "rows", CELL_COUNT},
    {"COLS", "cols", CELL_COUNT},
    {"BLOCKS", "blocks", CELL_COUNT},
    {"FORM", "form", CELL_TEXT},
    {"FILL", "fill", CELL_PERCENT},
    {"SIZE", "bytes", CELL_BYTES},
    {"TUNED", "tuned", CELL_TEXT},
    {"OWNER", "owner", CELL_COUNT},
    {"SHARED", "shared", CELL_TEXT},
    {"HANDLES", "handles", CELL_COUNT},
    {"DEVICE", "device", CELL_TEXT},
    {"TRUSTS", "trusts_users", CELL_TEXT, .optional = true},
    {"MAPPED BY", "mapped_by", CELL_TEXT, .optional = true},
    {0},
};

/* A name may have a glob's characters in it, so the pattern is first taken as it is. */
static bool weight_matches(const json_t *weight, const char *pattern) {
    const char *name = json_text(weight, json_text(weight, "name") ? "name" : "former_name");
    size_t length = strlen(pattern);
    if (name && length && pattern[length - 1] == '/')
        return !strncmp(name, pattern, length);
    return name && (name_is_under(name, pattern) || !fnmatch(pattern, name, FNM_LEADING_DIR));
}

static void print_weights(json_t *weights) {
    size_t count = json_array_size(weights);
    double bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += json_number(json_array_get(weights, i), "bytes");
        holders_describe_weight(json_array_get(weights, i));
    }
    print_table(weight_columns, weights);
    printf("\ntotal: %zu weight%s, %s\n", count, count == 1 ? "" : "s", format_bytes(bytes).chars);
    json_decref(weights);
}

bool command_weights(bsk_client *client, const struct options *options, struct error *error) {
    json_t *weights;
    if (!daemon_weights(client, &weights, error))
        return false;
    for (size_t i = json_array_size(weights); options->word_count > 1 && i--;)
        if (!weight_matches(json_array_get(weights, i), options->words[1]))
            json_array_remove(weights, i);
    if (options->value[OPTION_JSON])
        print_list(true, "weights", weight_columns, weights);
    else
        print_weights(weights);
    return true;
}

bool command_clients(bsk_client *client, const struct options *options, struct error *error) {
    static const struct column columns[] = {
        {"PID", "pid", CELL_COUNT},
        {"USER", "uid", CELL_COUNT},
        {"NAME", "name", CELL_TEXT},
        {"PRIORITY", "priority", CELL_TEXT},
        {"SHARE", "share", CELL_COUNT},
        {"BUFFERS", "buffers", CELL_COUNT},
        {"SIZE", "buffer_bytes", CELL_BYTES},
        {"WEIGHTS", "weights", CELL_COUNT},
        {"PLANS", "plans", CELL_COUNT},
        {"QUEUED", "queued_jobs", CELL_COUNT},
        {"JOBS", "jobs", CELL_COUNT},
        {"SECONDS", "device_seconds", CELL_HUNDREDTHS},
        {"DEVICE", "device", CELL_TEXT},
        {"MAPPED", "mapped_bytes", CELL_BYTES, .optional = true},
        {0},
    };
    json_t *clients;
    if (!daemon_clients(client, &clients, error))
        return false;
    print_list(options->value[OPTION_JSON], "clients", columns, clients);
    return true;
}

/* The unload has succeeded, so a failure here only loses the note. */
static void note_held_memory(bsk_client *client, const json_t *before, const json_t *names) {
    struct error ignored;
    json_t *after = NULL;
    json_t *weights = NULL;
    if (daemon_device(client, &after, &ignored) && daemon_weights(client, &weights, &ignored))
        holders_print_note(json_text(after, "uuid"), names, weights,
                           json_number(after, "unloaded_bytes") -
                               json_number(before, "unloaded_bytes"));
    json_decref(after);
    json_decref(weights);
}

/* Other users' weights stay. The unload has succeeded, so this may fail. */
static void drop_names_that_stay(bsk_client *client, const char *name, json_t *names) {
    struct error ignored;
    json_t *left;
    if (!daemon_model_names(client, name, &left, &ignored))
        return;
    json_t *set = json_object();
    for (size_t i = 0; i < json_array_size(left); i++)
        json_object_set_new(set, json_string_value(json_array_get(left, i)), json_null());
    for (size_t i = json_array_size(names); i--;)
        if (json_object_get(set, json_string_value(json_array_get(names, i))))
            json_array_remove(names, i);
    json_decref(set);
    json_decref(left);
}

/* Adds a row for each name that goes. BSK_NOT_FOUND if the device has none. */
static bool unload_from(const struct options *options, const json_t *device, json_t *unloaded,
                        struct error *error) {
    const char *uuid = json_text(device, "uuid");
    bsk_client *client;
    json_t *names = NULL;
    if (!daemon_connect(options, uuid, &client, error))
        return false;
    bool ok = daemon_model_names(client, options->words[1], &names, error) &&
              succeeded(bsk_model_unload(client, options->words[1]), error);
    if (ok) {
        drop_names_that_stay(client, options->words[1], names);
        note_held_memory(client, device, names);
    }
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        json_array_append_new(
            unloaded, json_pack("{sO ss}", "name", json_array_get(names, i), "device", uuid));
    json_decref(names);
    bsk_disconnect(client);
    return ok;
}

bool command_unload(bsk_client *client, const struct options *options, struct error *error) {
    static const struct column columns[] = {
        {"UNLOADED", "name", CELL_TEXT}, {"DEVICE", "device", CELL_TEXT}, {0}};
    bsk_info own = {.size = sizeof own};
    json_t *status;
    if (!succeeded(bsk_get_info(client, &own), error) || !daemon_status(client, &status, error))
        return false;
    json_t *unloaded = json_array();
    bool ok = true;
    bool found = false;
    size_t i;
    const json_t *device;
    json_array_foreach (json_object_get(status, "devices"), i, device) {
        const char *uuid = json_text(device, "uuid");
        if (!ok || (options->value[OPTION_DEVICE] && strcmp(uuid, own.device) != 0))
            continue;
        if (unload_from(options, device, unloaded, error))
            found = true;
        else
            ok = error->code == BSK_NOT_FOUND;
    }
    json_decref(status);
    if (!ok || !found) {
        json_decref(unloaded);
        return false;
    }
    print_list(options->value[OPTION_JSON], "unloaded", columns, unloaded);
    return true;
}
