#include "daemon/scheduler/doorbell_set.h"

#include "base/memfd.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LINE = 8 }; /* doorbells in a cache line */

bool doorbell_set_create(struct doorbell_set *set, int *memfd, struct error *error) {
    char *memory;
    if (!memfd_allocate(sizeof(struct doorbell_page), memfd, &memory, error))
        return false;
    struct doorbell_page *page = (struct doorbell_page *)memory;
    page->version = DOORBELL_VERSION;
    *set = (struct doorbell_set){
        .task.kind = TASK_DOORBELL_SET, .page = page, .lock = PTHREAD_MUTEX_INITIALIZER};
    return true;
}

void doorbell_set_destroy(struct doorbell_set *set) {
    munmap(set->page, sizeof *set->page);
    table_free(&set->bindings);
}

bool doorbell_set_bind(struct doorbell_set *set, struct doorbell_binding *binding,
                       struct error *error) {
    binding->set = set;
    pthread_mutex_lock(&set->lock);
    bool ok = table_insert(&set->bindings, binding->index, binding, error);
    set->page->runs[binding->index] = 0;
    pthread_mutex_unlock(&set->lock);
    return ok;
}

bool doorbell_set_unbind(struct doorbell_set *set, uint32_t index,
                         struct doorbell_binding **binding, struct error *error) {
    pthread_mutex_lock(&set->lock);
    const struct doorbell_binding *bound = table_find(&set->bindings, index);
    bool running = bound && bound->running;
    if (!running)
        *binding = table_remove(&set->bindings, index);
    pthread_mutex_unlock(&set->lock);
    return !running || fail(error, BSK_IN_USE, "doorbell %u has a run in flight", index);
}

/* With the lock held. */
static bool unbind_if_spent(struct doorbell_binding *binding) {
    struct table *bindings = &binding->set->bindings;
    return binding->expires && !binding->running && binding->runs == binding->last_run &&
           table_find(bindings, binding->index) == binding &&
           table_remove(bindings, binding->index);
}

bool doorbell_set_retire(struct doorbell_binding *binding, const uint32_t *last_run) {
    pthread_mutex_lock(&binding->set->lock);
    binding->expires = true;
    binding->last_run = last_run ? *last_run : binding->runs + binding->running;
    bool unbound = unbind_if_spent(binding);
    pthread_mutex_unlock(&binding->set->lock);
    return unbound;
}

bool doorbell_set_take_error(struct doorbell_set *set, const uint32_t *index, struct error *error) {
    pthread_mutex_lock(&set->lock);
    struct doorbell_binding *binding = index ? table_find(&set->bindings, *index) : NULL;
    struct error *kept = binding ? &binding->error : &set->error;
    if (index && !binding) {
        error_set(error, BSK_NOT_FOUND, "doorbell %u has no plan", *index);
    } else {
        *error = *kept;
        kept->code = BSK_OK;
        set->page->failed = set->error.code != BSK_OK;
    }
    pthread_mutex_unlock(&set->lock);
    return !error->code;
}

/* With the lock held. `binding` is NULL if the doorbell is unbound. */
static void answer(struct doorbell_set *set, uint32_t index, struct doorbell_binding *binding,
                   const struct error *outcome) {
    struct doorbell_page *page = set->page;
    if (outcome->code) {
        struct error *kept = binding && binding->own_errors ? &binding->error : &set->error;
        if (!kept->code)
            *kept = *outcome;
        page->failed = set->error.code != BSK_OK;
    }
    /* A sleeper sets its flag and then reads the state, so one side sees the other. */
    page->doorbells[index].state = outcome->code ? DOORBELL_FAILED : DOORBELL_SUCCEEDED;
    if (binding)
        page->runs[index] = binding->runs;
    if (page->sleepers[index])
        syscall(SYS_futex, &page->doorbells[index].state, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static struct run *take_ring(struct doorbell_set *set, uint32_t index) {
    static const struct error unbound = {BSK_NOT_FOUND,
                                         "a plan was run after it had been destroyed"};
    pthread_mutex_lock(&set->lock);
    struct doorbell_binding *binding = table_find(&set->bindings, index);
    /* The exchange pairs with the ringer's store. */
    bool rung =
        !(binding && binding->running) && atomic_exchange(&set->page->doorbells[index].state, 0);
    if (rung && binding) {
        binding->running = true;
        set->running++;
    } else if (rung) {
        answer(set, index, NULL, &unbound);
    }
    pthread_mutex_unlock(&set->lock);
    return rung && binding ? &binding->run : NULL;
}

/* Returns a bit for each of a cache line's doorbells that is rung. */
static uint32_t read_line(struct doorbell *doorbells) {
    uint32_t rung = 0;
#pragma GCC unroll 8
    for (int i = 0; i < LINE; i++)
        rung |= (uint32_t)(atomic_load_explicit(&doorbells[i].state, memory_order_relaxed) ==
                           DOORBELL_RUNG)
                << i;
    return rung;
}

struct run *doorbell_set_poll(struct doorbell_set *set) {
    uint32_t lines = (set->extent + LINE - 1) / LINE;
    for (uint32_t seen = 0; seen < lines; seen++) {
        uint32_t line = set->next_line < lines ? set->next_line : 0;
        set->next_line = line + 1;
        uint32_t rung = read_line(&set->page->doorbells[(size_t)line * LINE]);
        if (rung)
            return take_ring(set, line * LINE + (uint32_t)__builtin_ctz(rung));
    }
    return NULL;
}

bool doorbell_set_finish(struct doorbell_binding *binding) {
    struct doorbell_set *set = binding->set;
    pthread_mutex_lock(&set->lock);
    binding->running = false;
    binding->runs++;
    set->running--;
    bool unbound = unbind_if_spent(binding);
    answer(set, binding->index, binding, &binding->run.error);
    pthread_mutex_unlock(&set->lock);
    return unbound;
}
