#include "ptx/run/collective.h"

static void shuffle(struct thread *threads, u32 group, enum wait kind)
{
    for_each_lane (lane, group) {
        struct thread *t = &threads[lane];
        s32 distance = t->first & 31;
        s32 segment = t->second >> 8 & 31;
        s32 lowest = lane & segment;
        s32 bound = lowest | (t->second & 31 & ~segment);
        s32 source = lowest | (distance & ~segment);
        if (kind == WAIT_SHUFFLE_UP)
            source = (s32)lane - distance;
        else if (kind == WAIT_SHUFFLE_DOWN)
            source = (s32)lane + distance;
        else if (kind == WAIT_SHUFFLE_BUTTERFLY)
            source = (s32)lane ^ distance;
        t->flag = kind == WAIT_SHUFFLE_UP ? source >= bound : source <= bound;
        if (!t->flag)
            source = lane;
        /* PTX does not define what is read from a lane that takes no part. Zero gives the expected result in code that
         * sums over part of a warp. */
        t->result = group >> source & 1 ? threads[source].value : 0;
    }
}

static u32 lanes_with(const struct thread *threads, u32 group, u64 value)
{
    u32 lanes = 0;
    for_each_lane (lane, group)
        lanes |= (u32)(threads[lane].value == value) << lane;
    return lanes;
}

static s64 combine(enum wait kind, s64 a, s64 b)
{
    switch (kind) {
    case WAIT_REDUCE_ADD:
        return a + b;
    case WAIT_REDUCE_MIN:
        return a < b ? a : b;
    case WAIT_REDUCE_MAX:
        return a > b ? a : b;
    case WAIT_REDUCE_AND:
        return a & b;
    case WAIT_REDUCE_OR:
        return a | b;
    default:
        return a ^ b;
    }
}

static void give_all(struct thread *threads, u32 group, u32 result)
{
    for_each_lane (lane, group) {
        threads[lane].result = result;
        threads[lane].first = group;
    }
}

void collective_complete(struct thread *threads, u32 group)
{
    const struct thread *leader = &threads[__builtin_ctz(group)];
    enum wait kind = leader->wait;
    if (kind >= WAIT_SHUFFLE_UP && kind <= WAIT_SHUFFLE_INDEX) {
        shuffle(threads, group, kind);
    } else if (kind == WAIT_BALLOT) {
        give_all(threads, group, group & ~lanes_with(threads, group, 0));
    } else if (kind == WAIT_MATCH_ALL) {
        give_all(threads, group, lanes_with(threads, group, leader->value) == group ? group : 0);
    } else if (kind == WAIT_MATCH_ANY) {
        for (u32 same; group; group &= ~same) {
            same = lanes_with(threads, group, threads[__builtin_ctz(group)].value);
            give_all(threads, same, same);
        }
    } else if (kind != WAIT_WARP) {
        s64 total = (s64)leader->value;
        for_each_lane (lane, group & (group - 1))
            total = combine(kind, total, (s64)threads[lane].value);
        give_all(threads, group, total);
    }
}
