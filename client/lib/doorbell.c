#include "client/lib/doorbell.h"

#include "client/lib/thread.h"

#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { POLLS_A_YIELD = 1024 };

#define LONGEST_SLEEP_NS (50 * MILLISECOND) /* between looks at `dead` */

bool doorbell_set_open(struct rpc *rpc, int memfd, struct doorbell_set **doorbells,
                       struct error *error) {
    struct doorbell_page *page =
        mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (page == MAP_FAILED)
        return fail_errno(error, "cannot map the doorbell page");
    madvise(page, sizeof *page, MADV_DONTFORK);
    uint32_t version = page->version;
    struct doorbell_set *made = version == DOORBELL_VERSION ? malloc(sizeof *made) : NULL;
    if (!made) {
        munmap(page, sizeof *page);
        return version == DOORBELL_VERSION
                   ? fail_no_memory(error)
                   : fail(error, BSK_UNSUPPORTED, "the daemon's doorbells are of version %u",
                          version);
    }
    *made = (struct doorbell_set){.rpc = rpc, .page = page, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&made->planless);
    *doorbells = made;
    return true;
}

static bool await_hang_up(const struct doorbell_set *doorbells, int timeout_ms) {
    return poll(&(struct pollfd){doorbells->rpc->socket.fd, POLLRDHUP}, 1, timeout_ms) == 1;
}

/* It makes no CUDA call, because any of those could be waiting for a stream that waits for this. */
static void *watch(void *argument) {
    struct doorbell_set *doorbells = argument;
    while (!await_hang_up(doorbells, -1))
        continue;
    doorbells->dead = true; /* first, so that whoever a stream releases finds it set */
    for (size_t i = 0; i < DOORBELL_COUNT; i++)
        doorbells->page->doorbells[i].dead = 1;
    return NULL;
}

static bool is_held(const struct doorbell_set *doorbells) {
    for (size_t i = 0; i < doorbells->all.count; i++)
        if (((const struct doorbell_binding *)doorbells->all.entries[i].value)->held)
            return true;
    return false;
}

static void destroy(struct doorbell_set *doorbells) {
    pinned_release(&doorbells->pinned, doorbells->page);
    munmap(doorbells->page, sizeof *doorbells->page);
    table_free_with_values(&doorbells->all);
    free(doorbells);
}

void doorbell_set_stop(struct doorbell_set *doorbells) {
    shutdown(doorbells->rpc->socket.fd, SHUT_RDWR);
    if (doorbells->watched && !doorbells->is_stopped)
        pthread_join(doorbells->watcher, NULL);
    doorbells->is_stopped = true;
}

void doorbell_set_close(struct doorbell_set *doorbells) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct list closed = {&closed, &closed};
    if (!doorbells->pinned.context) {
        destroy(doorbells);
        return;
    }
    pthread_mutex_lock(&lock);
    list_append(&closed, &doorbells->link);
    list_for_each (link, &closed) {
        if (!is_held(CONTAINER_OF(link, struct doorbell_set, link))) {
            list_remove(link);
            destroy(CONTAINER_OF(link, struct doorbell_set, link));
        }
    }
    pthread_mutex_unlock(&lock);
}

bool binding_is_idle(const struct doorbell_set *doorbells, const struct doorbell_binding *binding) {
    return !binding->held && (binding->ringer != RUNG_BY_STREAM ||
                              doorbells->page->runs[binding->index] == binding->rings);
}

static bool new_binding(struct doorbell_set *doorbells, struct doorbell_binding **binding,
                        struct error *error) {
    uint32_t index = (uint32_t)doorbells->all.count;
    if (index == DOORBELL_COUNT)
        return fail(error, BSK_LIMIT,
                    "all %d doorbells of this connection are in use; destroy some plans or graphs",
                    DOORBELL_COUNT);
    struct doorbell_binding *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    if (!table_insert(&doorbells->all, index, made, error) ||
        (index == 0 && !thread_start(&doorbells->watcher, watch, doorbells, error))) {
        table_remove(&doorbells->all, index);
        free(made);
        return false;
    }
    doorbells->watched = true;
    made->index = index;
    list_init(&made->link);
    *binding = made;
    return true;
}

bool doorbell_set_take(struct doorbell_set *doorbells, enum ringer ringer,
                       struct doorbell_binding **binding, struct error *error) {
    struct list *link = doorbells->planless.next;
    while (link != &doorbells->planless &&
           !binding_is_idle(doorbells, CONTAINER_OF(link, struct doorbell_binding, link)))
        link = link->next;
    if (link != &doorbells->planless)
        *binding = CONTAINER_OF(link, struct doorbell_binding, link);
    else if (!new_binding(doorbells, binding, error))
        return false;
    list_remove(&(*binding)->link);
    (*binding)->ringer = ringer;
    (*binding)->rings = 0;
    (*binding)->last_ns = 0;
    (*binding)->held = true;
    return true;
}

