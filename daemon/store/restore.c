#include "daemon/store/restore.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "daemon/core/model.h"
#include "daemon/core/model_file.h"
#include "daemon/core/weight_checksum.h"
#include "daemon/core/weight_name.h"
#include "daemon/log.h"
#include "daemon/store/manifest.h"
#include "kernels/device/memfd.h"
#include "kernels/formats/format.h"
#include "kernels/formats/layout.h"
#include "manifest.pb-c.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct restorer {
    struct core *core;
    const struct table *stored;
    uint32_t layout;
    struct table allocations; /* by id, each with a reference */
};

static bool find_fd(const struct restorer *restorer, uint64_t key, int *fd, struct error *error) {
    const int *found = table_find(restorer->stored, key);
    *fd = found ? *found : -1;
    return found || fail(error, BSK_NOT_FOUND, "the descriptor store had no room for it");
}

static bool find_device(struct core *core, const char *uuid, struct device **device,
                        struct error *error) {
    *device = core_find_device(core, protocol_bytes(uuid));
    return *device || fail(error, BSK_NOT_FOUND, "this daemon does not serve %s", uuid);
}

/* ---- Weights ---- */

static bool import_allocation(struct restorer *restorer, const Manifest__Allocation *entry,
                              const struct weight *weight, struct allocation **allocation,
                              struct error *error) {
    struct allocation start = {.bytes = entry->bytes,
                               .device = weight->device,
                               .owner = weight->charges.account,
                               .trusts_users = entry->trusts_users,
                               .lineage = entry->lineage,
                               .id = entry->id};
    int fd;
    if (find_fd(restorer, entry->id, &fd, error) &&
        allocation_import(start, fd, allocation, error) &&
        table_insert(&restorer->allocations, entry->id, *allocation, error))
        return true;
    allocation_unref(*allocation);
    return false;
}

static bool place(struct restorer *restorer, const Manifest__Weight *entry, struct weight *weight,
                  struct error *error) {
    struct allocation *allocation = table_find(&restorer->allocations, entry->allocation->id);
    if (!allocation && !import_allocation(restorer, entry->allocation, weight, &allocation, error))
        return false;
    allocation->references++;
    weight->placement = (struct placement){allocation, entry->offset};
    weight->packed.data = placement_address(weight->placement);
    return true;
}

/* A kernel that this build lacks gives way to the default, which changes nothing but the speed. */
static bool read_description(const struct restorer *restorer, const Manifest__Weight *entry,
                             struct weight *weight, struct error *error) {
    if (restorer->layout != LAYOUT_VERSION || entry->description.len != sizeof weight->packed)
        return fail(error, BSK_UNSUPPORTED,
                    "it is packed in version %u of the layout, and this daemon reads version %d",
                    restorer->layout, LAYOUT_VERSION);
    memcpy(&weight->packed, entry->description.data, sizeof weight->packed);
    if (!format_of(weight->packed.type.dtype))
        return fail(error, BSK_UNSUPPORTED, "this daemon lacks its format, number %d",
                    (int)weight->packed.type.dtype);
    for (int i = 0; i < TUNING_CLASSES && (size_t)i < entry->n_choices; i++)
        tuning_choose(&weight->tuning, i, &weight->packed, weight->device->hardware->card,
                      entry->choices[i], strlen(entry->choices[i]));
    weight->block_rows = entry->block_rows;
    weight->block_cols = entry->block_cols;
    weight->blocks = entry->blocks;
    weight->drops_zeros = entry->drops_zeros;
    weight->shared = entry->shared;
    weight->checksums =
        (struct weight_checksums){entry->checksum_key, entry->checksum, entry->tables_checksum};
    return true;
}

/* It is listed, but has no name yet. Even on failure this may set `weight`, with a reference. */
static bool read_weight(struct restorer *restorer, const Manifest__Weight *entry,
                        struct weight **weight, struct error *error) {
    struct device *device;
    struct account *owner;
    if (!find_device(restorer->core, entry->device, &device, error) ||
        !core_account(restorer->core, entry->owner, &owner, error) ||
        !weight_new(device, owner, weight, error))
        return false;
    struct weight *made = *weight;
    return read_description(restorer, entry, made, error) &&
           charges_add(&made->charges, QUOTA_WEIGHTS, 1, error) &&
           charges_add(&made->charges, QUOTA_WEIGHT_MEMORY, made->packed.bytes, error) &&
           place(restorer, entry, made, error) && weight_verify(made, entry->table_bytes, error) &&
           weight_list(made, entry->id, error);
}

