#include "ptx/run/heap.h"

#include "base/buffer.h"
#include "base/mapping_hint.h"
#include "ptx/run/runner.h"

#include <sys/mman.h>

/* The gap lies between the bookkeeping and the first allocation. */
enum { UNIT_BYTES = 16, DEFAULT_HEAP_BYTES = 8 << 20, GAP_BYTES = 64 << 10 };

static _Atomic uint64_t lowest_address;
static void (*_Atomic watcher)(struct heap *heap, bool is_mapped);

void heap_watch(uint64_t address, void (*tell)(struct heap *heap, bool is_mapped))
{
    lowest_address = address;
    watcher = tell;
}

static void map_locked(struct heap *heap)
{
    size_t units = (heap->limit ? heap->limit : DEFAULT_HEAP_BYTES) / UNIT_BYTES,
           below = round_up(units * sizeof *heap->lengths, GAP_BYTES) + GAP_BYTES, size = below + units * UNIT_BYTES;
    struct mapping_hint hint = {.address = lowest_address}, *outer = mapping_hint;
    mapping_hint = &hint;
    u8 *mapped = mapping_hint_map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
    mapping_hint = outer;
    if (mapped == MAP_FAILED)
        return;
    heap->mapped_bytes = size;
    heap->lengths = (size_t *)mapped;
    heap->start = mapped + below;
    heap->units = units;
    if (watcher)
        watcher(heap, true);
}

static u8 *first_fit_locked(struct heap *heap, size_t from, size_t length)
{
    for (size_t gap = from, unit = from; unit < heap->units;) {
        if (heap->lengths[unit]) {
            gap = unit += heap->lengths[unit];
        } else if (++unit - gap == length) {
            heap->lengths[gap] = length;
            heap->search.cursor = unit;
            heap->search.allocations++;
            return heap->start + gap * UNIT_BYTES;
        }
    }
    return NULL;
}

void heap_allocate(struct block *block, u8 *const *arguments)
{
    struct heap *heap = ((struct runner *)block)->run->launch->heap;
    struct heap_search *search = &heap->search;
    u64 size = *(u64 *)arguments[1];
    size_t length = size ? (size - 1) / UNIT_BYTES + 1 : 1;
    u8 *memory = NULL;
    pthread_mutex_lock(&heap->lock);
    if (!heap->start)
        map_locked(heap);
    if (heap->start && (!search->too_large || length < search->too_large)) {
        memory = first_fit_locked(heap, search->cursor, length);
        memory = memory ? memory : first_fit_locked(heap, 0, length);
        search->too_large = memory ? search->too_large : length;
    }
    pthread_mutex_unlock(&heap->lock);
    *(u8 **)arguments[0] = memory;
}

/* A heap that has become empty gives the addresses that a new one would. */
void heap_free(struct block *block, u8 *const *arguments)
{
    struct heap *heap = ((struct runner *)block)->run->launch->heap;
    uintptr_t address = *(u64 *)arguments[0];
    if (!address)
        return;
    pthread_mutex_lock(&heap->lock);
    size_t offset = address - (uintptr_t)heap->start;
    bool valid = offset % UNIT_BYTES == 0 && offset / UNIT_BYTES < heap->units && heap->lengths[offset / UNIT_BYTES];
    if (valid) {
        heap->lengths[offset / UNIT_BYTES] = 0;
        heap->search.too_large = 0;
        if (--heap->search.allocations == 0)
            heap->search.cursor = 0;
    }
    pthread_mutex_unlock(&heap->lock);
    if (!valid)
        runner_fail((struct runner *)block, CUDA_ERROR_LAUNCH_FAILED,
                    "it freed a pointer that a kernel's malloc did not return, or freed one twice");
}

bool heap_set_limit(struct heap *heap, size_t limit)
{
    pthread_mutex_lock(&heap->lock);
    bool is_open = !heap->start;
    if (is_open)
        heap->limit = limit;
    pthread_mutex_unlock(&heap->lock);
    return is_open;
}

void heap_reset(struct heap *heap)
{
    if (heap->start && watcher)
        watcher(heap, false);
    if (heap->start)
        munmap(heap->lengths, heap->mapped_bytes);
    *heap = (struct heap){.owner = heap->owner};
}
