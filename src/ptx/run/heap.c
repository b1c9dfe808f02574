#include "ptx/run/heap.h"

#include "ptx/run/runner.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { UNIT_BYTES = 16, DEFAULT_HEAP_BYTES = 8 << 20 };

static struct {
    pthread_mutex_t lock;
    u8 *start;
    size_t units;
    size_t *lengths;  /* by unit: the units of the allocation that starts there, or 0 */
    size_t cursor;    /* where the next search starts; never inside an allocation */
    size_t too_large; /* a length that has not fitted since the last free, or 0 */
    size_t allocations, references;
} heap = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void unmap_locked(void)
{
    if (heap.start)
        munmap(heap.start, heap.units * UNIT_BYTES);
    free(heap.lengths);
    heap.start = NULL;
    heap.lengths = NULL;
    heap.units = heap.cursor = heap.too_large = heap.allocations = 0;
}

static void resize_locked(size_t units)
{
    unmap_locked();
    u8 *start =
        mmap(NULL, units * UNIT_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return;
    heap.start = start;
    heap.units = units;
    heap.lengths = calloc(units, sizeof *heap.lengths);
    if (!heap.lengths)
        unmap_locked();
}

static u8 *first_fit_locked(size_t from, size_t length)
{
    for (size_t gap = from, unit = from; unit < heap.units;) {
        if (heap.lengths[unit]) {
            gap = unit += heap.lengths[unit];
        } else if (++unit - gap == length) {
            heap.lengths[gap] = length;
            heap.cursor = unit;
            heap.allocations++;
            return heap.start + gap * UNIT_BYTES;
        }
    }
    return NULL;
}

void heap_allocate(struct block *block, u8 *const *arguments)
{
    size_t limit = ((struct runner *)block)->run->launch->heap_bytes;
    size_t units = (limit ? limit : DEFAULT_HEAP_BYTES) / UNIT_BYTES;
    u64 size = *(u64 *)arguments[1];
    size_t length = size ? (size - 1) / UNIT_BYTES + 1 : 1;
    u8 *memory = NULL;
    pthread_mutex_lock(&heap.lock);
    if (!heap.allocations && heap.units != units)
        resize_locked(units);
    if (!heap.too_large || length < heap.too_large) {
        memory = first_fit_locked(heap.cursor, length);
        memory = memory ? memory : first_fit_locked(0, length);
        heap.too_large = memory ? heap.too_large : length;
    }
    pthread_mutex_unlock(&heap.lock);
    *(u8 **)arguments[0] = memory;
}

void heap_free(struct block *block, u8 *const *arguments)
{
    uintptr_t address = *(u64 *)arguments[0];
    if (!address)
        return;
    pthread_mutex_lock(&heap.lock);
    size_t offset = address - (uintptr_t)heap.start;
    bool valid = offset % UNIT_BYTES == 0 && offset / UNIT_BYTES < heap.units && heap.lengths[offset / UNIT_BYTES];
    if (valid) {
        heap.lengths[offset / UNIT_BYTES] = 0;
        heap.too_large = 0;
        heap.allocations--;
    }
    pthread_mutex_unlock(&heap.lock);
    if (!valid)
        runner_fail((struct runner *)block, CUDA_ERROR_LAUNCH_FAILED,
                    "it freed a pointer that a kernel's malloc did not return, or freed one twice");
}

void heap_retain(void)
{
    pthread_mutex_lock(&heap.lock);
    heap.references++;
    pthread_mutex_unlock(&heap.lock);
}

void heap_release(void)
{
    pthread_mutex_lock(&heap.lock);
    if (--heap.references == 0)
        unmap_locked();
    pthread_mutex_unlock(&heap.lock);
}
