#include "base/map.h"

#include <stdlib.h>
#include <string.h>

static size_t home(const struct map *map, uint64_t key)
{
    return hash_mix(0, key) & (map->capacity - 1);
}

static struct map_slot *probe(const struct map *map, uint64_t key)
{
    size_t at = home(map, key);
    while (map->slots[at].key && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

uint64_t map_get(const struct map *map, uint64_t key)
{
    return map->count ? probe(map, key)->value : 0;
}

static bool grow(struct map *map)
{
    struct map larger = {.capacity = map->capacity ? 2 * map->capacity : 16, .count = map->count};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *probe(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return true;
}

bool map_put(struct map *map, uint64_t key, uint64_t value)
{
    if (2 * map->count >= map->capacity && !grow(map))
        return false;
    struct map_slot *slot = probe(map, key);
    map->count += !slot->key;
    *slot = (struct map_slot){key, value};
    return true;
}

void map_remove(struct map *map, uint64_t key)
{
    if (!map_get(map, key))
        return;
    size_t mask = map->capacity - 1, hole = probe(map, key) - map->slots;
    /* A search stops at the first empty slot, so later keys of the cluster move up into the hole, unless that would put
     * one before the slot that it hashes to. */
    for (size_t at = (hole + 1) & mask; map->slots[at].key; at = (at + 1) & mask) {
        if (((at - home(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole] = (struct map_slot){0};
    map->count--;
}

void map_fini(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    const uint8_t *at = bytes;
    uint64_t word;
    for (; size >= sizeof word; at += sizeof word, size -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = hash_mix(hash, word);
    }
    for (word = size; size; size--)
        word = word << 8 | at[size - 1];
    return hash_mix(hash, word) | 1;
}
