/* What the generated exports need, and the calls that find entry points and name errors. */
#pragma once

#include "client/state/stats.h"

#define ENTRY_EXPORT __attribute__((visibility("default")))

struct entry_procedure {
    const char *name; /* without a suffix */
    int version;
    bool per_thread;
    void *address;
};

/* Sorted by name, legacy before per-thread, and then from the newest. */
extern const struct entry_procedure entry_procedures[];
extern const size_t entry_procedure_count;

static inline CUresult entry_leave(const char *name, CUresult result)
{
    if (stats_observing)
        stats_call(name, result);
    return result;
}

/* Names the function on standard error the first time. */
CUresult entry_refuse(atomic_flag *said, const char *name, const char *reason);
