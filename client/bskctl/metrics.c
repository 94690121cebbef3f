/* `bskctl metrics`, in Prometheus's text format. */
#include "base/clock.h"
#include "base/histogram.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"

#include <limits.h>
#include <stdlib.h>

struct metric {
    const char *name;
    enum { GAUGE, COUNTER, HISTOGRAM } type;
    const char *key, *help;
};

/* Each is a label's name, and its key in an object. */
struct label {
    const char *name, *key;
};

static const struct metric daemon_metrics[] = {
    {"bsk_up", GAUGE, "up", "Whether the daemon answers."},
    {"bsk_uptime_seconds", GAUGE, "uptime_seconds", "Time since the daemon started."},
    {0},
};

static const struct metric device_metrics[] = {
    {"bsk_mps", GAUGE, "mps", "Whether the daemon runs under MPS."},
    {"bsk_clients", GAUGE, "clients", "Open connections."},
    {"bsk_weights", GAUGE, "weights", "Packed weights."},
    {"bsk_memory_bytes", GAUGE, "memory_bytes", "The device's memory."},
    {"bsk_weight_bytes", GAUGE, "weight_bytes", "Memory that weights take."},
    {"bsk_mapped_bytes", GAUGE, "mapped_bytes", "Memory of the weights that clients have mapped."},
    {"bsk_unloaded_bytes", GAUGE, "unloaded_bytes", "Memory that unloaded weights still hold."},
    {"bsk_allocated_bytes", GAUGE, "allocated_bytes",
     "Memory of the allocations that hold weights."},
    {"bsk_allocations", GAUGE, "allocations", "Allocations that hold weights."},
    {"bsk_buffer_bytes", GAUGE, "buffer_bytes", "Memory that clients share with the daemon."},
    {"bsk_jobs_total", COUNTER, "jobs", "Jobs completed."},
    {"bsk_launches_total", COUNTER, "launches", "Launches."},
    {"bsk_launched_jobs_total", COUNTER, "launched_jobs", "Jobs in those launches."},
    {"bsk_jobs_per_launch", GAUGE, "jobs_a_launch", "Their ratio since the daemon started."},
    {"bsk_busy_seconds_total", COUNTER, "busy_seconds", "Time with a launch on the device."},
    {"bsk_handoff_seconds", HISTOGRAM, "handoffs",
     "From a ring or submission to its first launch."},
    {"bsk_latency_seconds", HISTOGRAM, "latencies", "From a ring or submission to its end."},
    {0},
};

static const struct metric client_metrics[] = {
    {"bsk_client_jobs_total", COUNTER, "jobs", "Jobs completed for a connection."},
    {"bsk_client_busy_seconds_total", COUNTER, "device_seconds", "Its share of the device's time."},
    {"bsk_client_open_runs", GAUGE, "open_runs", "Its rings and submissions that have not ended."},
    {"bsk_client_buffer_bytes", GAUGE, "buffer_bytes", "Memory that it shares with the daemon."},
    {"bsk_client_mapped_bytes", GAUGE, "mapped_bytes", "Memory of the weights that it has mapped."},
    {0},
};

static void write_escaped(FILE *out, const char *text) {
    for (; *text; text++)
        fprintf(out, *text == '\n' ? "\\n" : *text == '"' || *text == '\\' ? "\\%c" : "%c", *text);
}

/* `bound` is a bucket's, or NULL. */
static void write_sample(FILE *out, const char *name, const char *suffix,
                         const struct label *labels, const json_t *object, const char *bound,
                         double value) {
    fprintf(out, "%s%s", name, suffix);
    for (const struct label *label = labels; label->name; label++) {
        const json_t *entry = json_object_get(object, label->key);
        fprintf(out, "%c%s=\"", label == labels ? '{' : ',', label->name);
        if (json_is_integer(entry))
            fprintf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(entry));
        write_escaped(out, json_is_string(entry) ? json_string_value(entry) : "");
        fputc('"', out);
    }
    if (bound)
        fprintf(out, ",le=\"%s\"", bound);
    fprintf(out, "%s %.15g\n", labels->name ? "}" : "", value);
}

