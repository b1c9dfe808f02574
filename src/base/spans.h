/* A sorted set of address ranges that do not overlap. Members embed a span as their first field. It has no lock:
 * callers that share one must hold their own. */
#pragma once

#include "base/buffer.h"

struct span {
    uint64_t start, size;
};

struct spans {
    struct buffer members;
};

static inline uint64_t span_end(const struct span *span)
{
    return span->start + span->size;
}

static inline bool span_overlaps(struct span one, struct span other)
{
    return one.start < span_end(&other) && other.start < span_end(&one);
}

/* It holds for any `part`, even one whose end would wrap around. */
static inline bool span_is_within(struct span part, struct span whole)
{
    return part.size <= whole.size && part.start - whole.start <= whole.size - part.size;
}

static inline size_t spans_count(const struct spans *spans)
{
    return spans->members.size / sizeof(void *);
}

static inline void *spans_at(const struct spans *spans, size_t index)
{
    return ((void **)spans->members.bytes)[index];
}

/* The index of the first member that ends after `address`. */
size_t spans_position(const struct spans *spans, uint64_t address);

/* The lowest member that overlaps the range, or null. */
void *spans_find(const struct spans *spans, uint64_t start, uint64_t size);

/* The lowest part of `range` that no member covers. Its size is 0 if there is none. */
struct span spans_gap(const struct spans *spans, struct span range);

/* Fails if the span overlaps a member, or for lack of memory. */
bool spans_add(struct spans *spans, struct span *span);
void spans_remove(struct spans *spans, const struct span *span);
