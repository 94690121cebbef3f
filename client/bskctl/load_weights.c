#include "client/bskctl/load_weights.h"

#include "client/bskctl/pipeline.h"
#include "client/files/fusion.h"
#include "client/files/stack.h"
#include "verify/status.h"

#include <stdlib.h>

static bool create_weight(const struct load *load, const char *layer, bsk_weight_spec *specs,
                          size_t count, bsk_weight *weight, struct error *error) {
    const bsk_weight_spec *parts[MOST_FUSED_LAYERS];
    for (size_t i = 0; i < count; i++) {
        specs[i].model = load->model;
        specs[i].layer = layer;
        parts[i] = &specs[i];
    }
    return succeeded(count > 1 ? bsk_weight_concatenate(load->client, parts, count, weight)
                               : bsk_weight_create(load->client, specs, weight),
                     error);
}

/* Closes the handle, even on failure. */
static bool add_weight(const struct load *load, const char *layer, bsk_weight weight,
                       struct error *error) {
    bool added = succeeded(bsk_model_add_weight(load->client, load->model, layer, weight), error);
    bsk_status closed = bsk_weight_close(load->client, weight);
    return added && succeeded(closed, error);
}

bool load_spec(const struct load *load, const char *layer, bsk_weight_spec *spec,
               struct error *error) {
    bsk_weight weight;
    return create_weight(load, layer, spec, 1, &weight, error) &&
           add_weight(load, layer, weight, error);
}

/* The pipeline's context. Its threads only read the checkpoint's JSON, which jansson allows. */
struct queue {
    const struct load *load;
    struct queued_weight {
        const char *layer;
        const json_t *parts;
        int64_t bytes;
        bsk_weight weight; /* once it is prepared */
    } items[];
};

static const char *part_name(const json_t *parts, size_t index) {
    return json_string_value(json_array_get(parts, index));
}

static const char *part_title(const json_t *parts, size_t index) {
    return layer_title(part_name(parts, index));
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

static int64_t queued_bytes(void *context, size_t index) {
    return ((const struct queue *)context)->items[index].bytes;
}

static bool convert(const struct load *load, const char *layer, bsk_weight_spec *spec,
                    struct error *error) {
    bool is_plain =
        json_object_get(load->kept, layer) || json_object_get(load->inventory.tables, layer);
    return (is_plain ? conversion_apply_plain : conversion_apply)(&load->conversion, spec, error);
}

static bool prepare_layers(const struct load *load, struct queued_weight *item,
                           struct error *error) {
    bsk_weight_spec specs[MOST_FUSED_LAYERS] = {0};
    size_t count = json_array_size(item->parts);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = (layer_read(&load->checkpoint, part_name(item->parts, i), &specs[i], error) &&
              convert(load, part_name(item->parts, i), &specs[i], error)) ||
             fail_within(error, "\"%s\"", part_title(item->parts, i));
    ok = ok && (create_weight(load, item->layer, specs, count, &item->weight, error) ||
                fail_within_weight(item->layer, item->parts, error));
    for (size_t i = 0; i < MOST_FUSED_LAYERS; i++)
        spec_free(&specs[i]);
    return ok;
}

static bool stack_layer(const struct load *load, const char *layer, struct stack *stack,
                        struct error *error) {
    bsk_weight_spec part;
    bool ok = layer_read(&load->checkpoint, layer, &part, error)
                  ? stack_add(stack, &part, error) ||
                        fail_within(error, "\"%s\" cannot be stacked", layer)
                  : fail_within(error, "\"%s\"", layer);
    spec_free(&part);
    return ok;
}

static bool prepare_stack(const struct load *load, struct queued_weight *item, int64_t experts,
                          struct error *error) {
    size_t count = json_array_size(item->parts);
    struct stack stack = {experts, (int64_t)count / experts};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = stack_layer(load, part_name(item->parts, i), &stack, error);
    ok = ok && ((convert(load, part_name(item->parts, 0), &stack.whole, error) &&
                 create_weight(load, item->layer, &stack.whole, 1, &item->weight, error)) ||
                fail_within(error, "\"%s\"", item->layer));
    spec_free(&stack.whole);
    return ok;
}

static bool prepare_weight(void *context, size_t index, struct error *error) {
    struct queue *queue = context;
    struct queued_weight *item = &queue->items[index];
    int64_t experts = json_integer_value(json_object_get(queue->load->stacks, item->layer));
    return experts ? prepare_stack(queue->load, item, experts, error)
                   : prepare_layers(queue->load, item, error);
}

static bool commit_weight(void *context, size_t index, struct error *error) {
    const struct queue *queue = context;
    const struct queued_weight *item = &queue->items[index];
    return add_weight(queue->load, item->layer, item->weight, error) ||
           fail_within_weight(item->layer, item->parts, error);
}

static void discard_weight(void *context, size_t index) {
    const struct queue *queue = context;
    bsk_weight_close(queue->load->client, queue->items[index].weight);
}

bool load_weights(const struct load *load, struct error *error) {
    size_t count = json_object_size(load->weights);
    struct queue *queue = malloc(sizeof *queue + count * sizeof *queue->items);
    if (!queue)
        return fail_no_memory(error);
    queue->load = load;
    struct queued_weight *item = queue->items;
    const char *layer;
    json_t *parts;
    json_object_foreach (load->weights, layer, parts) {
        int64_t bytes = 0;
        for (size_t i = 0; i < json_array_size(parts); i++)
            bytes += layer_bytes(&load->checkpoint, part_name(parts, i));
        *item++ = (struct queued_weight){layer, parts, bytes};
    }
    struct pipeline pipeline = {queue,          count,         queued_bytes,
                                prepare_weight, commit_weight, discard_weight};
    bool ok = pipeline_run(&pipeline, error);
    free(queue);
    return ok;
}
