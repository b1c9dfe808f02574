/* A growing array of bytes. Running out of memory sets one sticky flag, so that writers check once, at the end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct buffer {
    uint8_t *bytes;
    size_t size, capacity;
    bool failed;
};

bool buffer_grow(struct buffer *buffer, size_t more);

/* Empties the buffer, and gives its memory back if it has more than `keep` bytes. */
void buffer_reset(struct buffer *buffer, size_t keep);

/* Adds `size` bytes at the end and returns them for the caller to fill. Returns null if memory is short. */
static inline void *buffer_extend(struct buffer *buffer, size_t size)
{
    if ((size > buffer->capacity - buffer->size || !buffer->bytes) && !buffer_grow(buffer, size))
        return NULL;
    buffer->size += size;
    return buffer->bytes + buffer->size - size;
}

static inline void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    void *slot = buffer_extend(buffer, size);
    if (slot && size)
        memcpy(slot, bytes, size);
}

/* `unit` is a power of two. */
static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) & ~(unit - 1);
}

static inline size_t round_down(size_t size, size_t unit)
{
    return size & ~(unit - 1);
}

/* Pads with zeros until the size is a multiple of `unit`. */
static inline void buffer_align(struct buffer *buffer, size_t unit)
{
    size_t gap = round_up(buffer->size, unit) - buffer->size;
    void *slot = gap ? buffer_extend(buffer, gap) : NULL;
    if (slot)
        memset(slot, 0, gap);
}
