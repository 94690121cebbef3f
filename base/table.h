/* A map from 64-bit keys to pointers, kept as a sorted array. All zeros is an empty table. */
#pragma once

#include "base/error.h"

struct table_entry {
    uint64_t key;
    void *value;
};

struct table {
    struct table_entry *entries;
    size_t count, capacity;
};

/* `key` must be new and `value` not NULL. */
bool table_insert(struct table *table, uint64_t key, void *value, struct error *error);

/* For a table that is only a set of keys. It may have this one already. */
bool table_add_key(struct table *table, uint64_t key, struct error *error);

/* These return the value, or NULL if there is none. */
void *table_find(const struct table *table, uint64_t key);
void *table_floor(const struct table *table, uint64_t key); /* at the greatest key up to `key` */
void *table_remove(struct table *table, uint64_t key);
void *table_pop(struct table *table); /* removes the last */

/* The index of the first entry whose key is greater than `key`. */
size_t table_after(const struct table *table, uint64_t key);

void table_free(struct table *table);
void table_free_with_values(struct table *table); /* which came from malloc() */
