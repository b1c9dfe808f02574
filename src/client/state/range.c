#include "client/state/range.h"

#include "client/state/device.h"
#include "client/state/session.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

struct range_totals range_totals;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct spans ranges;
static int staged_counts[2];

/* Keeps the bounds around staged ranges, which are read without the lock. They never shrink while any range is in them,
 * so a reader that sees only half of a change still covers the older ranges. */
static void count_staged(const struct range *range, int change)
{
    int which = range->kind == RANGE_REGISTERED;
    struct range_bounds *bounds = &range_totals.staged[which];
    staged_counts[which] += change;
    if (!staged_counts[which]) {
        bounds->size = 0;
    } else if (change > 0) {
        uint64_t start = bounds->size ? MIN(bounds->start, range->span.start) : range->span.start;
        uint64_t end = MAX(bounds->size ? bounds->start + bounds->size : 0, span_end(&range->span) + 1);
        bounds->size = end - start;
        bounds->start = start;
    }
}

static bool is_sought(const struct range *range)
{
    return range_is_host(range) && !range->certain;
}

static void count(const struct range *range, int change)
{
    if (is_sought(range))
        count_staged(range, change);
    range_totals.wanted += range->state == RANGE_WANTED ? change : 0;
    range_totals.mirrored += range->state == RANGE_MIRRORED ? change : 0;
    range_totals.shared += range->state == RANGE_SHARED ? change : 0;
    range_totals.shared_and_certain += range->state == RANGE_SHARED && range->certain ? change : 0;
    range_totals.certain += range->certain ? change : 0;
}

static void remove_locked(struct range *range)
{
    count(range, -1);
    spans_remove(&ranges, &range->span);
    free(range);
}

bool range_add(const struct range *range)
{
    struct range *copy = malloc(sizeof *copy), *old;
    if (!copy)
        return false;
    *copy = *range;
    pthread_mutex_lock(&lock);
    while ((old = spans_find(&ranges, range->span.start, range->span.size)) && old->state == RANGE_DEVICE_ONLY &&
           !range_is_host(range))
        remove_locked(old);
    bool added = spans_add(&ranges, &copy->span);
    if (added)
        count(copy, 1);
    else
        free(copy);
    pthread_mutex_unlock(&lock);
    return added;
}

bool range_find(uint64_t address, size_t size, struct range *out)
{
    pthread_mutex_lock(&lock);
    const struct range *range = spans_find(&ranges, address, size);
    if (range)
        *out = *range;
    pthread_mutex_unlock(&lock);
    return range != NULL;
}

bool range_take(uint64_t address, unsigned kinds, struct range *out)
{
    pthread_mutex_lock(&lock);
    struct range *range = spans_find(&ranges, address, 1);
    bool taken = range && range->span.start == address && kinds >> range->kind & 1;
    if (taken) {
        *out = *range;
        remove_locked(range);
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

bool range_search(bool (*matches)(const struct range *range, const void *argument), const void *argument,
                  uint64_t below, struct range *out)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = spans_position(&ranges, below); i-- > 0 && !found;)
        if ((found = matches(spans_at(&ranges, i), argument)))
            *out = *(struct range *)spans_at(&ranges, i);
    pthread_mutex_unlock(&lock);
    return found;
}

void range_update(struct span span, void (*change)(struct range *range))
{
    pthread_mutex_lock(&lock);
    struct range *range;
    for (uint64_t at = span.start, end = span_end(&span); at < end && (range = spans_find(&ranges, at, end - at));
         at = span_end(&range->span)) {
        struct range before = *range;
        change(range);
        count(range, 1);
        count(&before, -1);
    }
    pthread_mutex_unlock(&lock);
}

bool range_is_in_arena(uint64_t address)
{
    const struct remote *owner = session_owner(address);
    return owner && owner->arena && address - owner->arena_span.start < owner->arena_span.size;
}

uint64_t range_hide(uint64_t address)
{
    return range_is_in_arena(address) ? session_owner(address)->arena_span.start : address;
}

enum range_fit range_fit(struct span span, struct range *range)
{
    if (!range_find(span.start, 1, range))
        return range_is_in_arena(span.start) ? FIT_OVERRUN : FIT_UNKNOWN;
    struct range last = *range;
    while (!last.closed && span.size > span_end(&last.span) - span.start)
        if (last.kind != RANGE_MAPPED || !range_find(span_end(&last.span), 1, &last) || last.kind != RANGE_MAPPED)
            return range->kind == RANGE_MAPPED ? FIT_UNKNOWN : FIT_OVERRUN;
    return last.closed ? FIT_UNKNOWN : FIT_INSIDE;
}

struct remote *range_owner(uint64_t address)
{
    struct remote *owner = session_owner(address);
    struct range range;
    return owner || !range_find(address, 1, &range) || range_is_host(&range) ? owner : device_remote(range.device);
}
