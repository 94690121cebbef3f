#include "base/arena.h"

#include "base/macros.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 4096 };

struct arena_chunk {
    struct arena_chunk *previous;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

static bool grow(struct arena *arena, size_t bytes) {
    size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
    if (capacity > arena->cap - arena->taken)
        return false;
    struct arena_chunk *chunk = malloc(sizeof *chunk + capacity);
    if (!chunk)
        return false;
    *chunk = (struct arena_chunk){.previous = arena->chunk, .capacity = capacity};
    arena->chunk = chunk;
    arena->taken += capacity;
    return true;
}

void *arena_alloc(struct arena *arena, size_t bytes) {
    if (bytes <= arena->cap)
        bytes = (size_t)round_up((int64_t)bytes, alignof(max_align_t));
    bool fits = arena->chunk && bytes <= arena->chunk->capacity - arena->chunk->used;
    if (!fits && !grow(arena, bytes)) {
        arena->exhausted = true;
        return NULL;
    }
    void *memory = arena->chunk->bytes + arena->chunk->used;
    arena->chunk->used += bytes;
    return memset(memory, 0, bytes);
}

void arena_free(struct arena *arena) {
    while (arena->chunk) {
        struct arena_chunk *previous = arena->chunk->previous;
        free(arena->chunk);
        arena->chunk = previous;
    }
    *arena = (struct arena){.cap = arena->cap};
}
