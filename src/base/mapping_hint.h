/* Lets a worker choose the addresses that its driver gives to variables and allocations, so that the worker that
 * takes over a moved process can ask for the same. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

/* A call's mappings lie one after another from `address` on. If that is taken, the first goes to a free address above
 * it, which replaces it. `size` grows to the end of the last. */
struct mapping_hint {
    uint64_t address, size;
};

/* In the CPU device, the hint for this thread's mappings, or null. */
extern _Thread_local struct mapping_hint *mapping_hint;

/* An anonymous mapping, made with `map`, at a multiple of `unit` above the hint, which may be null. */
void *mapping_hint_follow(struct mapping_hint *hint, size_t unit, __typeof__(mmap) *map, size_t size, int protection,
                          int flags);

/* The same in pages, for this thread's hint. */
void *mapping_hint_map(size_t size, int protection, int flags);

/* What the CPU device tells a worker of a heap for kernels' malloc. Its allocator's state is in these two ranges. */
struct heap_report {
    void *context; /* null if the heap ends */
    uint64_t start, size, heads_start, heads_size;
};
