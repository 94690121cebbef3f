/* Fuzzes the readers of safetensors and Matrix Market, and the regrouping of what they read. A
 * safetensors file may have a config.json after it, behind the mark CONFIG_MARK. */
#include "client/files/blocks.h"
#include "client/files/embeddings.h"
#include "client/files/experts.h"
#include "client/files/fusion.h"
#include "client/files/input.h"
#include "client/files/inventory.h"
#include "client/files/matrix_market.h"
#include "client/files/stack.h"
#include "client/files/weight_map.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CONFIG_MARK "config.json"

enum { LONGEST_REGROUPED = 1 << 12 };

static void use(bsk_weight_spec *spec) {
    struct error error;
    if (max64(max64(spec->rows, spec->cols), max64(spec->values.shape[0], spec->values.shape[1])) <
            LONGEST_REGROUPED &&
        (!file_dtype_is_float(spec->values.dtype) || array_convert(&spec->values, BSK_F16, &error)))
        spec_regroup(spec, 2, 3, &error);
}

static void read_config(const uint8_t *bytes, size_t size, struct config *config) {
    const uint8_t *mark = memmem(bytes, size, CONFIG_MARK, strlen(CONFIG_MARK));
    size_t length = mark ? (size_t)(bytes + size - mark) - strlen(CONFIG_MARK) : 0;
    FILE *file = length ? fmemopen((void *)(bytes + size - length), length, "rb") : NULL;
    struct error error;
    if (file) {
        parse_json_object(file, length, &config->model, &error);
        fclose(file);
    }
}

/* It reads even the layers of a refused checkpoint, and frees the inventory. */
static void read_layers(const struct checkpoint *checkpoint, struct inventory *inventory) {
    struct error error;
    const char *name;
    json_t *unused;
    json_object_foreach (inventory->layers, name, unused) {
        bsk_weight_spec spec;
        if (layer_read(checkpoint, name, &spec, &error))
            use(&spec);
        spec_free(&spec);
    }
    fusion_group_layers(inventory->layers, true, &error);
    inventory_free(inventory);
}

static void read_stack(const struct checkpoint *checkpoint, const json_t *parts, int64_t experts) {
    struct stack stack = {experts, (int64_t)json_array_size(parts) / experts};
    struct error error;
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        bsk_weight_spec part;
        ok = layer_read(checkpoint, json_string_value(json_array_get(parts, i)), &part, &error) &&
             stack_add(&stack, &part, &error);
        spec_free(&part);
    }
    if (ok)
        use(&stack.whole);
    spec_free(&stack.whole);
}

static void write_files(const struct checkpoint *checkpoint, const struct inventory *inventory) {
    json_t *weights = json_object();
    json_t *stacks = json_object();
    json_t *copies = json_object();
    struct contents contents;
    struct error error;
    const char *name;
    json_t *unused;
    json_object_foreach (inventory->layers, name, unused)
        json_object_set_new(weights, name, json_pack("[s]", name));
    embeddings_find_copies(checkpoint, inventory->tables, inventory->layers, copies, &error);
    experts_group_layers(weights, stacks, &error);
    json_t *count;
    json_object_foreach (stacks, name, count)
        read_stack(checkpoint, json_object_get(weights, name), json_integer_value(count));
    if (weight_map_write(checkpoint, weights, stacks, copies, &contents, &error))
        free(contents.data);
    if (checkpoint_extract(checkpoint, inventory->others, &contents, &error))
        free(contents.data);
    json_decref(stacks);
    json_decref(copies);
    json_decref(weights);
}

static void read_checkpoint(FILE *file, const uint8_t *bytes, size_t size) {
    struct checkpoint checkpoint = {0};
    struct inventory inventory;
    struct error error;
    if (checkpoint_add(&checkpoint, file, (int64_t)size, &error)) {
        read_config(bytes, size, &checkpoint.config);
        if (size % 3 == 1)
            inventory_of_matrix(&checkpoint, &inventory, &error);
        else if (size % 3 == 2)
            inventory_of_key(&checkpoint, "a", &inventory, &error);
        else if (inventory_of_model(&checkpoint, &inventory, &error))
            write_files(&checkpoint, &inventory);
        read_layers(&checkpoint, &inventory);
    }
    checkpoint_close(&checkpoint);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    int fd = memfd_create("input", MFD_CLOEXEC); /* tensors are read through a descriptor */
    FILE *file = pwrite(fd, bytes, size, 0) == (ssize_t)size ? fdopen(fd, "rb") : NULL;
    bsk_weight_spec spec;
    struct error error;
    if (!file)
        abort();
    if (safetensors_recognise(file)) {
        read_checkpoint(file, bytes, size);
        return 0;
    }
    if (matrix_market_read(file, (int64_t)size, BSK_F16, &spec, &error))
        use(&spec);
    spec_free(&spec);
    fclose(file);
    return 0;
}
