// Device memory whose addresses the client picks: reuse, the wait inside a free, pools' figures and stray accesses.
#include "case.h"

#include <algorithm>
#include <random>

constexpr size_t MIB = 1 << 20;

static size_t available()
{
    size_t free, total;
    OK(cudaMemGetInfo(&free, &total));
    return free;
}

// A program's first frees really wait, and the first chunks come without a reserve.
static void warm_up(cudaStream_t s)
{
    for (int i = 0; i < 12; i++) {
        int *p;
        OK(cudaMalloc(&p, i < 4 ? 3 * MIB : 4));
        store_after<<<1, 1, 0, s>>>(p, 1, 0);
        move<<<1, 1, 0, s>>>(p, p);
        OK(cudaFree(p));
    }
    OK(cudaDeviceSynchronize());
}

// Frees something else while a slow kernel stores `value`.
static void store_and_free(int *target, int value, cudaStream_t s, size_t size = 4, cudaEvent_t after = nullptr)
{
    void *other;
    OK(cudaMalloc(&other, size));
    store_after<<<1, 1, 0, s>>>(target, value, 30);
    if (after)
        OK(cudaEventRecord(after, s));
    OK(cudaFree(other));
}

CASE_THAT(ALONE, all_that_follows_a_free_finds_earlier_work_done)
{
    cudaStream_t s = new_stream(), other = new_stream();
    cudaEvent_t start = new_event(), end = new_event();
    int *d = on_device<int>(2), *staged = pinned<int>(1);
    float ms;
    warm_up(s);
    for (size_t size : {size_t(4), 3 * MIB}) {
        store_and_free(d, 1, s, size);
        move<<<1, 1, 0, other>>>(d + 1, d);
        OK(cudaStreamSynchronize(other));
        EQUAL(fetch(d + 1), 1);
        store_and_free(d, 2, s, size);
        EQUAL(fetch(d), 2);
        store_and_free(d, 3, s, size);
        OK(cudaStreamQuery(s));
        store_and_free(d, 4, s, size, end);
        OK(cudaEventQuery(end));
        OK(cudaEventRecord(start, s));
        store_and_free(d, 5, s, size, end);
        OK(cudaEventElapsedTime(&ms, start, end));
        store_and_free(d, 6, s, size);
        std::thread([&] { EQUAL(fetch(d), 6); }).join();
        void *scratch = on_device<char>(size);
        store_after<<<1, 1, 0, s>>>(d, 7 + size, 30);
        OK(cudaMemcpyAsync(staged, d, 4, cudaMemcpyDeviceToHost, s));
        OK(cudaFree(scratch));
        EQUAL(*staged, 7 + size);
    }
    int *seen = managed<int>(1);
    store_and_free(seen, 8, s);
    EQUAL(*seen, 8);
}

__global__ void await_flag(volatile int *flag)
{
    while (!*flag) {
    }
}

CASE_THAT(ALONE, a_free_does_not_wait_for_later_work)
{
    cudaStream_t s = new_stream(), other = new_stream();
    int *d = on_device<int>(2);
    cudaFuncAttributes unused;
    OK(cudaFuncGetAttributes(&unused, await_flag));
    warm_up(s);
    store_and_free(d, 1, s);
    await_flag<<<1, 1, 0, s>>>(d + 1);
    int one = 1;
    OK(cudaMemcpyAsync(d + 1, &one, 4, cudaMemcpyHostToDevice, other));
    OK(cudaDeviceSynchronize());
}

CASE_THAT(ALONE, memory_stays_until_its_kernel_has_ended)
{
    cudaStream_t s = new_stream();
    warm_up(s);
    for (bool ordered : {false, true}) {
        int *p;
        OK(ordered ? cudaMallocAsync(&p, 6 * MIB, s) : cudaMalloc(&p, 6 * MIB));
        store_after<<<1, 1, 0, s>>>(p, 1, 50);
        OK(ordered ? cudaFreeAsync(p, s) : cudaFree(p));
        OK(cudaStreamSynchronize(new_stream()));
        available();
        OK(cudaDeviceSynchronize());
    }
    // Only the wait inside another free orders this one after the kernel.
    cudaStream_t other = new_stream();
    int *p = on_device<int>(2 * MIB);
    store_and_free(p, 1, s);
    OK(cudaFreeAsync(p, other));
    OK(cudaStreamSynchronize(other));
    OK(cudaDeviceSynchronize());
}

