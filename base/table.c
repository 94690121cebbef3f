#include "base/table.h"

#include <stdlib.h>

size_t table_after(const struct table *table, uint64_t key) {
    size_t low = 0;
    size_t high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (table->entries[middle].key <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool table_insert(struct table *table, uint64_t key, void *value, struct error *error) {
    if (table->count == table->capacity) {
        size_t capacity = table->capacity ? 2 * table->capacity : 16;
        struct table_entry *entries = reallocarray(table->entries, capacity, sizeof *entries);
        if (!entries)
            return fail_no_memory(error);
        table->entries = entries;
        table->capacity = capacity;
    }
    size_t index = table_after(table, key);
    struct table_entry *entry = &table->entries[index];
    memmove(entry + 1, entry, (table->count++ - index) * sizeof *entry);
    *entry = (struct table_entry){key, value};
    return true;
}

static struct table_entry *floor_entry(const struct table *table, uint64_t key) {
    size_t after = table_after(table, key);
    return after ? &table->entries[after - 1] : NULL;
}

void *table_floor(const struct table *table, uint64_t key) {
    const struct table_entry *entry = floor_entry(table, key);
    return entry ? entry->value : NULL;
}

bool table_add_key(struct table *table, uint64_t key, struct error *error) {
    static char present;
    return table_find(table, key) || table_insert(table, key, &present, error);
}

void *table_find(const struct table *table, uint64_t key) {
    const struct table_entry *entry = floor_entry(table, key);
    return entry && entry->key == key ? entry->value : NULL;
}

void *table_remove(struct table *table, uint64_t key) {
    struct table_entry *entry = floor_entry(table, key);
    if (!entry || entry->key != key)
        return NULL;
    void *value = entry->value;
    table->count--;
    memmove(entry, entry + 1, (size_t)(table->entries + table->count - entry) * sizeof *entry);
    return value;
}

void *table_pop(struct table *table) {
    return table->count ? table->entries[--table->count].value : NULL;
}

void table_free(struct table *table) {
    free(table->entries);
    *table = (struct table){0};
}

void table_free_with_values(struct table *table) {
    for (void *value; (value = table_pop(table));)
        free(value);
    table_free(table);
}
