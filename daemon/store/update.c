#include "daemon/store/update.h"

#include "base/descriptor.h"
#include "base/memfd.h"
#include "daemon/store/fd_store.h"

#include <unistd.h>

bool update_prepare(struct update *update, const struct core *core, struct error *error) {
    const struct table *needed = &update->manifest.needed;
    bool ok = manifest_write(core, &update->manifest, error);
    for (size_t i = 0; ok && i < needed->count; i++) {
        if (table_find(update->held, needed->entries[i].key))
            continue;
        int fd;
        ok = descriptor_copy(*(int *)needed->entries[i].value, &fd, error) &&
             fd_table_add(&update->missing, needed->entries[i].key, fd, error);
    }
    return ok;
}

void update_free(struct update *update) {
    fd_table_free(&update->missing);
    manifest_free(&update->manifest);
}

static bool add(struct update *update, uint64_t key, int fd, struct error *error) {
    if (table_add_key(update->held, key, error) && fd_store_add(key, fd, error))
        return true;
    table_remove(update->held, key);
    return false;
}

/* From `*next` on. It leaves a place for the next manifest, and stops when only that is left. */
static bool add_missing(struct update *update, size_t *next, struct error *error) {
    for (bool is_full = false; !is_full && *next < update->missing.count;) {
        int wanted =
            (int)min64((int64_t)(update->missing.count - *next) + 1, FD_STORE_MOST_COUNTED);
        int room;
        if (!fd_store_count_room(wanted, &room, error))
            return false;
        is_full = room < wanted;
        for (; room > 1; room--, ++*next) {
            struct table_entry entry = update->missing.entries[*next];
            if (!add(update, entry.key, *(int *)entry.value, error))
                return false;
        }
    }
    return true;
}

/* Unless the store has no room for it. */
static bool add_manifest(struct update *update, struct error *error) {
    int room;
    int fd;
    if (!fd_store_count_room(1, &room, error))
        return false;
    if (!room)
        return true;
    if (!memfd_copy(update->manifest.bytes, update->manifest.size, &fd, error))
        return false;
    bool ok = add(update, update->manifest_key, fd, error);
    close(fd);
    return ok;
}

/* Earlier manifests have the greatest keys, and so go before what they list. */
static bool remove_unneeded(struct update *update, struct error *error) {
    for (size_t i = update->held->count; i--;) {
        uint64_t key = update->held->entries[i].key;
        if (key == update->manifest_key || table_find(&update->manifest.needed, key))
            continue;
        if (!fd_store_remove(key, error))
            return false;
        table_remove(update->held, key);
    }
    return true;
}

/* What goes out may make room, so there is a second try. */
bool update_run(struct update *update, struct error *error) {
    size_t added = 0;
    bool ok = add_missing(update, &added, error) && add_manifest(update, error) &&
              remove_unneeded(update, error) &&
              (table_find(update->held, update->manifest_key) || add_manifest(update, error)) &&
              add_missing(update, &added, error) && fd_store_flush(error);
    return ok &&
           ((added == update->missing.count && table_find(update->held, update->manifest_key)) ||
            fail(error, BSK_LIMIT,
                 "systemd's descriptor store is full; unload something, or raise "
                 "FileDescriptorStoreMax= in the daemon's unit"));
}