void doorbell_set_give_back(struct doorbell_set *doorbells, struct doorbell_binding *binding) {
    if (binding->index &&
        binding->index + 1 == doorbells->all.count) { /* it may be past the quota */
        free(table_pop(&doorbells->all));
        return;
    }
    binding->ringer = RUNG_BY_CPU; /* which owes no runs */
    binding->held = false;
    list_append(&doorbells->planless, &binding->link);
}

bool doorbell_set_daemon_has_gone(const struct doorbell_set *doorbells) {
    return doorbells->watched ? doorbells->dead : await_hang_up(doorbells, 0);
}

uint32_t doorbell_set_count_in_graphs(struct doorbell_set *doorbells) {
    uint32_t count = 0;
    pthread_mutex_lock(&doorbells->lock);
    for (size_t i = 0; i < doorbells->all.count; i++)
        count += binding_is_in_a_graph(doorbells->all.entries[i].value);
    pthread_mutex_unlock(&doorbells->lock);
    return count;
}

bool doorbell_set_may_have_lost_runs(struct doorbell_set *doorbells) {
    bool any = doorbells->page->failed;
    for (size_t i = 0; i < doorbells->all.count; i++)
        any |= !binding_is_idle(doorbells, doorbells->all.entries[i].value);
    return any;
}

bool doorbell_set_take_graph_rings(struct doorbell_set *doorbells) {
    bool any = false;
    pthread_mutex_lock(&doorbells->lock);
    for (size_t i = 0; i < doorbells->all.count; i++) {
        const struct doorbell_binding *binding = doorbells->all.entries[i].value;
        if (binding->ringer == RUNG_BY_GRAPH)
            any |= atomic_exchange(&doorbells->page->doorbells[i].state, 0) == DOORBELL_RUNG;
    }
    pthread_mutex_unlock(&doorbells->lock);
    return any;
}

bool doorbell_set_any_planless_is_queued(struct doorbell_set *doorbells) {
    bool found = false;
    pthread_mutex_lock(&doorbells->lock);
    list_for_each (link, &doorbells->planless) {
        const struct doorbell_binding *binding = CONTAINER_OF(link, struct doorbell_binding, link);
        found = found || (!binding->held && !binding_is_idle(doorbells, binding));
    }
    pthread_mutex_unlock(&doorbells->lock);
    return found;
}

void doorbell_set_wake_daemon(struct doorbell_set *doorbells) {
    if (!doorbells->page->listening)
        rpc_notify(doorbells->rpc, &REQUEST(WAKE, wake, &(Wire__Empty){MESSAGE(empty)}));
}

/* The daemon sets the outcome and then reads `sleepers`, so one side sees the other. */
static void sleep_on(struct doorbell_page *page, uint32_t index, uint32_t state, int64_t ns) {
    struct timespec longest = clock_timespec(min64(ns, LONGEST_SLEEP_NS));
    page->sleepers[index] = 1;
    syscall(SYS_futex, &page->doorbells[index].state, FUTEX_WAIT, state, &longest, NULL, 0);
    page->sleepers[index] = 0;
}

/* Waking takes long, so it polls around the time at which the last run would have ended. */
uint32_t doorbell_set_ring(struct doorbell_set *doorbells, struct doorbell_binding *binding) {
    struct doorbell *flags = &doorbells->page->doorbells[binding->index];
    flags->state = DOORBELL_RUNG;
    doorbell_set_wake_daemon(doorbells);
    int64_t rung_at = clock_now();
    int64_t poll_from =
        binding->last_ns > CLIENT_SPIN_NS ? binding->last_ns - CLIENT_SPIN_NS / 2 : 0;
    for (unsigned polls = 1;; polls++) {
        uint32_t state = flags->state;
        int64_t ns = binding->last_ns = clock_now() - rung_at;
        if (state & DOORBELL_OUTCOMES || flags->dead)
            return state & DOORBELL_OUTCOMES;
        if (ns < poll_from || ns >= poll_from + CLIENT_SPIN_NS)
            sleep_on(doorbells->page, binding->index, state,
                     ns < poll_from ? poll_from - ns : NEVER);
        else if (polls % POLLS_A_YIELD == 0)
            sched_yield();
    }
}