// The late store would land in the second allocation, if that had been given the first one's address too soon.
CASE(another_stream_does_not_get_memory_that_is_in_use)
{
    for (size_t size : {size_t(4), 3 * MIB, 9 * MIB})
        for (int way = 0; way < 3; way++) {
            cudaStream_t s = new_stream(way == 2 ? cudaStreamDefault : cudaStreamNonBlocking), other = new_stream();
            int *first, *second;
            OK(cudaMallocAsync(&first, size, s));
            OK(cudaStreamSynchronize(s));
            store_after<<<1, 1, 0, way == 2 ? cudaStreamLegacy : s>>>(first, 1, 30);
            OK(cudaFreeAsync(first, s));
            if (way == 1)
                OK(cudaStreamDestroy(s));
            OK(cudaMallocAsync(&second, size, other));
            OK(cudaMemsetAsync(second, 0, 4, other));
            OK(cudaDeviceSynchronize());
            EQUAL(fetch(second), 0);
            OK(cudaFreeAsync(second, other));
        }
}

static uint64_t figure(cudaMemPool_t pool, cudaMemPoolAttr attribute)
{
    uint64_t value;
    OK(cudaMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static cudaMemPool_t new_pool()
{
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 0}};
    cudaMemPool_t pool;
    OK(cudaMemPoolCreate(&pool, &properties));
    return pool;
}

CASE(a_pools_figures_follow_its_allocations)
{
    cudaStream_t s = new_stream();
    cudaMemPool_t pool = new_pool(), standard, seen;
    uint64_t all = UINT64_MAX, zero = 0;
    void *small, *large;
    OK(cudaDeviceGetMemPool(&standard, 0));
    OK(cudaDeviceSetMemPool(0, pool));
    OK(cudaMallocAsync(&small, 4096, s));
    OK(cudaDeviceSetMemPool(0, standard));
    OK(cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (CUdeviceptr)small));
    EXPECT(seen == pool);
    OK(cudaMallocFromPoolAsync(&large, 40 * MIB, pool, s));
    EQUAL(figure(pool, cudaMemPoolAttrUsedMemCurrent), 40 * MIB + 4096);
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all));
    OK(cudaFreeAsync(large, s));
    OK(cudaStreamSynchronize(s));
    EQUAL(figure(pool, cudaMemPoolAttrUsedMemCurrent), 4096);
    EQUAL(figure(pool, cudaMemPoolAttrUsedMemHigh), 40 * MIB + 4096);
    EXPECT(figure(pool, cudaMemPoolAttrReservedMemCurrent) > 40 * MIB);
    OK(cudaMemPoolTrimTo(pool, 0));
    EXPECT(figure(pool, cudaMemPoolAttrReservedMemCurrent) < 40 * MIB);
    EXPECT(figure(pool, cudaMemPoolAttrReservedMemHigh) > 40 * MIB);
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &zero));
    EXPECT(figure(pool, cudaMemPoolAttrUsedMemHigh) <= 4096);
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &zero));
    OK(cudaFreeAsync(small, s));
    OK(cudaStreamSynchronize(s));
    EQUAL(figure(pool, cudaMemPoolAttrReservedMemCurrent), 0);
    OK(cudaMemPoolDestroy(pool));
}

// The client learns nothing of a stream from the program's waits for events, or once the stream is gone.
CASE(a_pool_does_not_grow_for_lack_of_news)
{
    cudaMemPool_t pool = new_pool();
    cudaEvent_t done = new_event();
    for (int i = 0; i < 60; i++) {
        cudaStream_t s = new_stream();
        void *p;
        OK(cudaMallocFromPoolAsync(&p, 8 * MIB, pool, s));
        OK(cudaMemsetAsync(p, 0, 4, s));
        OK(cudaFreeAsync(p, s));
        OK(cudaEventRecord(done, s));
        if (i % 2)
            OK(cudaStreamDestroy(s));
        OK(cudaEventSynchronize(done));
    }
    EXPECT(figure(pool, cudaMemPoolAttrReservedMemHigh) <= 96 * MIB);
    OK(cudaMemPoolDestroy(pool));
}

// Far from an allocation, an address may lie in the driver's window for shared memory, which gives another error.
static bool is_fault(cudaError_t error)
{
    return error == cudaErrorIllegalAddress || (!is_remote() && error == cudaErrorInvalidAddressSpace);
}

static void expect_fault(int *p)
{
    add<<<1, 1>>>(p, 1);
    EXPECT(is_fault(cudaDeviceSynchronize()));
}

CASE_THAT(ALONE, an_access_far_past_the_end_faults)
{
    warm_up(new_stream());
    expect_fault(on_device<int>(1) + 2048 * MIB);
}