/* With a bucket for each octave. */
static void write_histogram(FILE *out, const struct metric *metric, const struct label *labels,
                            const json_t *object) {
    const json_t *histogram = json_object_get(object, metric->key);
    double count = 0;
    for (int bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        char bound[32] = "+Inf";
        count += daemon_bucket_count(histogram, bucket);
        if (bucket + 1 < HISTOGRAM_BUCKETS)
            snprintf(bound, sizeof bound, "%g", (double)histogram_bound_ns(bucket) / SECOND);
        if ((bucket + 1) % HISTOGRAM_STEPS == 0)
            write_sample(out, metric->name, "_bucket", labels, object, bound, count);
    }
    write_sample(out, metric->name, "_sum", labels, object, NULL,
                 json_number(histogram, "total_seconds"));
    write_sample(out, metric->name, "_count", labels, object, NULL, count);
}

/* An object that lacks a metric's key has no sample of it. */
static void write_metrics(FILE *out, const struct metric *metrics, const struct label *labels,
                          const json_t *objects) {
    static const char *const types[] = {"gauge", "counter", "histogram"};
    for (const struct metric *metric = metrics; metric->name && json_array_size(objects);
         metric++) {
        size_t i;
        const json_t *object;
        fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                types[metric->type]);
        json_array_foreach (objects, i, object) {
            const json_t *value = json_object_get(object, metric->key);
            if (metric->type == HISTOGRAM)
                write_histogram(out, metric, labels, object);
            else if (value)
                write_sample(out, metric->name, "", labels, object, NULL,
                             json_is_true(value) ? 1 : json_number_value(value));
        }
    }
}

/* `status` is NULL if the daemon does not answer. */
static void write_all(FILE *out, json_t *status, const json_t *clients) {
    static const struct label device_labels[] = {{"device", "uuid"}, {0}};
    static const struct label client_labels[] = {
        {"device", "device"}, {"id", "id"}, {"name", "name"}, {"uid", "uid"}, {0}};
    json_t *devices = json_object_get(status, "devices");
    json_t *daemon = json_pack("[{sb sO*}]", "up", status != NULL, "uptime_seconds",
                               json_object_get(status, "uptime_seconds"));
    size_t i;
    json_t *device;
    json_array_foreach (devices, i, device)
        if (json_number(device, "launches") > 0)
            json_object_set_new(
                device, "jobs_a_launch",
                json_real(json_number(device, "launched_jobs") / json_number(device, "launches")));
    write_metrics(out, daemon_metrics, &(struct label){0}, daemon);
    write_metrics(out, device_metrics, device_labels, devices);
    write_metrics(out, client_metrics, client_labels, clients);
    json_decref(daemon);
}

/* A collector never sees half of the file. */
static bool write_file(const char *path, json_t *status, const json_t *clients,
                       struct error *error) {
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.new", path) >= PATH_MAX)
        return fail(error, BSK_INVALID, "the output's path is too long");
    remove(draft);
    FILE *out = fopen(draft, "wxe");
    if (!out)
        return fail_errno(error, "cannot write %s", draft);
    write_all(out, status, clients);
    bool written = !ferror(out);
    bool ok = (!fclose(out) && written && !rename(draft, path)) ||
              fail_errno(error, "cannot write %s", path);
    if (!ok)
        remove(draft);
    return ok;
}

bool command_metrics(bsk_client *unused, const struct options *options, struct error *error) {
    const char *path = options->value[OPTION_OUTPUT];
    bsk_client *client = NULL;
    json_t *status = NULL;
    json_t *clients = NULL;
    (void)unused;
    bool ok = daemon_connect(options, NULL, &client, error) &&
              daemon_status(client, &status, error) && daemon_clients(client, &clients, error);
    if (path)
        ok &= write_file(path, status, clients, error);
    else
        write_all(stdout, status, clients);
    bsk_disconnect(client);
    json_decref(status);
    json_decref(clients);
    return ok;
}
