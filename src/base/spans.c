#include "base/spans.h"

size_t spans_position(const struct spans *spans, uint64_t address)
{
    size_t low = 0, high = spans_count(spans);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (span_end(spans_at(spans, middle)) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *spans_find(const struct spans *spans, uint64_t start, uint64_t size)
{
    size_t index = spans_position(spans, start);
    struct span *span = index < spans_count(spans) ? spans_at(spans, index) : NULL;
    return span && size && (span->start <= start || span->start - start < size) ? span : NULL;
}

struct span spans_gap(const struct spans *spans, struct span range)
{
    uint64_t at = range.start, end = span_end(&range);
    while (at < end) {
        const struct span *next = spans_find(spans, at, end - at);
        if (!next || next->start > at)
            return (struct span){at, (next ? next->start : end) - at};
        at = span_end(next);
    }
    return (struct span){end, 0};
}

bool spans_add(struct spans *spans, struct span *span)
{
    size_t index = spans_position(spans, span->start), count = spans_count(spans);
    if (spans_find(spans, span->start, span->size) || !buffer_extend(&spans->members, sizeof(void *)))
        return false;
    void **members = (void **)spans->members.bytes;
    memmove(members + index + 1, members + index, (count - index) * sizeof *members);
    members[index] = span;
    return true;
}

void spans_remove(struct spans *spans, const struct span *span)
{
    size_t index = spans_position(spans, span->start);
    void **members = (void **)spans->members.bytes;
    spans->members.size -= sizeof *members;
    memmove(members + index, members + index + 1, (spans_count(spans) - index) * sizeof *members);
}
