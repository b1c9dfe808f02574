/* malloc and free in kernels. A heap is a mapping of its own, made at the first malloc. Its bookkeeping lies below all
 * allocations, so a kernel that overruns one cannot corrupt the allocator. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct block;

/* All zeros is a heap of the default size, 8 MiB. */
struct heap {
    pthread_mutex_t lock;
    void *owner;
    size_t limit, units, mapped_bytes;
    size_t *lengths; /* the mapping begins here. By unit: the units of the allocation that starts there, or 0 */
    uint8_t *start;
    /* With the mapping's bytes, this is all that malloc and free change. */
    struct heap_search {
        size_t cursor;    /* where the next search starts; never inside an allocation */
        size_t too_large; /* a length that has not fitted since the last free, or 0 */
        size_t allocations;
    } search;
};

void heap_allocate(struct block *block, uint8_t *const *arguments);
void heap_free(struct block *block, uint8_t *const *arguments);

/* Fails once the heap is mapped. */
bool heap_set_limit(struct heap *heap, size_t limit);

/* Frees all, and restores the default size. No kernel may be using it. */
void heap_reset(struct heap *heap);

/* Heaps are mapped at `address` from now on, or at a free one above it. `tell` is called after each is mapped, by a
 * kernel's thread, and before it is unmapped. */
void heap_watch(uint64_t address, void (*tell)(struct heap *heap, bool is_mapped));
