#include "client/lib/plan_cache.h"

#include "base/hash.h"

#include <stdlib.h>

enum { MOST_PLANS = 2048 }; /* apart from those in graphs */

void plan_cache_init(struct plan_cache *cache) {
    *cache = (struct plan_cache){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&cache->entries);
}

static void entry_free(struct cached_plan *entry) {
    table_free(&entry->buffers);
    table_free(&entry->weights);
    free(entry);
}

void plan_cache_free(struct plan_cache *cache) {
    for (struct list *link; (link = list_pop(&cache->entries));)
        entry_free(CONTAINER_OF(link, struct cached_plan, link));
    table_free(&cache->by_hash);
}

/* ---- With the lock held ---- */

static void hide(struct plan_cache *cache, struct cached_plan *entry) {
    if (entry->findable)
        table_remove(&cache->by_hash, entry->hash);
    entry->findable = false;
}

static void drop(bsk_client *client, struct cached_plan *entry, bool even_from_a_graph) {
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
        drop(client, CONTAINER_OF(link, struct cached_plan, link), false);
    }
}

static void use(struct plan_cache *cache, struct cached_plan *entry) {
    entry->users++;
    list_remove(&entry->link);
    list_append(&cache->entries, &entry->link);
}

static struct cached_plan *take_equal(struct plan_cache *cache, const struct cached_plan *key) {
    struct cached_plan *known = table_find(&cache->by_hash, key->hash);
    if (!known || known->size != key->size || memcmp(known->jobs, key->jobs, key->size) != 0)
        return NULL;
    use(cache, known);
    return known;
}

static void add(bsk_client *client, struct cached_plan *entry) {
    struct error ignored;
    struct cached_plan *collision = table_find(&client->cache.by_hash, entry->hash);
    if (collision)
        drop(client, collision, false);
    make_room(client);
    entry->findable = table_insert(&client->cache.by_hash, entry->hash, entry, &ignored);
    use(&client->cache, entry);
}

/* ---- Without it ---- */

/* It has the message's bytes, but no plan. */
static struct cached_plan *entry_new(const Wire__Submit *message) {
    size_t size = wire__submit__get_packed_size(message);
    struct cached_plan *entry = malloc(sizeof *entry + size);
    if (!entry)
        return NULL;
    *entry = (struct cached_plan){.size = size};
    list_init(&entry->link);
    entry->hash = hash_of(entry->jobs, wire__submit__pack(message, entry->jobs));
    return entry;
}

struct cached_plan *plan_cache_try_take(bsk_client *client, const Wire__Submit *message) {
    struct cached_plan *key = entry_new(message);
    struct cached_plan *known = NULL;
    if (key && !pthread_mutex_trylock(&client->cache.lock)) {
        known = take_equal(&client->cache, key);
        pthread_mutex_unlock(&client->cache.lock);
    }
    free(key);
    return known;
}

struct cached_plan *plan_cache_take(bsk_client *client, Wire__Submit *message,
                                    struct table *buffers, struct table *weights,
                                    struct error *error) {
    struct cached_plan *fresh = entry_new(message);
    if (!fresh) {
        (void)fail_no_memory(error);
        return NULL;
    }
    pthread_mutex_lock(&client->cache.lock);
    struct cached_plan *known = take_equal(&client->cache, fresh);
    pthread_mutex_unlock(&client->cache.lock);
    if (known || !plan_create_evicting(client, message, OWNED_BY_CACHE, &fresh->plan, error)) {
        free(fresh);
        return known;
    }
    fresh->buffers = *buffers;
    fresh->weights = *weights;
    *buffers = *weights = (struct table){0};
    pthread_mutex_lock(&client->cache.lock);
    add(client, fresh);
    pthread_mutex_unlock(&client->cache.lock);
    return fresh;
}

bool plan_cache_evict(bsk_client *client) {
    bool evicted = false;
    pthread_mutex_lock(&client->cache.lock);
    list_for_each (link, &client->cache.entries) {
        struct cached_plan *entry = CONTAINER_OF(link, struct cached_plan, link);
        evicted = !entry->users && !plan_is_in_a_graph(client, entry->plan);
        if (evicted) {
            drop(client, entry, false);
            break;
        }
    }
    pthread_mutex_unlock(&client->cache.lock);
    return evicted;
}

bool plan_create_evicting(bsk_client *client, Wire__Submit *message, enum plan_owner owner,
                          bsk_plan *plan, struct error *error) {
    while (!plan_create(client, message, owner, plan, error))
        if (error->code != BSK_LIMIT || !plan_cache_evict(client))
            return false;
    return true;
}

bool plan_cache_list_buffers(bsk_client *client, struct table *buffers, struct error *error) {
    bool ok = true;
    pthread_mutex_lock(&client->cache.lock);
    list_for_each (link, &client->cache.entries) {
        const struct table *own = &CONTAINER_OF(link, struct cached_plan, link)->buffers;
        for (size_t i = 0; ok && i < own->count; i++)
            ok = table_add_key(buffers, own->entries[i].key, error);
    }
    pthread_mutex_unlock(&client->cache.lock);
    return ok;
}

/* Ids are never 0. */
static void sweep(bsk_client *client, uint64_t buffer, uint64_t weight) {
    pthread_mutex_lock(&client->cache.lock);
    list_for_each (link, &client->cache.entries) {
        struct cached_plan *entry = CONTAINER_OF(link, struct cached_plan, link);
        bool loses_memory = table_find(&entry->buffers, buffer);
        if (loses_memory || !entry->findable || (weight && table_find(&entry->weights, weight)))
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

void plan_cache_forget_all(bsk_client *client) {
    pthread_mutex_lock(&client->cache.lock);
    list_for_each (link, &client->cache.entries)
        drop(client, CONTAINER_OF(link, struct cached_plan, link), true);
    pthread_mutex_unlock(&client->cache.lock);
}
