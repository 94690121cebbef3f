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

bool doorbells_open(struct channel *channel, int memfd, struct doorbells **doorbells,
                    struct error *error) {
    struct doorbell_page *page =
        mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (page == MAP_FAILED)
        return fail_errno(error, "cannot map the doorbell page");
    madvise(page, sizeof *page, MADV_DONTFORK);
    uint32_t version = page->version;
    struct doorbells *made = version == DOORBELL_VERSION ? malloc(sizeof *made) : NULL;
    if (!made) {
        munmap(page, sizeof *page);
        return version == DOORBELL_VERSION
                   ? fail_no_memory(error)
                   : fail(error, BSK_UNSUPPORTED, "the daemon's doorbells are of version %u",
                          version);
    }
    *made = (struct doorbells){.channel = channel, .page = page, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&made->loose);
    *doorbells = made;
    return true;
}

static bool await_hang_up(const struct doorbells *doorbells, int timeout_ms) {
    return poll(&(struct pollfd){doorbells->channel->socket.fd, POLLRDHUP}, 1, timeout_ms) == 1;
}

/* It makes no CUDA call, because any of those could be waiting for a stream that waits for this. */
static void *watch(void *argument) {
    struct doorbells *doorbells = argument;
    while (!await_hang_up(doorbells, -1))
        continue;
    doorbells->dead = true; /* first, so that whoever a stream releases finds it set */
    for (size_t i = 0; i < DOORBELL_COUNT; i++)
        doorbells->page->bells[i].dead = 1;
    return NULL;
}

static bool is_held(const struct doorbells *doorbells) {
    for (size_t i = 0; i < doorbells->all.count; i++)
        if (((const struct bell *)doorbells->all.entries[i].value)->held)
            return true;
    return false;
}

static void destroy(struct doorbells *doorbells) {
    pinned_release(&doorbells->pinned, doorbells->page);
    munmap(doorbells->page, sizeof *doorbells->page);
    for (struct bell *bell; (bell = table_pop(&doorbells->all));)
        free(bell);
    table_free(&doorbells->all);
    free(doorbells);
}

void doorbells_close(struct doorbells *doorbells) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct list orphans = {&orphans, &orphans};
    shutdown(doorbells->channel->socket.fd, SHUT_RDWR);
    if (doorbells->watched)
        pthread_join(doorbells->watcher, NULL);
    if (!doorbells->pinned.context) {
        destroy(doorbells);
        return;
    }
    pthread_mutex_lock(&lock);
    list_append(&orphans, &doorbells->link);
    list_for_each (link, &orphans) {
        if (!is_held(CONTAINER_OF(link, struct doorbells, link))) {
            list_remove(link);
            destroy(CONTAINER_OF(link, struct doorbells, link));
        }
    }
    pthread_mutex_unlock(&lock);
}

bool bell_is_idle(const struct doorbells *doorbells, const struct bell *bell) {
    return !bell->held &&
           (bell->ringer != RUNG_BY_STREAM || doorbells->page->runs[bell->index] == bell->rings);
}

static bool make_bell(struct doorbells *doorbells, struct bell **bell, struct error *error) {
    uint32_t index = (uint32_t)doorbells->all.count;
    if (index == DOORBELL_COUNT)
        return fail(error, BSK_LIMIT,
                    "all %d doorbells of this connection are in use; destroy some plans or graphs",
                    DOORBELL_COUNT);
    struct bell *made = calloc(1, sizeof *made);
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
    *bell = made;
    return true;
}

bool doorbells_take(struct doorbells *doorbells, enum ringer ringer, struct bell **bell,
                    struct error *error) {
    struct list *link = doorbells->loose.next;
    while (link != &doorbells->loose &&
           !bell_is_idle(doorbells, CONTAINER_OF(link, struct bell, link)))
        link = link->next;
    if (link != &doorbells->loose)
        *bell = CONTAINER_OF(link, struct bell, link);
    else if (!make_bell(doorbells, bell, error))
        return false;
    list_remove(&(*bell)->link);
    (*bell)->ringer = ringer;
    (*bell)->rings = 0;
    (*bell)->held = true;
    return true;
}

void doorbells_give_back(struct doorbells *doorbells, struct bell *bell) {
    if (bell->index && bell->index + 1 == doorbells->all.count) { /* it may be past the quota */
        free(table_pop(&doorbells->all));
        return;
    }
    bell->ringer = RUNG_BY_CPU; /* which owes no runs */
    bell->held = false;
    list_append(&doorbells->loose, &bell->link);
}

bool doorbells_daemon_has_gone(const struct doorbells *doorbells) {
    return doorbells->watched ? doorbells->dead : await_hang_up(doorbells, 0);
}

uint32_t doorbells_in_graphs(struct doorbells *doorbells) {
    uint32_t count = 0;
    pthread_mutex_lock(&doorbells->lock);
    for (size_t i = 0; i < doorbells->all.count; i++)
        count += bell_is_in_a_graph(doorbells->all.entries[i].value);
    pthread_mutex_unlock(&doorbells->lock);
    return count;
}

bool doorbells_any_loose_is_queued(struct doorbells *doorbells) {
    bool found = false;
    pthread_mutex_lock(&doorbells->lock);
    list_for_each (link, &doorbells->loose) {
        const struct bell *bell = CONTAINER_OF(link, struct bell, link);
        found = found || (!bell->held && !bell_is_idle(doorbells, bell));
    }
    pthread_mutex_unlock(&doorbells->lock);
    return found;
}

void doorbells_alert(struct doorbells *doorbells) {
    if (!doorbells->page->listening)
        channel_tell(doorbells->channel, &REQUEST(WAKE, wake, &(Wire__Empty){MESSAGE(empty)}));
}

/* The daemon sets the outcome and then reads `sleepers`, so one side sees the other. */
static void sleep_on(struct doorbell_page *page, uint32_t index, uint32_t state) {
    struct timespec longest = clock_timespec(LONGEST_SLEEP_NS);
    page->sleepers[index] = 1;
    syscall(SYS_futex, &page->bells[index].state, FUTEX_WAIT, state, &longest, NULL, 0);
    page->sleepers[index] = 0;
}

uint32_t doorbells_ring(struct doorbells *doorbells, const struct bell *bell) {
    struct doorbell *flags = &doorbells->page->bells[bell->index];
    flags->state = DOORBELL_RUNG;
    doorbells_alert(doorbells);
    int64_t sleep_at = clock_now() + CLIENT_SPIN_NS;
    for (unsigned polls = 1;; polls++) {
        uint32_t state = flags->state;
        if (state & DOORBELL_OUTCOMES || flags->dead)
            return state & DOORBELL_OUTCOMES;
        if (clock_now() >= sleep_at)
            sleep_on(doorbells->page, bell->index, state);
        else if (polls % POLLS_A_YIELD == 0)
            sched_yield();
    }
}
