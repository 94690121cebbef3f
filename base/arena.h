/* Many small allocations that are freed together, up to a cap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct arena {
    size_t cap;     /* the most bytes it will take from malloc(); set this and zero the rest */
    size_t taken;   /* bytes so far */
    bool exhausted; /* an allocation has failed */
    struct arena_chunk *chunk;
};

/* Zeroed memory, aligned for any type; or NULL. */
void *arena_alloc(struct arena *arena, size_t bytes);

/* Leaves the arena empty and usable. */
void arena_free(struct arena *arena);
