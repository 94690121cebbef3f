/*
 * A checksum of device memory: the sum of a hash of each 64-bit word, so that the words may be
 * taken in any order. A secret key hides the hash from a client that can write to the memory.
 */
#pragma once

#include "base/macros.h"

#include <string.h>

/* The checksum covers whole units. */
enum { CHECKSUM_UNIT = 16 };

/* The mixing steps and their constants are SplitMix64's. */
HOST_DEVICE uint64_t checksum_term(uint64_t word, uint64_t index, uint64_t key) {
    uint64_t bits = word ^ (key | 1) * (2 * index + 1);
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

/* Zeros fill up the last word. */
static inline uint64_t checksum_on_host(const char *data, uint64_t bytes, uint64_t key) {
    uint64_t sum = 0;
    uint64_t word;
    uint64_t whole = bytes / sizeof word;
    for (uint64_t i = 0; i < whole; i++) {
        memcpy(&word, data + i * sizeof word, sizeof word);
        sum += checksum_term(word, i, key);
    }
    if (bytes % sizeof word == 0)
        return sum;
    word = 0;
    memcpy(&word, data + whole * sizeof word, bytes % sizeof word);
    return sum + checksum_term(word, whole, key);
}