CASE_THAT(ALONE, an_access_to_a_large_freed_allocation_faults)
{
    int *p = on_device<int>(64 * MIB);
    add<<<1, 1>>>(p, 1);
    OK(cudaFree(p));
    available();
    expect_fault(p + 32 * MIB);
}

CASE_THAT(ALONE, a_fault_before_a_free_is_reported_before_any_result)
{
    cudaStream_t s = new_stream();
    int *d = on_device<int>(1), *other = on_device<int>(1), value;
    warm_up(s);
    move<<<1, 1, 0, s>>>(d + 2048 * MIB, d);
    cudaFree(other);
    EXPECT(is_fault(cudaMemcpy(&value, d, 4, cudaMemcpyDeviceToHost)));
    EXPECT(is_fault(cudaFree(d)));
}

CASE_THAT(ALONE, a_reset_ends_a_contexts_memory_and_not_a_pools)
{
    warm_up(new_stream());
    int *plain = on_device<int>(1), *pooled;
    OK(cudaMallocAsync(&pooled, 4, 0));
    store_after<<<1, 1>>>(pooled, 5, 0);
    OK(cudaDeviceSynchronize());
    OK(cudaDeviceReset());
    EQUAL(cudaFree(plain), cudaErrorInvalidValue);
    EQUAL(fetch(pooled), 5);
    warm_up(new_stream());
}

__global__ void stamp(unsigned *p, size_t last, unsigned value)
{
    p[0] = p[last] = value;
}

__global__ void count_wrong(const unsigned *p, size_t last, unsigned value, unsigned *wrong)
{
    if (p[0] != value || p[last] != value)
        atomicAdd(wrong, 1);
}

// Seeded programs of allocations in device memory alone, so that frees can owe their waits. Each allocation is stamped
// at both ends and checked before its free. A move to another stream is ordered by an event, or only by a cudaFree.
CASE_THAT(ALONE, random_allocations)
{
    struct Block {
        unsigned *p, value;
        size_t last;
        cudaStream_t stream;
    };
    std::mt19937 random(16);
    std::vector<Block> live;
    cudaStream_t streams[] = {cudaStreamLegacy, new_stream(cudaStreamDefault), new_stream(), new_stream()}, s = nullptr;
    cudaEvent_t event = new_event(cudaEventDisableTiming);
    unsigned *wrong = on_device<unsigned>(1);
    int *slow = on_device<int>(1);
    for (unsigned step = 0; step < 4000; step++) {
        if (step % 25 == 0) {
            s = streams[random() % 4];
            if (random() % 2)
                OK(cudaDeviceSynchronize());
        }
        if (random() % 40 == 0)
            store_after<<<1, 1, 0, s>>>(slow, 0, 2);
        if (live.size() < 1 + random() % 30) {
            Block b = {nullptr, step, random() % (size_t(8) << random() % 19), s};
            OK(random() % 2 ? cudaMallocAsync(&b.p, 4 * b.last + 4, s) : cudaMalloc(&b.p, 4 * b.last + 4));
            EXPECT(std::none_of(live.begin(), live.end(),
                                [&](Block &o) { return o.p <= b.p + b.last && b.p <= o.p + o.last; }));
            stamp<<<1, 1, 0, s>>>(b.p, b.last, b.value);
            live.push_back(b);
            continue;
        }
        std::swap(live[random() % live.size()], live.back());
        Block b = live.back();
        live.pop_back();
        if (void *brief; b.stream != s && random() % 2) {
            OK(cudaMalloc(&brief, 4));
            OK(cudaFree(brief));
        } else if (b.stream != s) {
            OK(cudaEventRecord(event, b.stream));
            OK(cudaStreamWaitEvent(s, event));
        }
        count_wrong<<<1, 1, 0, s>>>(b.p, b.last, b.value, wrong);
        CUmemoryPool pool;
        CUcontext owner;
        OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)b.p));
        OK(cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (CUdeviceptr)b.p));
        EXPECT(!owner != !pool);
        OK(pool || random() % 8 == 0 ? cudaFreeAsync(b.p, s) : cudaFree(b.p));
    }
    OK(cudaDeviceSynchronize());
    EQUAL(fetch(wrong), 0);
}

// ---- Memory that lies on the host

// Drivers before CUDA 13.0 have only the NUMA nodes.
static std::vector<CUmemLocation> host_locations(CUdevice_attribute without_numa)
{
    int has = 0;
    OK(cudaFree(nullptr));
    cuDeviceGetAttribute(&has, without_numa, 0);
    return has ? std::vector<CUmemLocation>{ON_NODE, ON_HOST} : std::vector<CUmemLocation>{ON_NODE};
}

