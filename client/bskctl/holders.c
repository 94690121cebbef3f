#include "client/bskctl/holders.h"

#include "client/bskctl/print.h"

#include <string.h>

enum { PIDS_IN_CELL = 3, PIDS_IN_NOTE = 8, LONGEST_PID = 10 };

struct pid_list {
    char chars[PIDS_IN_NOTE * (LONGEST_PID + 1) + 32];
};

/* As in "17,18,19,+2". */
static struct pid_list list_pids(const json_t *processes, size_t most) {
    struct pid_list list = {""};
    char *end = list.chars;
    size_t count = json_array_size(processes);
    for (size_t i = 0; i < count && i < most; i++)
        end += sprintf(end, "%s%u", i ? "," : "",
                       (unsigned)json_number(json_array_get(processes, i), "pid"));
    if (count > most)
        sprintf(end, ",+%zu", count - most);
    return list;
}

/* The viewer may be allowed to see none of them. */
static void describe_processes(json_t *row, const char *key) {
    const json_t *processes = json_object_get(row, key);
    json_object_set_new(row, key,
                        json_string(json_array_size(processes)
                                        ? list_pids(processes, PIDS_IN_CELL).chars
                                        : "others"));
}

void holders_describe_weight(json_t *weight) {
    const char *former_name = json_text(weight, "former_name");
    if (former_name)
        json_object_set_new(weight, "name", json_sprintf("%s (unloaded)", former_name));
    if (json_number(weight, "mappings") > 0)
        describe_processes(weight, "mapped_by");
}

void holders_describe_model(json_t *model) {
    if (!json_is_true(json_object_get(model, "current")))
        json_object_set_new(model, "name", json_sprintf("%s (old)", json_text(model, "name")));
    if (json_number(model, "users") > 0)
        describe_processes(model, "used_by");
}

static bool contains(const json_t *array, const json_t *value) {
    size_t i;
    const json_t *element;
    json_array_foreach (array, i, element)
        if (json_equal(element, value))
            return true;
    return false;
}

static void add_mappers(const json_t *weight, json_t *processes) {
    size_t i;
    json_t *process;
    json_array_foreach (json_object_get(weight, "mapped_by"), i, process)
        if (!contains(processes, process))
            json_array_append(processes, process);
}

void holders_print_note(const char *device, const json_t *names, const json_t *weights,
                        double growth) {
    json_t *processes = json_array();
    double bytes = 0;
    size_t i;
    const json_t *weight;
    json_array_foreach (weights, i, weight) {
        if (contains(names, json_object_get(weight, "former_name")) &&
            !strcmp(json_text(weight, "device"), device)) {
            bytes += json_number(weight, "bytes");
            add_mappers(weight, processes);
        }
    }
    size_t mappers = json_array_size(processes);
    if (mappers)
        print_note("bskctl: %s stays in use on %s until clients close the weights; mapped by %s %s",
                   format_bytes(bytes).chars, device, mappers > 1 ? "processes" : "process",
                   list_pids(processes, PIDS_IN_NOTE).chars);
    else if (bytes > 0)
        print_note("bskctl: %s stays in use on %s until clients close the weights; "
                   "`bskctl clients` shows who has weights open",
                   format_bytes(bytes).chars, device);
    if (growth > bytes)
        print_note("bskctl: %s stays in use on %s because it shares allocations with mapped "
                   "weights; `bskctl weights` shows who has mapped them",
                   format_bytes(growth - bytes).chars, device);
    json_decref(processes);
}
