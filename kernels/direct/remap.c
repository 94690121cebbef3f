#include "kernels/direct/remap.h"

#include "base/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* One allocation, and the one that takes its place. */
struct swap {
    struct mapped_allocation *old;
    const struct weight_move *first; /* of the moves that go from the one to the other */
    size_t moves;
    int fd; /* of the new one. -1 until it is opened, and if the two are the same */
};

struct remap {
    struct direct_device *device;
    struct allocation_source *source;
    struct tuning *tunings; /* the new ones, for each move */
    struct swap *swaps;
    size_t swap_count;
    struct table by_allocation; /* the swaps, by the addresses of their old ones */
    struct table seen;          /* a set of handles */
};

/* ---- Checking ---- */

static bool check_once(struct remap *remap, uint64_t handle, struct error *error) {
    return table_find(&remap->seen, handle)
               ? fail(error, BSK_INVALID, "weight handle %" PRIu64 " is given twice", handle)
               : table_add_key(&remap->seen, handle, error);
}

static bool find_old(struct remap *remap, const struct weight_move *move,
                     struct mapped_weight **old, struct error *error) {
    const struct table *mapped = &remap->device->weights.by_handle;
    *old = table_find(mapped, move->from);
    if (!*old)
        return fail(error, BSK_NOT_FOUND,
                    "this connection has not mapped the old weight handle %" PRIu64, move->from);
    if (table_find(mapped, move->to.handle))
        return fail(error, BSK_INVALID, "the new weight handle %" PRIu64 " is mapped already",
                    move->to.handle);
    return check_once(remap, move->from, error) && check_once(remap, move->to.handle, error);
}

/* A graph has the old weight's description and kernels in its launches. */
static bool check_alike(const struct mapped_weight *old, const struct mapped_weight *next,
                        const struct weight_export *export, struct error *error) {
    const struct packed_weight *was = &old->packed;
    const struct packed_weight *is = &next->packed;
    if (was->batch != is->batch || was->rows != is->rows || was->cols != is->cols)
        return fail(error, BSK_UNSUPPORTED,
                    "the shape changes from %" PRId64 "x%" PRId64 "x%" PRId64 " to %" PRId64
                    "x%" PRId64 "x%" PRId64,
                    was->batch, was->rows, was->cols, is->batch, is->rows, is->cols);
    if (was->type.dtype != is->type.dtype)
        return fail(error, BSK_UNSUPPORTED, "the format changes from %s to %s",
                    dtype_name(was->type.dtype), dtype_name(is->type.dtype));
    struct packed_weight description;
    weight_describe(was, &description);
    if (memcmp(&description, export->description, export->description_bytes) != 0)
        return fail(
            error, BSK_UNSUPPORTED,
            "the two weights are packed differently: their scales, groups or sparsity differ");
    return !old->users || !memcmp(&old->tuning, &next->tuning, sizeof old->tuning) ||
           fail(error, BSK_UNSUPPORTED, "the tuning changes, and a graph has the old kernels");
}

static bool add_to_swap(struct remap *remap, const struct mapped_weight *old,
                        const struct weight_move *move, struct error *error) {
    const struct memory *memory = &old->allocation->memory;
    struct swap *swap = table_find(&remap->by_allocation, (uintptr_t)memory->data);
    if (!swap) {
        swap = &remap->swaps[remap->swap_count++];
        *swap = (struct swap){old->allocation, move, .fd = -1};
        if (!table_insert(&remap->by_allocation, (uintptr_t)memory->data, swap, error))
            return false;
    }
    swap->moves++;
    return (move->to.allocation == swap->first->to.allocation &&
            move->to.allocation_bytes == memory->bytes &&
            move->to.offset == (uint64_t)(old->packed.data - memory->data)) ||
           fail(error, BSK_UNSUPPORTED,
                "the new weight is not placed as the old one is; a new version is placed so if "
                "each weight's spec names its model and layer, and none is carried over");
}

