/*
 * fork() would leave a child writing to its parent's operands. So each allocation has a second,
 * copy-on-write mapping, which the parent never touches and a child moves over the shared one.
 */
#include "client/lib/host_memory.h"

#include "base/memfd.h"
#include "base/table.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct mappings {
    char *shared, *copy_on_write;
    size_t bytes;
};

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static struct table all_mappings; /* by the shared one's address */

static void lock_all(void) {
    pthread_mutex_lock(&all_lock);
}

static void unlock_all(void) {
    pthread_mutex_unlock(&all_lock);
}

static void unshare_all_in_child(void) {
    for (struct mappings *own; (own = table_pop(&all_mappings)); free(own))
        if (mremap(own->copy_on_write, own->bytes, own->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                   own->shared) == MAP_FAILED)
            mprotect(own->shared, own->bytes, PROT_READ);
    unlock_all();
}

static void watch_forks(void) {
    pthread_atfork(lock_all, unlock_all, unshare_all_in_child);
}

static bool remember(struct mappings *mappings, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_all();
    bool ok = table_insert(&all_mappings, (uintptr_t)mappings->shared, mappings, error);
    unlock_all();
    return ok;
}

static void unmap(struct mappings *mappings) {
    munmap(mappings->shared, mappings->bytes);
    if (mappings->copy_on_write != MAP_FAILED)
        munmap(mappings->copy_on_write, mappings->bytes);
    free(mappings);
}

bool host_memory_allocate(size_t bytes, int *memfd, char **base, struct error *error) {
    int fd;
    struct mappings *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    if (!memfd_allocate(bytes, &fd, &made->shared, error)) {
        free(made);
        return false;
    }
    made->bytes = bytes;
    made->copy_on_write =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    if (made->copy_on_write == MAP_FAILED
            ? fail_errno(error, "cannot allocate %zu bytes of shared memory", bytes)
            : remember(made, error)) {
        *memfd = fd;
        *base = made->shared;
        return true;
    }
    unmap(made);
    close(fd);
    return false;
}

void host_memory_free(char *base) {
    lock_all();
    unmap(table_remove(&all_mappings, (uintptr_t)base));
    unlock_all();
}
