/* Public structs that start with their size, so that later releases can add fields. */
#pragma once

#include "base/error.h"

/* The size of a struct that ends with `field`: what its first release had. */
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

struct growable {
    const char *name;
    size_t first_size, size; /* in its first release, and in this one */
};

/* An initialiser, and a value. `last_first_field` was the last in the struct's first release. */
#define GROWABLE_OF(type, last_first_field)                                                        \
    {#type, SIZE_THROUGH(type, last_first_field), sizeof(type)}
#define GROWABLE(type, last_first_field) ((struct growable)GROWABLE_OF(type, last_first_field))

/* Fields that the caller is too old for read as zero. Those we are too old for must be zero. */
bool growable_read(struct growable type, const void *theirs, size_t their_size, void *ours,
                   struct error *error);

/* Fills as much as the caller has room for. Both structs start with a size_t size. */
bool growable_write(struct growable type, const void *ours, void *theirs, struct error *error);

bool check_known_flags(uint32_t flags, uint32_t known, struct error *error);
