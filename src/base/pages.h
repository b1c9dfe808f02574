/* This process's own pages. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* Whether the range is mapped with the access that pinning needs. It faults the pages in, as pinning would. Before
 * Linux 5.14 it can only check that they are mapped. */
static inline bool pages_can_be_pinned(uint64_t address, size_t size, bool read_only)
{
    size_t lead = address % 4096;
    int advice = read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;
    if (madvise(NULL, 0, advice) < 0)
        return msync((void *)(address - lead), size + lead, MS_ASYNC) == 0;
    return madvise((void *)(address - lead), size + lead, advice) == 0;
}
