/* What the CPU device offers a worker beyond CUDA's functions. */
#include "base/mapping_hint.h"
#include "cpu/module/function.h"
#include "ptx/run/heap.h"
#include "ptx/run/thread_pool.h"

void yonder_pause_kernels(bool pause);
void yonder_hint_mapping(struct mapping_hint *hint);
bool yonder_kernel_polls(CUfunction function);
void yonder_watch_heaps(uint64_t address, void (*tell)(struct heap_report report));

/* On a GPU the worker stops a client's kernels by running one of its own in another context. Here contexts run at the
 * same time, so the worker calls this instead. */
void yonder_pause_kernels(bool pause)
{
    if (pause)
        thread_pool_pause();
    else
        thread_pool_resume();
}

void yonder_hint_mapping(struct mapping_hint *hint)
{
    mapping_hint = hint;
}

/* The function must have been loaded. */
bool yonder_kernel_polls(CUfunction function)
{
    return ptx_kernel_polls(function->kernel);
}

static void (*_Atomic heap_watcher)(struct heap_report report);

static void tell_of_heap(struct heap *heap, bool is_mapped)
{
    heap_watcher((struct heap_report){is_mapped ? heap->owner : NULL, address_of(heap->lengths), heap->mapped_bytes,
                                      address_of(&heap->search), sizeof heap->search});
}

void yonder_watch_heaps(uint64_t address, void (*tell)(struct heap_report report))
{
    heap_watcher = tell;
    heap_watch(address, tell_of_heap);
}
