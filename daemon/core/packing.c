#include "daemon/core/packing.h"

#include "base/clock.h"
#include "daemon/core/name.h"
#include "daemon/core/pool_work.h"
#include "daemon/core/weight.h"
#include "daemon/core/weight_request.h"
#include "kernels/device/memfd.h"
#include "kernels/packing/pack.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { STAGING_BYTES = 4 << 20 };

struct packing {
    struct pool_work work;
    struct weight_request wanted;
    struct weight *weight;
    char *name;

    struct weight_sink sink;
    char *staging;
    size_t staged;
    uint64_t uploaded;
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

static bool reserve(struct weight_sink *sink, uint64_t bytes, struct error *error) {
    struct packing *packing = CONTAINER_OF(sink, struct packing, sink);
    struct weight *weight = packing->weight;
    struct backend_device *hardware = weight->device->hardware;
    return charge(packing, QUOTA_WEIGHT_MEMORY, bytes, error) &&
           hardware->backend->allocate(hardware, bytes ? bytes : 1, &weight->release.memory, error);
}

static bool flush(struct packing *packing, struct error *error) {
    struct backend_device *hardware = packing->weight->device->hardware;
    char *to = packing->weight->release.memory.data + packing->uploaded;
    size_t bytes = packing->staged;
    packing->uploaded += bytes;
    packing->staged = 0;
    return pool_work_is_wanted(&packing->work, error) &&
           hardware->backend->upload(hardware, to, packing->staging, bytes, error);
}

static bool stage(struct weight_sink *sink, const void *bytes, size_t count, struct error *error) {
    struct packing *packing = CONTAINER_OF(sink, struct packing, sink);
    for (size_t done = 0; done < count;) {
        size_t room = STAGING_BYTES - packing->staged;
        size_t step = count - done < room ? count - done : room;
        memcpy(packing->staging + packing->staged, (const char *)bytes + done, step);
        packing->staged += step;
        done += step;
        if (packing->staged == STAGING_BYTES && !flush(packing, error))
            return false;
    }
    return true;
}

static bool pack_mapped(struct packing *packing, char *file, struct error *error) {
    struct weight *weight = packing->weight;
    struct weight_source source = weight_request_source(&packing->wanted, file);
    packing->staging = malloc(STAGING_BYTES);
    bool ok = packing->staging ? weight_pack(&source, &packing->sink, &weight->packed, error) &&
                                     flush(packing, error)
                               : fail_no_memory(error);
    free(packing->staging);
    weight->packed.data = weight->release.memory.data;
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

static void finish(struct pool_work *work, struct error *error) {
    struct packing *packing = CONTAINER_OF(work, struct packing, work);
    struct core *core = work->request.session->core;
    core_begin_work(core); /* the answer must not end a drain while the weight is still ours */
    if (error->code || !weight_deliver(work->request, packing->weight, packing->name, error)) {
        free(packing->name);
        request_fail(work->request, error);
    }
    weight_unref(packing->weight);
    free(packing);
    core_end_work(core);
}

static bool prepare(struct packing *packing, const Wire__CreateWeight *message,
                    struct error *error) {
    const struct session *session = packing->work.request.session;
    if (!weight_request_read(message, &packing->wanted, error) ||
        (message->has_name && !(name_copy(message->name, &packing->name, error) &&
                                weight_may_name(session, packing->name, error))) ||
        !weight_new(session, &packing->weight, error))
        return false;
    struct weight *weight = packing->weight;
    const bsk_tensor *values = &packing->wanted.source.values;
    weight->shared = message->shared;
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
    *packing = (struct packing){.work = {.run = pack, .finish = finish, .request = request},
                                .sink = {reserve, stage}};
    if (!prepare(packing, message, error)) {
        free(packing->name);
        free(packing);
        return false;
    }
    pool_work_start(&packing->work, WORK_PACKING, fds);
    return true;
}
