#include "daemon/scheduler/belfry.h"

#include "base/memfd.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LINE = 8 }; /* doorbells in a cache line */

bool belfry_create(struct belfry *belfry, int *memfd, struct error *error) {
    char *memory;
    if (!memfd_allocate(sizeof(struct doorbell_page), memfd, &memory, error))
        return false;
    struct doorbell_page *page = (struct doorbell_page *)memory;
    page->version = DOORBELL_VERSION;
    *belfry =
        (struct belfry){.task.kind = TASK_BELFRY, .page = page, .lock = PTHREAD_MUTEX_INITIALIZER};

    return true;
}

void belfry_destroy(struct belfry *belfry) {
    munmap(belfry->page, sizeof *belfry->page);
    table_free(&belfry->bells);
}

bool belfry_bind(struct belfry *belfry, struct bell *bell, struct error *error) {
    bell->belfry = belfry;
    pthread_mutex_lock(&belfry->lock);
    bool ok = table_insert(&belfry->bells, bell->index, bell, error);
    belfry->page->runs[bell->index] = 0;
    pthread_mutex_unlock(&belfry->lock);
    return ok;
}

bool belfry_unbind(struct belfry *belfry, uint32_t index, struct bell **bell, struct error *error) {
    pthread_mutex_lock(&belfry->lock);
    const struct bell *bound = table_find(&belfry->bells, index);
    bool running = bound && bound->running;
    if (!running)
        *bell = table_remove(&belfry->bells, index);
    pthread_mutex_unlock(&belfry->lock);
    return !running || fail(error, BSK_IN_USE, "doorbell %u has a run in flight", index);
}

/* With the lock held. */
static bool unbind_if_spent(struct bell *bell) {
    struct table *bells = &bell->belfry->bells;
    return bell->finite && !bell->running && bell->runs == bell->last_run &&
           table_find(bells, bell->index) == bell && table_remove(bells, bell->index);
}

bool belfry_retire(struct bell *bell, const uint32_t *last_run) {
    pthread_mutex_lock(&bell->belfry->lock);
    bell->finite = true;
    bell->last_run = last_run ? *last_run : bell->runs + bell->running;
    bool unbound = unbind_if_spent(bell);
    pthread_mutex_unlock(&bell->belfry->lock);
    return unbound;
}

bool belfry_take_error(struct belfry *belfry, const uint32_t *index, struct error *error) {
    pthread_mutex_lock(&belfry->lock);
    struct bell *bell = index ? table_find(&belfry->bells, *index) : NULL;
    struct error *kept = bell ? &bell->error : &belfry->error;
    if (index && !bell) {
        error_set(error, BSK_NOT_FOUND, "doorbell %u has no plan", *index);
    } else {
        *error = *kept;
        kept->code = BSK_OK;
        belfry->page->failed = belfry->error.code != BSK_OK;
    }
    pthread_mutex_unlock(&belfry->lock);
    return !error->code;
}

/* With the lock held. `bell` is NULL if the doorbell is unbound. */
static void answer(struct belfry *belfry, uint32_t index, struct bell *bell,
                   const struct error *outcome) {
    struct doorbell_page *page = belfry->page;
    if (outcome->code) {
        struct error *kept = bell && bell->own_errors ? &bell->error : &belfry->error;
        if (!kept->code)
            *kept = *outcome;
        page->failed = belfry->error.code != BSK_OK;
    }
    /* A sleeper sets its flag and then reads the state, so one side sees the other. */
    page->bells[index].state = outcome->code ? DOORBELL_FAILED : DOORBELL_SUCCEEDED;
    if (bell)
        page->runs[index] = bell->runs;
    if (page->sleepers[index])
        syscall(SYS_futex, &page->bells[index].state, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static struct run *take_ring(struct belfry *belfry, uint32_t index) {
    static const struct error unbound = {BSK_NOT_FOUND,
                                         "a plan was run after it had been destroyed"};
    pthread_mutex_lock(&belfry->lock);
    struct bell *bell = table_find(&belfry->bells, index);
    /* The exchange pairs with the ringer's store. */
    bool rung = !(bell && bell->running) && atomic_exchange(&belfry->page->bells[index].state, 0);
    if (rung && bell) {
        bell->running = true;
        belfry->running++;
    } else if (rung) {
        answer(belfry, index, NULL, &unbound);
    }
    pthread_mutex_unlock(&belfry->lock);
    return rung && bell ? &bell->run : NULL;
}

/* Has a bit for each that is rung. */
static uint32_t read_line(struct doorbell *bells) {
    uint32_t rung = 0;
#pragma GCC unroll 8
    for (int i = 0; i < LINE; i++)
        rung |=
            (uint32_t)(atomic_load_explicit(&bells[i].state, memory_order_relaxed) == DOORBELL_RUNG)
            << i;
    return rung;
}

struct run *belfry_listen(struct belfry *belfry) {
    uint32_t lines = (belfry->extent + LINE - 1) / LINE;
    for (uint32_t seen = 0; seen < lines; seen++) {
        uint32_t line = belfry->next_line < lines ? belfry->next_line : 0;
        belfry->next_line = line + 1;
        uint32_t set = read_line(&belfry->page->bells[(size_t)line * LINE]);
        if (set)
            return take_ring(belfry, line * LINE + (uint32_t)__builtin_ctz(set));
    }
    return NULL;
}

bool belfry_finish(struct bell *bell) {
    struct belfry *belfry = bell->belfry;
    pthread_mutex_lock(&belfry->lock);
    bell->running = false;
    bell->runs++;
    belfry->running--;
    bool unbound = unbind_if_spent(bell);
    answer(belfry, bell->index, bell, &bell->run.error);
    pthread_mutex_unlock(&belfry->lock);
    return unbound;
}
