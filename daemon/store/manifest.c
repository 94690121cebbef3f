#include "daemon/store/manifest.h"

#include "daemon/core/model.h"
#include "daemon/core/model_file.h"
#include "kernels/formats/layout.h"
#include "manifest.pb-c.h"

#include <stdlib.h>

struct writer {
    struct arena arena;
    struct table *needed;
    struct error *error;
};

static void *allocate(struct writer *writer, size_t count, size_t size) {
    void *memory = arena_alloc(&writer->arena, (count + 1) * size);
    if (!memory)
        (void)fail_no_memory(writer->error);
    return memory;
}

static bool need(struct writer *writer, uint64_t key, int *fd) {
    return table_find(writer->needed, key) || table_insert(writer->needed, key, fd, writer->error);
}

static bool write_weight(struct writer *writer, const struct weight *weight,
                         Manifest__Weight **message) {
    struct {
        Manifest__Weight weight;
        Manifest__Allocation allocation;
        struct packed_weight description;
        char *choices[TUNING_CLASSES];
    } *storage = allocate(writer, 0, sizeof *storage);
    if (!storage)
        return false;
    struct allocation *allocation = weight->placement.allocation;
    storage->allocation =
        (Manifest__Allocation){MANIFEST(allocation), allocation_id(allocation), allocation->bytes,
                               allocation->lineage, allocation->trusts_users};
    weight_describe(&weight->packed, &storage->description);
    for (int i = 0; i < TUNING_CLASSES; i++)
        storage->choices[i] = (char *)tuning_choice(&weight->tuning, i);
    storage->weight = (Manifest__Weight){
        MANIFEST(weight),
        .id = weight->id,
        .name = weight->name,
        .device = weight->device->hardware->uuid,
        .owner = weight->charges.account->uid,
        .shared = weight->shared,
        .model_name_bytes = (uint32_t)weight->model_name_bytes,
        .allocation = &storage->allocation,
        .offset = weight->placement.offset,
        .description = {sizeof storage->description, (uint8_t *)&storage->description},
        .table_bytes = weight->release.memory.bytes,
        .checksum_key = weight->checksums.key,
        .checksum = weight->checksums.data,
        .tables_checksum = weight->checksums.tables,
        .n_choices = TUNING_CLASSES,
        .choices = storage->choices,
        .block_rows = weight->block_rows,
        .block_cols = weight->block_cols,
        .blocks = weight->blocks,
        .drops_zeros = weight->drops_zeros};
    *message = &storage->weight;
    return need(writer, allocation->id, &allocation->release.memory.fd);
}

static bool write_model(struct writer *writer, const struct model *model,
                        Manifest__Model **message) {
    struct {
        Manifest__Model model;
        Manifest__File files[PROTOCOL_MAX_FILES];
        Manifest__File *list[PROTOCOL_MAX_FILES];
    } *storage = allocate(writer, 0, sizeof *storage);
    Manifest__Weight **weights =
        (Manifest__Weight **)allocate(writer, model->by_weight.count, sizeof(void *));
    if (!storage || !weights)
        return false;
    Manifest__Model *entry = *message = &storage->model;
    *entry = (Manifest__Model){MANIFEST(model),
                               .id = model->id,
                               .name = model->name,
                               .owner = model->charges.account->uid,
                               .version = model->version,
                               .latest = model->latest,
                               .shared = model->shared,
                               .trusts_users = model->trusts_users,
                               .n_weights = model->by_weight.count,
                               .weights = weights,
                               .files = storage->list,
                               .source = model->source};
    bool ok = true;
    for (size_t i = 0; ok && i < entry->n_weights; i++)
        ok = write_weight(writer, model_layer_at(model, i)->weight, &weights[i]);
    for (struct model_file *file = model->files; ok && file; file = file->next, entry->n_files++) {
        storage->files[entry->n_files] = (Manifest__File){MANIFEST(file), file->id, file->name};
        storage->list[entry->n_files] = &storage->files[entry->n_files];
        ok = need(writer, file->id, &file->fd);
    }
    return ok;
}

static bool write_all(struct writer *writer, const struct core *core, Manifest__Manifest *message) {
    message->models = (Manifest__Model **)allocate(writer, core->models.count, sizeof(void *));
    message->weights = (Manifest__Weight **)allocate(writer, core->weights.count, sizeof(void *));
    bool ok = message->models && message->weights;
    for (size_t i = 0; ok && i < core->models.count; i++) {
        const struct model *model = core->models.entries[i].value;
        ok = model->state != MODEL_CURRENT ||
             write_model(writer, model, &message->models[message->n_models++]);
    }
    for (size_t i = 0; ok && i < core->weights.count; i++) {
        const struct weight *weight = core->weights.entries[i].value;
        ok = !weight->name || weight->model ||
             write_weight(writer, weight, &message->weights[message->n_weights++]);
    }
    return ok;
}

bool manifest_write(const struct core *core, struct manifest *manifest, struct error *error) {
    *manifest = (struct manifest){0};
    struct writer writer = {{.cap = SIZE_MAX}, &manifest->needed, error};
    Manifest__Manifest message = {MANIFEST(manifest), LAYOUT_VERSION};
    if (write_all(&writer, core, &message)) {
        manifest->bytes = malloc(manifest__manifest__get_packed_size(&message));
        if (manifest->bytes || fail_no_memory(error))
            manifest->size = manifest__manifest__pack(&message, manifest->bytes);
    }
    arena_free(&writer.arena);
    return manifest->bytes != NULL;
}

void manifest_free(struct manifest *manifest) {
    free(manifest->bytes);
    table_free(&manifest->needed);
    *manifest = (struct manifest){0};
}