static bool plan_move(struct remap *remap, const struct weight_move *move, struct tuning *tuning,
                      struct error *error) {
    struct mapped_weight *old;
    struct mapped_weight next = {0};
    if (!find_old(remap, move, &old, error) ||
        !mapped_weight_read(&move->to, remap->device->card, &next, error))
        return false;
    *tuning = next.tuning;
    return check_alike(old, &next, &move->to, error) && add_to_swap(remap, old, move, error);
}

static bool plan(struct remap *remap, const struct weight_move *moves, size_t count,
                 struct error *error) {
    for (size_t i = 0; i < count; i++)
        if (!plan_move(remap, &moves[i], &remap->tunings[i], error))
            return fail_within(error, "weight %zu", i);
    for (const struct swap *swap = remap->swaps; swap < remap->swaps + remap->swap_count; swap++)
        if (swap->moves != swap->old->weights)
            return fail(error, BSK_UNSUPPORTED,
                        "weight %td: its allocation has %zu mapped weights, and the list has only "
                        "%zu of them; a closed weight counts while a graph keeps it",
                        swap->first - moves, swap->old->weights, swap->moves);
    return true;
}

/* ---- Swapping ---- */

/* All of them come first, so that the daemon's end cannot leave half of the work done. */
static bool open_allocations(struct remap *remap, struct error *error) {
    for (struct swap *swap = remap->swaps; swap < remap->swaps + remap->swap_count; swap++)
        if (swap->first->to.allocation != swap->old->id &&
            !remap->source->open(remap->source, swap->first->to.handle, &swap->fd, error))
            return false;
    return true;
}

static bool undo(struct remap *remap, const struct swap *swap) {
    struct error ignored;
    int fd;
    if (!remap->source->open(remap->source, swap->first->from, &fd, &ignored))
        return false;
    bool ok = remap->device->weights.mapper.replace(fd, &swap->old->memory, &ignored);
    close(fd);
    return ok;
}

static bool swap_allocations(struct remap *remap, struct error *error) {
    struct mapped_weights *weights = &remap->device->weights;
    size_t tried = 0;
    bool ok = true;
    while (ok && tried < remap->swap_count) {
        const struct swap *swap = &remap->swaps[tried++];
        ok = swap->fd < 0 || weights->mapper.replace(swap->fd, &swap->old->memory, error);
    }
    while (!ok && tried--)
        if (remap->swaps[tried].fd >= 0 && !undo(remap, &remap->swaps[tried]))
            weights->is_damaged = true;
    return ok;
}

static void take_new_handles(struct remap *remap, const struct weight_move *moves, size_t count) {
    struct table *mapped = &remap->device->weights.by_handle;
    struct error none; /* each removal makes room for an insertion */
    for (size_t i = 0; i < count; i++) {
        struct mapped_weight *weight = table_remove(mapped, moves[i].from);
        weight->handle = moves[i].to.handle;
        weight->tuning = remap->tunings[i];
        weight->allocation->id = moves[i].to.allocation;
        weight->allocation->model = moves[i].to.model;
        table_insert(mapped, weight->handle, weight, &none);
    }
}

bool direct_remap(struct direct_device *device, const struct weight_move *moves, size_t count,
                  struct allocation_source *source, struct error *error) {
    struct remap remap = {device, source, calloc(count, sizeof *remap.tunings),
                          calloc(count, sizeof *remap.swaps)};
    pthread_rwlock_wrlock(&device->weights.in_place);
    pthread_mutex_lock(&device->weights.lock);
    bool ok = (remap.tunings && remap.swaps ? plan(&remap, moves, count, error)
                                            : fail_no_memory(error)) &&
              open_allocations(&remap, error) &&
              (!device->backend->wait_for_device || device->backend->wait_for_device(error)) &&
              swap_allocations(&remap, error);
    if (ok)
        take_new_handles(&remap, moves, count);
    pthread_mutex_unlock(&device->weights.lock);
    pthread_rwlock_unlock(&device->weights.in_place);
    for (size_t i = 0; i < remap.swap_count; i++)
        if (remap.swaps[i].fd >= 0)
            close(remap.swaps[i].fd);
    table_free(&remap.by_allocation);
    table_free(&remap.seen);
    free(remap.swaps);
    free(remap.tunings);
    return ok;
}
