#pragma once

#include <stddef.h>
#include <stdint.h>

/* FNV-1a, in 64 bits. */
static inline uint64_t hash_of(const void *bytes, size_t count) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
    return hash;
}
