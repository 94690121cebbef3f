#include "kernels/direct/weights.h"

#include "kernels/formats/format.h"

#include <stdlib.h>

void mapped_weights_init(struct mapped_weights *weights, struct mapper mapper) {
    *weights = (struct mapped_weights){mapper, PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                                       PTHREAD_MUTEX_INITIALIZER};
    list_init(&weights->allocations);
    list_init(&weights->retired);
}

/* These two need the lock. */
static struct mapped_allocation *find_allocation(struct mapped_weights *weights,
                                                 const struct weight_export *export) {
    list_for_each (link, &weights->allocations) {
        struct mapped_allocation *allocation = CONTAINER_OF(link, struct mapped_allocation, link);
        if (allocation->id == export->allocation && allocation->model == export->model)
            return allocation;
    }
    return NULL;
}

static bool enter_allocation(struct mapped_weights *weights, const struct weight_export *export,
                             int fd, struct mapped_weight *weight, struct error *error) {
    struct mapped_allocation *allocation = find_allocation(weights, export);
    if (!allocation) {
        allocation = malloc(sizeof *allocation);
        if (!allocation)
            return fail_no_memory(error);
        *allocation = (struct mapped_allocation){.id = export->allocation, export->model};
        if (!weights->mapper.map(fd, export->allocation_bytes, &allocation->memory, error)) {
            free(allocation);
            return false;
        }
        list_prepend(&weights->allocations, &allocation->link);
    }
    allocation->weights++;
    weight->allocation = allocation;
    weight->packed.data = allocation->memory.data + export->offset;
    return true;
}

void mapped_weights_unmap(struct mapped_weights *weights, struct mapped_weight *weight) {
    struct mapped_allocation *allocation = weight->allocation;
    pthread_mutex_lock(&weights->lock);
    bool is_last = --allocation->weights == 0;
    if (is_last)
        list_remove(&allocation->link);
    pthread_mutex_unlock(&weights->lock);
    if (is_last) {
        weights->mapper.unmap(&allocation->memory);
        free(allocation);
    }
    free(weight);
}

/* A kernel that this build lacks gives way to the default, which changes nothing but the speed. */
bool mapped_weight_read(const struct weight_export *export, struct card card,
                        struct mapped_weight *weight, struct error *error) {
    if (export->description_bytes != sizeof weight->packed)
        return fail(error, BSK_UNSUPPORTED,
                    "the daemon describes a weight in %zu bytes, and this process's kernels in %zu",
                    export->description_bytes, sizeof weight->packed);
    weight->handle = export->handle;
    memcpy(&weight->packed, export->description, sizeof weight->packed);
    if (!format_of(weight->packed.type.dtype))
        return fail(error, BSK_UNSUPPORTED,
                    "this process's kernels lack the weight's format, number %d; upgrade bsk here",
                    (int)weight->packed.type.dtype);
    for (int i = 0; i < TUNING_CLASSES && (size_t)i < export->choice_count; i++)
        tuning_choose(&weight->tuning, i, &weight->packed, card, export->choices[i],
                      strlen(export->choices[i]));
    return true;
}

bool mapped_weights_add(struct mapped_weights *weights, const struct weight_export *export, int fd,
                        struct card card, struct error *error) {
    uint64_t handle = export->handle;
    struct mapped_weight *weight = calloc(1, sizeof *weight);
    if (!weight)
        return fail_no_memory(error);
    pthread_mutex_lock(&weights->lock);
    bool is_known = table_find(&weights->by_handle, handle);
    bool is_added = !is_known && mapped_weight_read(export, card, weight, error) &&
                    table_insert(&weights->by_handle, handle, weight, error) &&
                    enter_allocation(weights, export, fd, weight, error);
    if (!is_known && !is_added)
        table_remove(&weights->by_handle, handle);
    pthread_mutex_unlock(&weights->lock);
    if (!is_added)
        free(weight);
    return is_known || is_added;
}

struct mapped_weight *mapped_weights_use(struct mapped_weights *weights, uint64_t handle) {
    pthread_mutex_lock(&weights->lock);
    struct mapped_weight *weight = table_find(&weights->by_handle, handle);
    if (weight)
        weight->users++;
    pthread_mutex_unlock(&weights->lock);
    return weight;
}

void mapped_weights_put_back(struct table *used) {
    for (struct mapped_weight *weight; (weight = table_pop(used));)
        weight->users--;
    table_free(used);
}

bool mapped_weights_retire(struct mapped_weights *weights, uint64_t handle) {
    pthread_mutex_lock(&weights->lock);
    struct mapped_weight *weight = table_remove(&weights->by_handle, handle);
    if (weight)
        list_prepend(&weights->retired, &weight->link);
    bool is_retired = false;
    for (struct list *link = weights->retired.next; !is_retired && link != &weights->retired;
         link = link->next)
        is_retired = CONTAINER_OF(link, struct mapped_weight, link)->handle == handle;
    pthread_mutex_unlock(&weights->lock);
    return is_retired;
}

struct mapped_weight *mapped_weights_take_unused(struct mapped_weights *weights) {
    struct mapped_weight *found = NULL;
    pthread_mutex_lock(&weights->lock);
    list_for_each (link, &weights->retired) {
        if (!CONTAINER_OF(link, struct mapped_weight, link)->users) {
            found = CONTAINER_OF(link, struct mapped_weight, link);
            list_remove(link);
            break;
        }
    }
    pthread_mutex_unlock(&weights->lock);
    return found;
}

void mapped_weights_free(struct mapped_weights *weights) {
    for (struct mapped_weight *weight; (weight = table_pop(&weights->by_handle));)
        mapped_weights_unmap(weights, weight);
    for (struct mapped_weight *weight; (weight = mapped_weights_take_unused(weights));)
        mapped_weights_unmap(weights, weight);
    table_free(&weights->by_handle);
}
