#include "client/lib/plan_cache.h"

#include "base/hash.h"
#include "client/lib/encode.h"
#include "client/lib/plan.h"

#include <stdlib.h>

enum { MOST_PLANS = 2048 }; /* apart from those in graphs */

struct entry {
    struct list link; /* the least recently used first */
    bsk_plan plan;
    struct footprint footprint;
    int users;
    bool findable;
    uint64_t hash;
    size_t size;
    uint8_t jobs[];
};

void plan_cache_init(struct plan_cache *cache) {
    *cache = (struct plan_cache){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&cache->entries);
}

static void footprint_free(struct footprint *footprint) {
    table_free(&footprint->buffers);
    table_free(&footprint->weights);
}

static void entry_free(struct entry *entry) {
    footprint_free(&entry->footprint);
    free(entry);
}

void plan_cache_free(struct plan_cache *cache) {
    for (struct list *link; (link = list_pop(&cache->entries));)
        entry_free(CONTAINER_OF(link, struct entry, link));
    table_free(&cache->by_hash);
}

/* ---- With the lock held ---- */

static void hide(struct plan_cache *cache, struct entry *entry) {
    if (entry->findable)
        table_remove(&cache->by_hash, entry->hash);
    entry->findable = false;
}

static void drop(bsk_client *client, struct entry *entry, bool even_from_a_graph) {
    struct error ignored;
    hide(&client->cache, entry);
    if (entry->users || (!even_from_a_graph && plan_is_in_a_graph(client, entry->plan)))
        return;
    plan_drop(client, entry->plan.id, &ignored);
    list_remove(&entry->link);
    entry_free(entry);
}

static void make_room(bsk_client *client) {
    list_for_each (link, &client->cache.entries) {
        if (client->cache.by_hash.count < MOST_PLANS)
            return;
        drop(client, CONTAINER_OF(link, struct entry, link), false);
    }
}

/* Takes `fresh`, which has the message's bytes but no plan. */
static struct entry *find_or_add(bsk_client *client, struct entry *fresh, Wire__Submit *message,
                                 struct error *error) {
    struct plan_cache *cache = &client->cache;
    struct entry *known = table_find(&cache->by_hash, fresh->hash);
    if (known && known->size == fresh->size && !memcmp(known->jobs, fresh->jobs, fresh->size)) {
        entry_free(fresh);
        list_remove(&known->link);
        return known;
    }
    if (known)
        drop(client, known, false);
    make_room(client);
    if (!plan_from_message(client, message, &fresh->plan, error)) {
        entry_free(fresh);
        return NULL;
    }
    fresh->findable = table_insert(&cache->by_hash, fresh->hash, fresh, error);
    return fresh;
}

/* ---- Without it ---- */

/* Takes `footprint`. The entry stays until it is put back. */
static struct entry *take_entry(bsk_client *client, Wire__Submit *message,
                                struct footprint *footprint, struct error *error) {
    size_t size = wire__submit__get_packed_size(message);
    struct entry *entry = malloc(sizeof *entry + size);
    if (!entry) {
        (void)fail_no_memory(error);
        return NULL;
    }
    *entry = (struct entry){.footprint = *footprint, .size = size};
    *footprint = (struct footprint){0};
    entry->hash = hash_of(entry->jobs, wire__submit__pack(message, entry->jobs));
    pthread_mutex_lock(&client->cache.lock);
    entry = find_or_add(client, entry, message, error);
    if (entry) {
        entry->users++;
        list_append(&client->cache.entries, &entry->link);
    }
    pthread_mutex_unlock(&client->cache.lock);
    return entry;
}

/* `stream` is NULL for none. */
static bsk_status dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                           const bsk_stream *stream) {
    struct error *error = api_error();
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    Wire__Submit message = {MESSAGE(submit)};
    struct footprint footprint = {0};
    struct entry *entry = NULL;
    if (bsk_check(client) == BSK_OK &&
        encode_jobs(client, &arena, jobs, count, &message, &footprint, error))
        entry = take_entry(client, &message, &footprint, error);
    footprint_free(&footprint);
    arena_free(&arena);
    if (!entry)
        return error->code;
    bsk_status status =
        stream ? bsk_plan_enqueue(client, entry->plan, *stream) : bsk_plan_run(client, entry->plan);
    pthread_mutex_lock(&client->cache.lock);
    entry->users--;
    pthread_mutex_unlock(&client->cache.lock);
    return status;
}

bsk_status bsk_dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                        bsk_stream stream) {
    return dispatch(client, jobs, count, &stream);
}

bsk_status bsk_dispatch_and_wait(bsk_client *client, const bsk_job *const *jobs, size_t count) {
    return dispatch(client, jobs, count, NULL);
}

/* Ids are never 0. */
static void sweep(bsk_client *client, uint64_t buffer, uint64_t weight) {
    pthread_mutex_lock(&client->cache.lock);
    list_for_each (link, &client->cache.entries) {
        struct entry *entry = CONTAINER_OF(link, struct entry, link);
        bool loses_memory = table_find(&entry->footprint.buffers, buffer);
        if (loses_memory || !entry->findable ||
            (weight && table_find(&entry->footprint.weights, weight)))
            drop(client, entry, loses_memory);
    }
    pthread_mutex_unlock(&client->cache.lock);
}

void plan_cache_forget_buffer(bsk_client *client, uint64_t buffer) {
    sweep(client, buffer, 0);
}

void plan_cache_forget_weight(bsk_client *client, uint64_t handle) {
    sweep(client, 0, handle);
}

void plan_cache_trim(bsk_client *client) {
    sweep(client, 0, 0);
}
