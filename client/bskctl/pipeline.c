#include "client/bskctl/pipeline.h"

#include "base/macros.h"
#include "client/bskctl/progress.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LEAST_THREADS = 4, /* even with fewer cores, because they wait for the disk and the daemon */
    MOST_THREADS = 16,
    STACK_BYTES = 512 << 10,
    MOST_BYTES_IN_FLIGHT = 1536 << 20, /* a larger item goes alone */
    LARGE_BLOCK_BYTES = 1 << 20,
};

enum state { UNFINISHED, PREPARED, FAILED };

struct run {
    const struct pipeline *pipeline;
    size_t committed;
    int64_t committed_bytes, total_bytes;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    enum state *states;
    size_t started;
    int64_t bytes_in_flight;
    bool stopped;
};

static int64_t bytes_of(const struct run *run, size_t item) {
    return run->pipeline->bytes(run->pipeline->context, item);
}

/* ---- The workers ---- */

/* With the lock held. Waits until the next item fits. False if there is none to start. */
static bool start_next(struct run *run, size_t *item) {
    while (!run->stopped && run->started < run->pipeline->count) {
        int64_t bytes = bytes_of(run, run->started);
        if (!run->bytes_in_flight || run->bytes_in_flight + bytes <= MOST_BYTES_IN_FLIGHT) {
            run->bytes_in_flight += bytes;
            *item = run->started++;
            return true;
        }
        pthread_cond_wait(&run->changed, &run->lock);
    }
    return false;
}

static void *work(void *argument) {
    struct run *run = argument;
    pthread_mutex_lock(&run->lock);
    for (size_t item; start_next(run, &item);) {
        struct error ignored;
        pthread_mutex_unlock(&run->lock);
        bool ok = run->pipeline->prepare(run->pipeline->context, item, &ignored);
        pthread_mutex_lock(&run->lock);
        run->states[item] = ok ? PREPARED : FAILED;
        run->stopped |= !ok;
        run->bytes_in_flight -= bytes_of(run, item);
        pthread_cond_broadcast(&run->changed);
    }
    pthread_mutex_unlock(&run->lock);
    return NULL;
}

/* Returns how many have started. */
static size_t start_workers(struct run *run, pthread_t threads[MOST_THREADS]) {
    size_t wanted =
        (size_t)min64(max64(sysconf(_SC_NPROCESSORS_ONLN), LEAST_THREADS), MOST_THREADS);
    size_t count = 0;
    pthread_attr_t attributes;
    /* Otherwise each thread's malloc arena keeps the tensors that it has freed. */
    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (count < wanted && !pthread_create(&threads[count], &attributes, work, run))
        count++;
    pthread_attr_destroy(&attributes);
    return count;
}

/* ---- The caller's thread ---- */

static void show_progress(const struct run *run) {
    if (run->pipeline->count > 1)
        progress_show_bytes(run->committed, run->pipeline->count, run->committed_bytes,
                            run->total_bytes);
}

static bool commit_next(struct run *run, struct error *error) {
    if (!run->pipeline->commit(run->pipeline->context, run->committed, error))
        return false;
    run->committed_bytes += bytes_of(run, run->committed++);
    show_progress(run);
    return true;
}

static bool await_prepared(struct run *run, size_t item) {
    pthread_mutex_lock(&run->lock);
    while (run->states[item] == UNFINISHED)
        pthread_cond_wait(&run->changed, &run->lock);
    bool prepared = run->states[item] == PREPARED;
    pthread_mutex_unlock(&run->lock);
    return prepared;
}

static void stop_workers(struct run *run, const pthread_t *threads, size_t count) {
    pthread_mutex_lock(&run->lock);
    run->stopped = true;
    pthread_cond_broadcast(&run->changed);
    pthread_mutex_unlock(&run->lock);
    while (count)
        pthread_join(threads[--count], NULL);
}

/* Up to the first failure. */
static void run_concurrently(struct run *run) {
    const struct pipeline *pipeline = run->pipeline;
    pthread_t threads[MOST_THREADS];
    struct error ignored;
    size_t count = start_workers(run, threads);
    for (bool ok = count > 0; ok && run->committed < pipeline->count;)
        ok = await_prepared(run, run->committed) && commit_next(run, &ignored);
    stop_workers(run, threads, count);
    for (size_t item = run->committed + 1; item < run->started; item++)
        if (run->states[item] == PREPARED)
            pipeline->discard(pipeline->context, item);
}

bool pipeline_run(const struct pipeline *pipeline, struct error *error) {
    struct run run = {pipeline, .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER,
                      .states = calloc(pipeline->count, sizeof *run.states)};
    if (!run.states)
        return fail_no_memory(error);
    for (size_t item = 0; item < pipeline->count; item++)
        run.total_bytes += bytes_of(&run, item);
    show_progress(&run);
    if (pipeline->count > 1)
        run_concurrently(&run);
    bool ok = true;
    while (ok && run.committed < pipeline->count)
        ok = pipeline->prepare(pipeline->context, run.committed, error) && commit_next(&run, error);
    progress_clear();
    free(run.states);
    return ok;
}
