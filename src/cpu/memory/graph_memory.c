#include "cpu/memory/graph_memory.h"

#include "cpu/core/device.h"
#include "cpu/core/pool.h"
#include "cpu/stream/stream.h"

#include <sys/mman.h>

/* The work of an allocation node owns the memory. While the memory is allocated the work holds a reference to itself,
 * so that the memory outlives the graph until the program frees it. */
struct allocation {
    struct work work;
    struct region *region;
    bool allocated;
    bool reserved; /* it has been used since the last trim, so it counts against the device's memory */
    struct task *last_use;
    CUmemAccessDesc access;
    LIST_ENTRY(allocation) in_list;
};

struct free_work {
    struct work work;
    struct allocation *allocation;
};

static LIST_HEAD(, allocation) allocations;
static uint64_t counters[CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH + 1];

/* Adds to a counter and updates its high-water mark, which is the next value of CUgraphMem_attribute. */
static void count_up(CUgraphMem_attribute counter, size_t bytes)
{
    counters[counter] += bytes;
    if (counters[counter] > counters[counter + 1])
        counters[counter + 1] = counters[counter];
}

static void unreserve(struct allocation *allocation)
{
    if (!allocation->reserved)
        return;
    const struct region *region = allocation->region;
    madvise(pointer_of(region->base), region->mapped_bytes, MADV_DONTNEED);
    budget_return(region->mapped_bytes);
    counters[CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] -= region->mapped_bytes;
    allocation->reserved = false;
}

static void trim(void)
{
    for (struct allocation *next = LIST_FIRST(&allocations); next; next = LIST_NEXT(next, in_list))
        if (!next->allocated && task_done(next->last_use))
            unreserve(next);
}

static void fini_allocation(struct work *work)
{
    struct allocation *allocation = (struct allocation *)work;
    unreserve(allocation);
    region_destroy(allocation->region);
    task_release(allocation->last_use);
    LIST_REMOVE(allocation, in_list);
}

CUresult graph_alloc_work_create(CUDA_MEM_ALLOC_NODE_PARAMS_v2 *params, struct work **work)
{
    static const struct work_class class = {.fini = fini_allocation};
    TRY(pool_check_properties(&params->poolProps));
    REQUIRE(params->bytesize && params->accessDescCount <= 1 && (params->accessDescs || !params->accessDescCount));
    if (params->accessDescCount)
        TRY(device_check_location(&params->accessDescs->location));
    struct region *region;
    TRY(region_allocate(NULL, REGION_GRAPH, params->bytesize, &region));
    struct allocation *allocation = work_create(sizeof *allocation, &class, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    if (!allocation) {
        region_destroy(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->owner = allocation;
    allocation->region = region;
    LIST_INSERT_HEAD(&allocations, allocation, in_list);
    params->dptr = region->base;
    allocation->work.params.alloc = *params;
    allocation->work.params.alloc.accessDescs = params->accessDescCount ? &allocation->access : NULL;
    if (params->accessDescCount)
        allocation->access = *params->accessDescs;
    *work = &allocation->work;
    return CUDA_SUCCESS;
}

static void fini_free(struct work *work)
{
    work_release(&((struct free_work *)work)->allocation->work);
}

CUresult graph_free_work_create(CUdeviceptr address, struct work **work)
{
    static const struct work_class class = {.fini = fini_free};
    const struct region *region = region_find(address);
    REQUIRE(region && region->kind == REGION_GRAPH && region->base == address);
    struct free_work *release = work_create(sizeof *release, &class, CU_GRAPH_NODE_TYPE_MEM_FREE);
    if (!release)
        return CUDA_ERROR_OUT_OF_MEMORY;
    release->allocation = region->owner;
    work_retain(&release->allocation->work);
    release->work.params.free.dptr = address;
    *work = &release->work;
    return CUDA_SUCCESS;
}

CUresult graph_memory_capture_alloc(CUstream stream, size_t size, CUdeviceptr *address)
{
    CUDA_MEM_ALLOC_NODE_PARAMS_v2 params = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}},
                                            .bytesize = size};
    struct work *work;
    TRY(graph_alloc_work_create(&params, &work));
    TRY(stream_submit(stream, work));
    *address = params.dptr;
    return CUDA_SUCCESS;
}

bool graph_memory_is_allocated(const struct work *work)
{
    return ((const struct allocation *)work)->allocated;
}

CUresult graph_memory_reserve(struct work *work)
{
    struct allocation *allocation = (struct allocation *)work;
    size_t bytes = allocation->region->mapped_bytes;
    if (!allocation->reserved) {
        if (budget_take(bytes) != CUDA_SUCCESS) {
            trim();
            TRY(budget_take(bytes));
        }
        count_up(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, bytes);
        allocation->reserved = true;
    }
    return CUDA_SUCCESS;
}

static CUresult allocate(struct allocation *allocation)
{
    TRY(graph_memory_reserve(&allocation->work));
    if (!allocation->allocated) {
        count_up(CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, allocation->region->mapped_bytes);
        allocation->allocated = true;
        work_retain(&allocation->work);
    }
    return CUDA_SUCCESS;
}

CUresult graph_memory_free(struct region *region, struct task *last_use)
{
    struct allocation *allocation = region->owner;
    REQUIRE(allocation->allocated);
    struct task *keep_alive = task_submit(NULL, &allocation->work, &last_use, 1);
    if (!keep_alive)
        return CUDA_ERROR_OUT_OF_MEMORY;
    task_release(keep_alive);
    task_assign(&allocation->last_use, last_use);
    counters[CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT] -= region->mapped_bytes;
    allocation->allocated = false;
    work_release(&allocation->work);
    return CUDA_SUCCESS;
}

CUresult graph_memory_launch(struct work *work, struct task *task)
{
    if (work->params.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return allocate((struct allocation *)work);
    return graph_memory_free(((struct free_work *)work)->allocation->region, task);
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    trim();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(value && attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    *(uint64_t *)value = counters[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    REQUIRE(value && *(uint64_t *)value == 0);
    counters[attribute] = counters[attribute - 1];
    return CUDA_SUCCESS;
}
