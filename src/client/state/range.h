/* The table of the memory that CUDA knows, by address. Lookups return copies, because another thread may free. */
#pragma once

#include "client/state/session.h"

enum range_kind {
    RANGE_PLAIN,   /* from cuMemAlloc */
    RANGE_FOREIGN, /* a module's variable, or another process's memory */
    RANGE_POOLED,
    RANGE_MAPPED, /* a copy may run on into the next mapping */
    RANGE_MANAGED,
    RANGE_PINNED,
    RANGE_REGISTERED,
};

enum range_state {
    RANGE_DEVICE_ONLY,
    RANGE_STAGED, /* host memory whose bytes only copies move */
    RANGE_WANTED, /* its address is on its way to the device, so it must be mirrored before more work is sent */
    RANGE_MIRRORED,
    RANGE_SHARED,   /* the same pages at both ends, over shared memory */
    RANGE_DETACHED, /* NCCL's buffers, whose bytes only the worker has; see memory/coherence.h */
};

struct range {
    struct span span;
    enum range_kind kind;
    enum range_state state;
    CUcontext context;   /* that it ends with, if any */
    const void *image;   /* the module or library that it ends with, if any */
    struct chunk *chunk; /* if it lies in an arena; see heap/heap.h. The next four are mainly for such ranges. */
    CUmemoryPool pool;
    uint64_t buffer_id;
    unsigned opened;                    /* how often its IPC handle has been opened, and not closed */
    bool sync_memops;                   /* the pointer attribute */
    struct host_allocation *allocation; /* behind a mapping of the host's memory; see host/mapping.h */
    CUmemAccess_flags cpu_access;       /* that the program has set for such a mapping */
    struct host_block *block;           /* if it is pinned memory of `pool`; see host/pool.h */
    bool is_in_file;                    /* either of those, where other processes may have the same pages */
    CUdevice device;
    unsigned flags;
    unsigned layout; /* of pinned memory; see memory/pinned_zone.h */
    bool closed;     /* mapped, but not yet open to the device */
    bool unshare;    /* it is RANGE_WANTED, but its pages are still shared with the worker until it is mirrored */
    bool copied;     /* has been an end of a copy */
    bool certain;    /* the device is known to use it, so the pointer scan need not look for it */
};

/* Totals over the table, which the hot paths read without a lock. */
struct range_totals {
    struct range_bounds {
        _Atomic uint64_t start, size;
    } staged[2]; /* around what is pinned, and what is registered */
    atomic_int wanted, mirrored, shared, certain;
    atomic_int shared_and_certain;
};

extern struct range_totals range_totals;

static inline bool range_is_host(const struct range *range)
{
    return range->kind >= RANGE_PINNED;
}

/* Removes any device ranges that it overlaps, which must be stale. Fails if it overlaps host memory, or for lack of
 * memory. */
bool range_add(const struct range *range);

/* The lowest range that overlaps. */
bool range_find(uint64_t address, size_t size, struct range *out);

/* Removes the range that starts at `address` if its kind is in the set `kinds`. */
bool range_take(uint64_t address, unsigned kinds, struct range *out);

/* Finds the highest range that `matches` and lies below an address. */
bool range_search(bool (*matches)(const struct range *range, const void *argument), const void *argument,
                  uint64_t below, struct range *out);

/* Changes, but does not move, each range that overlaps. */
void range_update(struct span span, void (*change)(struct range *range));

bool range_is_in_arena(uint64_t address);

/* An address of an arena as one that nothing is mapped at, and any other as it is. This is for a call that the driver
 * must refuse, although the address lies in a chunk that the driver knows. */
uint64_t range_hide(uint64_t address);

/* FIT_OVERRUN is also for a span that starts in an arena, but in no range. */
enum range_fit { FIT_UNKNOWN, FIT_INSIDE, FIT_OVERRUN };

/* Where a span lies. `range` receives the range that it starts in. */
enum range_fit range_fit(struct span span, struct range *range);

/* The worker whose device memory is at the address, or null. */
struct remote *range_owner(uint64_t address);
