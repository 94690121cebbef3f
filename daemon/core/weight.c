#include "daemon/core/weight.h"

#include <stdlib.h>

bool weight_new(struct device *device, struct account *owner, struct weight **weight,
                struct error *error) {
    struct weight *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct weight){.device = device, .charges.account = owner, .references = 1};
    list_init(&made->handles);
    list_init(&made->mappings);
    *weight = made;
    return true;
}

bool weight_copy_tables(struct weight *weight, const void *tables, size_t bytes,
                        struct error *error) {
    struct backend_device *hardware = weight->device->hardware;
    struct memory *copy = &weight->release.memory;
    bool ok = hardware->backend->allocate(hardware, bytes, copy, error) &&
              hardware->backend->upload(hardware, copy->data, tables, bytes, error);
    weight->packed.tables = copy->data;
    return ok;
}

bool weight_list(struct weight *weight, uint64_t id, struct error *error) {
    weight->id = id;
    weight->device->weights++;
    weight->device->weight_bytes += weight->packed.bytes;
    return table_insert(&weight->device->core->weights, id, weight, error);
}

void weight_set_former_name(struct weight *weight, char *name) {
    weight->device->unloaded_bytes -= weight->former_name ? weight->packed.bytes : 0;
    weight->device->unloaded_bytes += name ? weight->packed.bytes : 0;
    free(weight->former_name);
    weight->former_name = name;
}

static void weight_released(struct task *task) {
    struct weight *weight = CONTAINER_OF(task, struct weight, release.task);
    struct core *core = weight->device->core;
    if (weight->id) {
        weight->device->weights--;
        weight->device->weight_bytes -= weight->packed.bytes;
    }
    charges_refund(&weight->charges);
    weight->charges.account->weights_freed++;
    free(weight);
    core_end_work(core);
}

void weight_unref(struct weight *weight) {
    if (--weight->references)
        return;
    table_remove(&weight->device->core->weights, weight->id);
    weight->charges.account->weights_dropped++;
    weight_set_former_name(weight, NULL);
    if (weight->placement.allocation)
        allocation_keep_charge(weight->placement.allocation, &weight->charges);
    /* Releases are done in order, so the refund comes after the allocation is freed. */
    allocation_unref(weight->placement.allocation);
    device_release(weight->device, &weight->release, weight_released);
}

bool weight_may_change(const struct weight *weight, const struct account *account) {
    return account_may_act_for(account, weight->charges.account);
}

bool weight_is_visible(const struct weight *weight, const struct account *account) {
    return weight->shared || weight_may_change(weight, account);
}

bool weight_check_visible(const struct weight *weight, const struct account *account,
                          struct error *error) {
    return weight_is_visible(weight, account) ||
           fail(error, BSK_DENIED, "weight \"%s\" belongs to user %u, who has not shared it",
                weight->name, weight->charges.account->uid);
}
