/* The commands that inspect and manage a daemon. */
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/print.h"
#include "verify/status.h"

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
    }
    json_decref(status);
    return true;
}

const struct column weight_columns[] = {
    {"NAME", "name", CELL_TEXT},      {"STRUCTURE", "structure", CELL_TEXT},
    {"TYPE", "dtype", CELL_TEXT},     {"BATCH", "batch", CELL_COUNT},
    {"ROWS", "rows", CELL_COUNT},     {"COLS", "cols", CELL_COUNT},
    {"BLOCKS", "blocks", CELL_COUNT}, {"FORM", "form", CELL_TEXT},
    {"FILL", "fill", CELL_PERCENT},   {"SIZE", "bytes", CELL_BYTES},
    {"TUNED", "tuned", CELL_TEXT},    {"OWNER", "owner", CELL_COUNT},
    {"SHARED", "shared", CELL_TEXT},  {"HANDLES", "handles", CELL_COUNT},
    {"DEVICE", "device", CELL_TEXT},  {0},
};

bool command_weights(bsk_client *client, const struct options *options, struct error *error) {
    json_t *weights;
    if (!daemon_weights(client, &weights, error))
        return false;
    print_list(options->value[OPTION_JSON], "weights", weight_columns, weights);
    return true;
}

bool command_clients(bsk_client *client, const struct options *options, struct error *error) {
    static const struct column columns[] = {
        {"PID", "pid", CELL_COUNT},           {"USER", "uid", CELL_COUNT},
        {"NAME", "name", CELL_TEXT},          {"PRIORITY", "priority", CELL_TEXT},
        {"SHARE", "share", CELL_COUNT},       {"BUFFERS", "buffers", CELL_COUNT},
        {"SIZE", "buffer_bytes", CELL_BYTES}, {"WEIGHTS", "weights", CELL_COUNT},
        {"PLANS", "plans", CELL_COUNT},       {"QUEUED", "queued_jobs", CELL_COUNT},
        {"JOBS", "jobs", CELL_COUNT},         {"SECONDS", "device_seconds", CELL_HUNDREDTHS},
        {"DEVICE", "device", CELL_TEXT},      {0},
    };
    json_t *clients;
    if (!daemon_clients(client, &clients, error))
        return false;
    print_list(options->value[OPTION_JSON], "clients", columns, clients);
    return true;
}

/* Adds a row for each name that goes. BSK_NOT_FOUND if the device has none. */
static bool unload_from(const struct options *options, const char *uuid, json_t *unloaded,
                        struct error *error) {
    bsk_client *client;
    json_t *names = NULL;
    if (!daemon_connect(options, uuid, &client, error))
        return false;
    bool ok = daemon_model_names(client, options->words[1], &names, error) &&
              succeeded(bsk_model_unload(client, options->words[1]), error);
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
        if (unload_from(options, uuid, unloaded, error))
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
