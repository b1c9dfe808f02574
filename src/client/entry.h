/* What the generated exports need, and the calls that find entry points and name errors. */
#pragma once

#include "client/logs.h"
#include "client/profile/calls.h"
#include "client/state/stats.h"

#define ENTRY_EXPORT __attribute__((visibility("default")))

struct entry_procedure {
    const char *name; /* without a suffix */
    int version;
    bool per_thread;
    bool emulated; /* it works even if the server's driver is older than `version` */
    void *address;
};

/* Sorted by name, legacy before per-thread, and then from the newest. */
extern const struct entry_procedure entry_procedures[];
extern const size_t entry_procedure_count;

static inline CUresult entry_leave(const char *name, CUresult result)
{
    if (stats_observing)
        stats_call(name, result);
    if (atomic_load_explicit(&logs_pending, memory_order_relaxed))
        logs_deliver();
    return result;
}

/* Names the function on standard error the first time. */
CUresult entry_refuse(atomic_flag *said, const char *name, const char *reason);
