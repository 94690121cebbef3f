/* Tunings that have been measured, in a JSON file. A missing or damaged one is an empty one. */
#pragma once

#include "client/bskctl/tune/choices.h"

#include <limits.h>

struct cache {
    char path[PATH_MAX];
};

/* `path` may be NULL, for the user's own cache. Warns if the file is damaged. */
bool cache_locate(const char *path, struct cache *cache, struct error *error);

/* Sets the choice of each class, if the cache has a candidate or "" for every one. */
bool cache_recall(const struct cache *cache, const char *key, struct choices *choices);
bool cache_keep(const struct cache *cache, const char *key, const struct choices *choices,
                struct error *error);
