#include "daemon/core/reservation.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

enum { PAGE_BYTES = 4096 };

struct reservation {
    pthread_mutex_t lock; /* guards the memory */
    struct release release;
    uint64_t key, bytes;
    struct device *device;
    struct session *session; /* NULL once its key no longer finds it */
    struct quota_charges charges;
    struct table mappings; /* by offset */
};

static void on_released(struct task *task) {
    struct reservation *reservation = CONTAINER_OF(task, struct reservation, release.task);
    struct core *core = reservation->device->core;
    charges_refund(&reservation->charges);
    table_free(&reservation->mappings);
    free(reservation);
    core_end_work(core);
}

static void forget(struct reservation *reservation) {
    if (reservation->session)
        table_remove(&reservation->session->reservations, reservation->key);
    reservation->session = NULL;
}

static void release_if_empty(struct reservation *reservation) {
    if (reservation->mappings.count)
        return;
    forget(reservation);
    device_release(reservation->device, &reservation->release, on_released);
}

/* The same key with another size is another reservation, at the address of one that has gone. */
static bool find_or_make(struct session *session, const Wire__Vmm *place,
                         struct reservation **found, struct error *error) {
    struct reservation *reservation = *found =
        table_find(&session->reservations, place->reservation);
    if (reservation && reservation->bytes == place->reservation_bytes)
        return true;
    if (reservation)
        forget(reservation);
    reservation = *found = malloc(sizeof *reservation);
    if (!reservation)
        return fail_no_memory(error);
    *reservation = (struct reservation){.lock = PTHREAD_MUTEX_INITIALIZER,
                                        .key = place->reservation,
                                        .bytes = place->reservation_bytes,
                                        .device = session->device,
                                        .session = session,
                                        .charges.account = session->account};
    if (charges_add(&reservation->charges, QUOTA_DEVICE_ADDRESSES, reservation->bytes, error) &&
        table_insert(&session->reservations, reservation->key, reservation, error))
        return true;
    charges_refund(&reservation->charges);
    free(reservation);
    return false;
}

bool reservation_enter(struct session *session, const Wire__Vmm *place, uint64_t bytes,
                       struct vmm_mapping *mapping, struct error *error) {
    struct reservation *reservation;
    if (bytes > place->reservation_bytes || place->offset > place->reservation_bytes - bytes ||
        (place->offset | bytes) % PAGE_BYTES)
        return fail(error, BSK_INVALID,
                    "%" PRIu64 " bytes at offset %" PRIu64
                    " are not whole pages of a reservation of %" PRIu64,
                    bytes, place->offset, place->reservation_bytes);
    if (!find_or_make(session, place, &reservation, error))
        return false;
    const struct vmm_mapping *before =
        table_floor(&reservation->mappings, place->offset + bytes - 1);
    if (before && before->offset + before->bytes > place->offset)
        return fail(error, BSK_IN_USE,
                    "another buffer is still mapped at offset %" PRIu64 " of the reservation",
                    before->offset);
    if (!table_insert(&reservation->mappings, place->offset, mapping, error)) {
        release_if_empty(reservation);
        return false;
    }
    *mapping = (struct vmm_mapping){reservation, place->offset, bytes};
    return true;
}

void reservation_leave(const struct vmm_mapping *mapping) {
    table_remove(&mapping->reservation->mappings, mapping->offset);
    release_if_empty(mapping->reservation);
}

bool reservation_address(const struct vmm_mapping *mapping, char **at, struct error *error) {
    struct reservation *reservation = mapping->reservation;
    struct backend_device *hardware = reservation->device->hardware;
    struct memory *memory = &reservation->release.memory;
    pthread_mutex_lock(&reservation->lock);
    bool ok = memory->kind != MEMORY_NONE ||
              hardware->backend->reserve(hardware, reservation->bytes, memory, error);
    pthread_mutex_unlock(&reservation->lock);
    if (ok)
        *at = memory->data + mapping->offset;
    return ok;
}

struct vmm_mapping *reservation_next(const struct vmm_mapping *mapping) {
    return mapping->reservation
               ? table_find(&mapping->reservation->mappings, mapping->offset + mapping->bytes)
               : NULL;
}

void reservation_forget_all(struct session *session) {
    for (struct reservation *reservation; (reservation = table_pop(&session->reservations));)
        reservation->session = NULL;
    table_free(&session->reservations);
}