static void expect_both_sides_to_share(int *p, size_t words)
{
    int *last = p + words - 1, *d = on_device<int>(1);
    *last = 5;
    add<<<1, 1>>>(last, 2);
    OK(cudaDeviceSynchronize());
    EQUAL(*last, 7);
    OK(cudaMemcpy(d, last, 4, cudaMemcpyDefault));
    add<<<1, 1>>>(d, 1);
    OK(cudaMemcpy(p + 1, d, 4, cudaMemcpyDefault));
    OK(cudaDeviceSynchronize());
    EQUAL(p[1], 8);
    OK(cudaMemset(p + 2, 1, 4));
    OK(cudaDeviceSynchronize());
    EQUAL(p[2], 0x01010101);
    cudaPointerAttributes is;
    OK(cudaPointerGetAttributes(&is, last));
    EXPECT(!is_remote() || is.type == cudaMemoryTypeHost);
    OK(cudaFree(d));
}

CASE(virtual_memory_on_the_host_keeps_its_bytes_as_the_cpu_comes_and_goes)
{
    for (CUmemLocation location : host_locations(CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) {
        CUmemGenericAllocationHandle handle = create_at(location, 2 * GRANULE);
        int *p = map_for_device(handle, 2 * GRANULE);
        fill<<<1, 64>>>(p, GRANULE / 2, 3);
        OK(cudaDeviceSynchronize());
        OK(cuMemRelease(handle));
        OK(give_access(p, location, 2 * GRANULE));
        EXPECT(p[0] == 3 && p[GRANULE / 2 - 1] == 3);
        expect_both_sides_to_share(p, GRANULE / 2);
        p[0] = 11;
        EXPECT(cuMemUnmap((CUdeviceptr)p, GRANULE) != CUDA_SUCCESS);
        OK(cuMemRetainAllocationHandle(&handle, p));
        OK(cuMemUnmap((CUdeviceptr)p, 2 * GRANULE));
        OK(cuMemAddressFree((CUdeviceptr)p, 2 * GRANULE));
        p = map_for_device(handle, 2 * GRANULE);
        add<<<1, 1>>>(p, 1);
        OK(cudaDeviceSynchronize());
        OK(give_access(p, location, 2 * GRANULE));
        EXPECT(p[0] == 12 && p[1] == 8);
        OK(cuMemUnmap((CUdeviceptr)p, 2 * GRANULE));
        OK(cuMemRelease(handle));
    }
}

CASE_THAT(REMOTE, the_cpus_access_to_virtual_memory_is_its_own_setting)
{
    int *p = map_for_device(create_at(ON_NODE));
    unsigned long long cpus, devices;
    for (CUmemAccess_flags flags : {CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CU_MEM_ACCESS_FLAGS_PROT_READ}) {
        OK(give_access(p, ON_NODE, GRANULE, flags));
        OK(cuMemGetAccess(&cpus, &ON_NODE, (CUdeviceptr)p));
        OK(cuMemGetAccess(&devices, &ON_DEVICE, (CUdeviceptr)p));
        EXPECT(cpus == flags && devices == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        fill<<<1, 1>>>(p, 1, flags);
        OK(cudaDeviceSynchronize());
        EQUAL(*p, flags);
    }
    EXPECT(give_access(map_for_device(create_at(ON_DEVICE)), ON_NODE) != CUDA_SUCCESS);
}

__global__ void answer_flag(volatile int *words)
{
    while (!words[0]) {
    }
    words[100] = words[1] + 1;
    __threadfence_system();
    words[200] = 1;
}

CASE(flags_in_virtual_memory_on_the_host_can_be_polled)
{
    volatile int *p = map_for_device(create_at(ON_NODE));
    OK(give_access((int *)p, ON_NODE));
    p[0] = p[200] = 0;
    answer_flag<<<1, 1>>>(p);
    p[1] = 41;
    p[0] = 1;
    EXPECT(eventually([=] { return p[200] == 1; }) && p[100] == 42);
    OK(cudaDeviceSynchronize());
}

CASE_THAT(REMOTE, the_cpu_has_virtual_memory_at_one_address_and_the_device_at_any)
{
    CUmemGenericAllocationHandle handle = create_at(ON_NODE);
    int *first = map_for_device(handle), *second = map_for_device(handle), fd;
    OK(give_access(first, ON_NODE));
    EQUAL(give_access(second, ON_NODE), CUDA_ERROR_NOT_SUPPORTED);
    *first = 1;
    add<<<1, 1>>>(second, 1);
    OK(cudaDeviceSynchronize());
    EQUAL(*first, 2);
    EQUAL(cuMemExportToShareableHandle(&fd, handle, handle_types_at(ON_NODE), 0), CUDA_ERROR_NOT_SUPPORTED);
    handle = create_at(ON_NODE);
    OK(cuMemExportToShareableHandle(&fd, handle, handle_types_at(ON_NODE), 0));
    EQUAL(give_access(map_for_device(handle), ON_NODE), CUDA_ERROR_NOT_SUPPORTED);
    OK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, handle_types_at(ON_NODE)));
    EQUAL(give_access(map_for_device(handle), ON_NODE), CUDA_ERROR_NOT_SUPPORTED);
}

