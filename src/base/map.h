/* A hash map from nonzero 64-bit keys to nonzero 64-bit values. It has no lock: callers that share one must hold their
 * own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map {
    struct map_slot {
        uint64_t key, value;
    } * slots;
    size_t capacity, count;
};

/* Returns 0 for a key that is absent. */
uint64_t map_get(const struct map *map, uint64_t key);
bool map_put(struct map *map, uint64_t key, uint64_t value);
void map_remove(struct map *map, uint64_t key);
void map_fini(struct map *map);

static inline uint64_t hash_mix(uint64_t hash, uint64_t value)
{
    __uint128_t product = (__uint128_t)(hash ^ value ^ 0x2545f4914f6cdd1dULL) * 0x9e3779b97f4a7c15ULL;
    return (uint64_t)product ^ (uint64_t)(product >> 64) ^ (hash << 23 | hash >> 41);
}

/* The result is never 0, so it can be a key of a map. */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