static bool give_name(struct weight *weight, const Manifest__Weight *entry, struct error *error) {
    char *name = strdup(entry->name);
    if (!(name ? weight_give_name(weight, name, error) : fail_no_memory(error))) {
        free(name);
        return false;
    }
    weight->model_name_bytes = entry->model_name_bytes;
    return true;
}

/* Into `model`, unless that is NULL. */
static bool restore_weight(struct restorer *restorer, const Manifest__Weight *entry,
                           struct model *model, struct error *error) {
    struct weight *weight = NULL;
    bool ok = read_weight(restorer, entry, &weight, error) &&
              (!model || model_insert_layer(model, entry->name, weight, error)) &&
              give_name(weight, entry, error);
    if (weight)
        weight_unref(weight);
    return ok;
}

/* ---- Models ---- */

static bool restore_file(const struct restorer *restorer, const Manifest__File *entry,
                         struct model *model, struct error *error) {
    int stored;
    int fd;
    if (!find_fd(restorer, entry->id, &stored, error) || !descriptor_copy(stored, &fd, error))
        return false;
    if (model_files_add(&model->files, model->charges.account, entry->id, entry->name, fd, error))
        return true;
    close(fd);
    return false;
}

static bool fill_model(struct restorer *restorer, const Manifest__Model *entry, struct model *model,
                       struct error *error) {
    for (size_t i = entry->n_files; i--;)
        if (!restore_file(restorer, entry->files[i], model, error))
            return fail_within(error, "\"%s\"", entry->files[i]->name);
    for (size_t i = 0; i < entry->n_weights; i++)
        if (!restore_weight(restorer, entry->weights[i], model, error))
            return fail_within(error, "\"%s\"", entry->weights[i]->name);
    return true;
}

static bool restore_model(struct restorer *restorer, const Manifest__Model *entry,
                          struct error *error) {
    struct model start = {
        entry->id,     entry->name,   MODEL_LOOSE,         entry->version,
        entry->latest, entry->shared, entry->trusts_users, .source = entry->source};
    struct model *model;
    if (!find_device(restorer->core, entry->weights[0]->device, &start.device, error) ||
        !core_account(restorer->core, entry->owner, &start.charges.account, error) ||
        !model_new(start, &model, error))
        return false;
    bool ok = fill_model(restorer, entry, model, error);
    if (ok)
        model_make_current(model);
    for (size_t i = 0; !ok && i < model->by_weight.count; i++)
        if (model_layer_at(model, i)->weight->name)
            weight_remove_name(model_layer_at(model, i)->weight);
    model_unref(model);
    return ok;
}

/* ---- The manifest ---- */

static void restore_listed(struct restorer *restorer, const Manifest__Manifest *manifest) {
    const struct core *core = restorer->core;
    int64_t start = clock_now();
    struct error error;
    for (size_t i = 0; i < manifest->n_models; i++)
        if (!restore_model(restorer, manifest->models[i], &error))
            log_warning("dropped the kept model \"%s\": %s", manifest->models[i]->name, error.text);
    for (size_t i = 0; i < manifest->n_weights; i++)
        if (!restore_weight(restorer, manifest->weights[i], NULL, &error))
            log_warning("dropped the kept weight \"%s\": %s", manifest->weights[i]->name,
                        error.text);
    if (core->weights.count)
        log_info("took back and checked the kept weights in %.2f s: %zu in all",
                 (double)(clock_now() - start) / SECOND, core->weights.count);
}

static const Manifest__Manifest *read_manifest(int fd, struct arena *arena, struct error *error) {
    uint64_t bytes;
    struct memory file;
    if (!memfd_measure(fd, &bytes, error) || !memfd_map(fd, NULL, bytes, PROT_READ, &file, error))
        return NULL;
    const Manifest__Manifest *manifest = protocol_decode(
        &manifest__manifest__descriptor, (const uint8_t *)file.data, bytes, arena, error);
    memfd_unmap(&file);
    return manifest && protocol_check_known(&manifest->base, error) ? manifest : NULL;
}

void restore_all(struct core *core, const struct table *stored) {
    const struct table_entry *newest = stored->count ? &stored->entries[stored->count - 1] : NULL;
    if (!newest || newest->key < FIRST_MANIFEST_KEY)
        return;
    struct arena arena = {.cap = SIZE_MAX};
    struct error error;
    const Manifest__Manifest *manifest = read_manifest(*(int *)newest->value, &arena, &error);
    if (manifest) {
        struct restorer restorer = {core, stored, manifest->layout};
        restore_listed(&restorer, manifest);
        for (struct allocation *allocation; (allocation = table_pop(&restorer.allocations));)
            allocation_unref(allocation);
        table_free(&restorer.allocations);
    } else {
        log_warning("dropped all kept weights, since this daemon cannot read their list: %s",
                    error.text);
    }
    arena_free(&arena);
}