static cuuint64_t figure_of(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value;
    OK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

CASE(a_pool_on_the_host_gives_memory_that_both_sides_use)
{
    for (CUmemLocation location : host_locations(CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED)) {
        CUmemoryPool pool = pool_at(location), owner;
        int *small = from_pool(pool, 4096), *large = from_pool(pool, 4 * GRANULE);
        expect_both_sides_to_share(small, 1024);
        expect_both_sides_to_share(large, GRANULE);
        OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (CUdeviceptr)large));
        EXPECT(owner == pool);
        EXPECT(figure_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) >= 4096 + 4 * GRANULE);
        OK(cudaFree(small));
        OK(cudaFreeAsync(large, nullptr));
        OK(cudaDeviceSynchronize());
        // NVIDIA's driver goes on counting what cudaFree has freed.
        EXPECT(figure_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) <= (is_remote() ? 0 : 4096));
        EXPECT(!is_remote() || figure_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 0);
        EXPECT(figure_of(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH) >= 4096 + 4 * GRANULE);
        int *survivor = from_pool(pool, 4096);
        OK(cuMemPoolDestroy(pool));
        expect_both_sides_to_share(survivor, 1024);
        OK(cudaFree(survivor));
    }
}

CASE(a_pool_on_the_host_keeps_freed_memory_until_its_stream_is_there)
{
    CUmemoryPool pool = pool_at(ON_NODE);
    cuuint64_t all = UINT64_MAX;
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
    cudaStream_t held = new_stream(), other = new_stream();
    int *p = from_pool(pool, GRANULE, held), *d = on_device<int>(1), off = 0;
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &off));
    *p = 6;
    Gate gate(held);
    OK(cudaMemcpyAsync(d, p, 4, cudaMemcpyHostToDevice, held));
    OK(cudaFreeAsync(p, held));
    OK(cuMemPoolTrimTo(pool, 0));
    int *next = from_pool(pool, GRANULE, other);
    *next = 7;
    gate.open();
    OK(cudaFreeAsync(next, other));
    OK(cudaDeviceSynchronize());
    EQUAL(fetch(d), 6);
    cuuint64_t reserved = figure_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    OK(cudaFree(from_pool(pool, GRANULE)));
    EXPECT(!is_remote() ||
           (reserved >= 2 * GRANULE && figure_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == reserved));
    OK(cudaDeviceSynchronize());
    OK(cuMemPoolTrimTo(pool, 0));
    EXPECT(!is_remote() || figure_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 0);
}

CASE(a_pool_on_the_host_has_its_largest_size)
{
    constexpr size_t MOST = 128 << 20, MOST_OF_IT = 96 << 20;
    CUmemoryPool pool = pool_at(ON_NODE, MOST);
    CUdeviceptr first, second;
    OK(cuMemAllocFromPoolAsync(&first, MOST_OF_IT, pool, nullptr));
    EQUAL(cuMemAllocFromPoolAsync(&second, MOST_OF_IT, pool, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFreeAsync(first, nullptr));
    OK(cuMemAllocFromPoolAsync(&second, MOST_OF_IT, pool, nullptr));
    OK(cuMemFreeAsync(second, nullptr));
}

CASE_THAT(ALONE, the_hosts_default_pool_and_its_memory_outlast_a_context)
{
    CUcontext context;
    CUmemoryPool pool, current;
    CUmemLocation node = ON_NODE;
    OK(cudaFree(nullptr));
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuMemGetDefaultMemPool(&pool, &node, CU_MEM_ALLOCATION_TYPE_PINNED));
    OK(cuMemGetMemPool(&current, &node, CU_MEM_ALLOCATION_TYPE_PINNED));
    EXPECT(current == pool && cuDeviceSetMemPool(0, pool) != CUDA_SUCCESS);
    int *p = from_pool(open_to_device(pool), 4096);
    fill<<<1, 1>>>(p, 1, 9);
    OK(cuCtxSynchronize());
    OK(cuCtxDestroy(context));
    EQUAL(*p, 9);
    expect_both_sides_to_share(p, 1024);
}
