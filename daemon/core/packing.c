#include "daemon/core/packing.h"

#include "base/clock.h"
#include "daemon/core/fill.h"
#include "daemon/core/handle.h"
#include "daemon/core/model_draft.h"
#include "daemon/core/name.h"
#include "daemon/core/weight_checksum.h"
#include "daemon/core/weight_name.h"
#include "kernels/device/memfd.h"
#include "kernels/packing/device.h"

#include <stdlib.h>
#include <sys/mman.h>

struct packing {
    struct pool_work work;
    struct weight_request wanted;
    struct weight *weight;
    char *name;
    bool shared;
    struct origin origin;
    struct allocation_pool *pool;
    struct precedent precedent;
    struct allocation *spare;
    struct fill fill;
};

/*
 * A dropped weight counts against its owner until the launch thread has freed it. An unload must
 * make room for the next load, so a charge that does not fit waits for the weights dropped so far.
 */
static bool charge(struct packing *packing, enum quota quota, uint64_t amount,
                   struct error *error) {
    struct quota_charges *charges = &packing->weight->charges;
    uint64_t dropped = charges->account->weights_dropped;
    for (;; clock_sleep(MILLISECOND)) {
        bool all_freed = charges->account->weights_freed >= dropped;
        struct error refusal;
        if (charges_add(charges, quota, amount, all_freed ? error : &refusal))
            return true;
        if (all_freed || !pool_work_is_wanted(&packing->work, error))
            return false;
    }
}

/* The weight has its place. */
static bool write_weight(struct packing *packing, const struct pack_plan *plan,
                         struct error *error) {
    struct weight *weight = packing->weight;
    weight->packed = plan->packed;
    weight->packed.data = placement_address(weight->placement);
    return (!plan->table_bytes || weight_is_regular(&plan->packed) ||
            weight_copy_tables(weight, plan->tables, plan->table_bytes, error)) &&
           fill_weight(&packing->fill, plan, weight->packed.data, error) &&
           (!weight->device->core->keeping.update ||
            weight_take_checksums(weight, plan->tables, error));
}

static bool pack_mapped(struct packing *packing, char *file, struct error *error) {
    struct weight *weight = packing->weight;
    struct weight_source source = weight_request_source(&packing->wanted, file);
    struct pack_plan plan;
    bool ok = pack_plan_create(&source, &plan, error) &&
              (!weight_request_has_buffers(&packing->wanted) || pack_suits_device(&plan, error)) &&
              charge(packing, QUOTA_WEIGHT_MEMORY, plan.packed.bytes, error) &&
              allocation_pool_place(packing->pool, plan.packed.bytes, packing->precedent,
                                    &weight->placement, &packing->spare, error) &&
              write_weight(packing, &plan, error);
    pack_plan_free(&plan);
    return ok;
}

static bool pack(struct pool_work *work, struct error *error) {
    struct packing *packing = CONTAINER_OF(work, struct packing, work);
    struct quota_charges mapped = {.account = packing->weight->charges.account};
    struct memory file;
    bool ok = charge(packing, QUOTA_WEIGHTS, 1, error) &&
              charges_add(&mapped, QUOTA_HOST_MEMORY, weight_request_host_bytes(&packing->wanted),
                          error) &&
              memfd_map(work->fds.fd[0], NULL, packing->wanted.file_bytes, PROT_READ, &file, error);
    if (ok) {
        ok = pack_mapped(packing, file.data, error);
        memfd_unmap(&file);
    }
    charges_refund(&mapped);
    return ok;
}

static void answer(struct packing *packing) {
    struct pool_work *work = &packing->work;
    struct error *error = &work->error;
    struct core *core = work->request.session->core;
    core_begin_work(core); /* the answer must not end a drain while the weight is still ours */
    charges_refund(&packing->fill.charges);
    refs_release(&packing->wanted.refs);
    if (!error->code && pool_work_is_wanted(work, error))
        weight_share(packing->weight, packing->shared);
    if (error->code ||
        !weight_deliver(work->request, packing->weight, packing->origin, packing->name, error)) {
        free(packing->name);
        request_fail(work->request, error);
    }
    weight_unref(packing->weight);
    allocation_unref(packing->spare);
    allocation_pool_unref(packing->pool);
    free(packing);
    core_end_work(core);
}

static void workspace_released(struct task *task) {
    struct packing *packing = CONTAINER_OF(task, struct packing, fill.workspace.task);
    struct core *core = packing->weight->device->core;
    answer(packing);
    core_end_work(core);
}

/* The answer waits for the workspace to be freed, or a client could pile them up. */
static void finish(struct pool_work *work, struct error *error) {
    struct packing *packing = CONTAINER_OF(work, struct packing, work);
    work->error = *error;
    if (packing->fill.workspace.memory.kind == MEMORY_NONE)
        answer(packing);
    else
        device_release(packing->weight->device, &packing->fill.workspace, workspace_released);
}

/* It takes no reference to the pool. */
static bool find_place(struct packing *packing, const Wire__CreateWeight *message,
                       struct error *error) {
    struct session *session = packing->work.request.session;
    bool trusts_users = message->trusts_users;
    if (message->has_model)
        return draft_find_place(session, message, &packing->pool, &packing->precedent, error);
    if (message->has_layer)
        return fail(error, BSK_INVALID, "the weight names a layer, but no model");
    struct allocation_pool **own = &session->pools[trusts_users];
    if (!*own &&
        !allocation_pool_create(
            (struct allocation_pool){session->device, session->account, trusts_users}, own, error))
        return false;
    packing->pool = *own;
    return true;
}

static bool prepare(struct packing *packing, const Wire__CreateWeight *message,
                    struct error *error) {
    struct session *session = packing->work.request.session;
    if (!weight_request_read(session, message, &packing->wanted, error) ||
        (message->has_name && !(name_copy(message->name, &packing->name, error) &&
                                weight_may_name(session, packing->name, error))) ||
        !find_place(packing, message, error) ||
        !weight_new(session->device, session->account, &packing->weight, error))
        return false;
    struct weight *weight = packing->weight;
    const bsk_tensor *values = &packing->wanted.source.values;
    packing->shared = message->shared;
    packing->origin.model_handle = message->model;
    packing->pool->references++;
    weight->drops_zeros = packing->wanted.source.drops_zeros;
    if (message->blocks) {
        weight->blocks = values->shape[0];
        weight->block_rows = values->shape[1];
        weight->block_cols = values->shape[2];
    }
    return true;
}

bool packing_start(struct request request, const Wire__CreateWeight *message, struct frame_fds *fds,
                   struct error *error) {
    if (fds->count != 1)
        return fail(error, BSK_PROTOCOL, "a weight needs 1 descriptor, not %zu", fds->count);
    struct packing *packing = malloc(sizeof *packing);
    if (!packing)
        return fail_no_memory(error);
    *packing =
        (struct packing){.work = {.run = pack, .finish = finish, .request = request},
                         .fill = {&packing->work, &packing->wanted, {request.session->account}}};
    if (!prepare(packing, message, error)) {
        refs_release(&packing->wanted.refs);
        free(packing->name);
        free(packing);
        return false;
    }
    pool_work_start(&packing->work, WORK_PACKING, fds);
    return true;
}
