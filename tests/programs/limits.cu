// What a program meets under `yonder run --memory 256M`, with each way of taking memory.
#include "case.h"

#include <functional>

constexpr size_t MIB = 1 << 20, LIMIT = 256 * MIB, BLOCK = 96 * MIB;

using Release = std::function<void()>;
using Allocator = std::function<int(Release *)>;

static size_t available()
{
    size_t free, total;
    OK(cudaMemGetInfo(&free, &total));
    EQUAL(total, LIMIT);
    return free;
}

// Two blocks fit and a third does not, again and again.
static void check(const Allocator &allocate)
{
    for (int round = 0; round < 2; round++) {
        EQUAL(available(), LIMIT);
        Release first, second, third;
        OK(allocate(&first));
        OK(allocate(&second));
        EQUAL(available(), LIMIT - 2 * BLOCK);
        EQUAL(allocate(&third), cudaErrorMemoryAllocation);
        void *plain;
        EQUAL(cudaMalloc(&plain, BLOCK), cudaErrorMemoryAllocation);
        first();
        OK(allocate(&third));
        second(), third();
        OK(cudaDeviceSynchronize());
    }
}

static void check_linear(const std::function<cudaError_t(void **)> &allocate)
{
    check([&](Release *release) {
        void *p = nullptr;
        cudaError_t result = allocate(&p);
        *release = [=] { OK(cudaFree(p)); };
        return result;
    });
}

CASE(the_device_shows_the_leases_size)
{
    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    EQUAL(properties.totalGlobalMem, LIMIT);
}

CASE(plain)
{
    check_linear([](void **p) { return cudaMalloc(p, BLOCK); });
}

CASE(pitched)
{
    size_t pitch;
    check_linear([&](void **p) { return cudaMallocPitch(p, &pitch, 1000, BLOCK / 1024); });
}

// The last blocks come from the reserve that is held ahead, and then that gives way to memory of another kind.
CASE_THAT(ALONE, small_blocks_fill_the_lease_exactly)
{
    for (bool ordered : {false, true}) {
        std::vector<int *> all;
        for (int *p; (ordered ? cudaMallocAsync(&p, 8 * MIB, 0) : cudaMalloc(&p, 8 * MIB)) == cudaSuccess;) {
            all.push_back(p);
            store_after<<<1, 1>>>(p + 2 * MIB - 1, all.size(), 0);
            cudaIpcMemHandle_t handle;
            if (!ordered)
                OK(cudaIpcGetMemHandle(&handle, p));
        }
        EQUAL(all.size(), LIMIT / (8 * MIB));
        EQUAL(available(), 0);
        for (size_t i = 0; i < all.size(); i++) {
            EQUAL(fetch(all[i] + 2 * MIB - 1), i + 1);
            OK(cudaFree(all[i]));
        }
        OK(cudaDeviceSynchronize());
        for (int i = 0; i < 4; i++)
            OK(cudaFree(on_device<char>(3 * MIB)));
        EQUAL(available(), LIMIT);
        void *whole;
        OK(cudaMallocManaged(&whole, LIMIT));
        OK(cudaFree(whole));
    }
}

// Another process takes the rest of the lease, so the next block can only be pieced together from the reserve.
CASE_THAT(ALONE, a_block_from_the_reserve_can_be_shared)
{
    int down[2], up[2], *p;
    char byte;
    cudaIpcMemHandle_t handle;
    EXPECT(pipe(down) == 0 && pipe(up) == 0);
    if (fork() == 0) {
        EXPECT(read(down[0], &byte, 1) == 1);
        OK(cudaMallocManaged(&p, available()));
        EXPECT(write(up[1], "", 1) == 1 && read(down[0], &handle, sizeof handle) == sizeof handle);
        OK(cudaIpcOpenMemHandle((void **)&p, handle, cudaIpcMemLazyEnablePeerAccess));
        move<<<1, 1>>>(p + 2 * MIB - 1, p);
        OK(cudaDeviceSynchronize());
        OK(cudaDeviceReset());
        _exit(write(up[1], "", 1) != 1);
    }
    close(up[1]);
    for (int i = 0; i < 3; i++)
        on_device<char>(2 * MIB);
    EXPECT(write(down[1], "", 1) == 1 && read(up[0], &byte, 1) == 1);
    OK(cudaMalloc(&p, 8 * MIB));
    store_after<<<1, 1>>>(p, 7, 0);
    OK(cudaDeviceSynchronize());
    OK(cudaIpcGetMemHandle(&handle, p));
    EXPECT(write(down[1], &handle, sizeof handle) == sizeof handle && read(up[0], &byte, 1) == 1);
    EQUAL(fetch(p + 2 * MIB - 1), 7);
}

CASE(managed_memory)
{
    check_linear([](void **p) { return cudaMallocManaged(p, BLOCK); });
}

CASE(arrays)
{
    check([](Release *release) {
        cudaArray_t array = nullptr;
        cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
        cudaError_t result = cudaMallocArray(&array, &format, 4096, BLOCK / 4096 / sizeof(float));
        *release = [=] { OK(cudaFreeArray(array)); };
        return result;
    });
}

static void check_pool(cudaMemPool_t pool)
{
    cudaStream_t s = new_stream();
    check([=](Release *release) {
        void *p = nullptr;
        cudaError_t result = pool ? cudaMallocFromPoolAsync(&p, BLOCK, pool, s) : cudaMallocAsync(&p, BLOCK, s);
        *release = [=] { OK(cudaFreeAsync(p, s)); };
        return result;
    });
}

static cudaMemPool_t new_pool()
{
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, 0};
    cudaMemPool_t pool;
    OK(cudaMemPoolCreate(&pool, &properties));
    return pool;
}

CASE(pools)
{
    check_pool(nullptr);
    check_pool(new_pool());
}

CASE(what_a_pool_keeps_gives_way)
{
    cudaMemPool_t pool = new_pool();
    uint64_t all = UINT64_MAX;
    void *p;
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all));
    OK(cudaMallocFromPoolAsync(&p, 2 * BLOCK, pool, 0));
    OK(cudaFreeAsync(p, 0));
    OK(cudaDeviceSynchronize());
    EQUAL(available(), LIMIT - 2 * BLOCK);
    OK(cudaMalloc(&p, 2 * BLOCK));
    OK(cudaFree(p));
    OK(cudaMemPoolDestroy(pool));
    EQUAL(available(), LIMIT);
}

CASE(mapped_memory_counts_after_its_handle_is_released)
{
    check([](Release *release) {
        CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
        CUmemGenericAllocationHandle handle;
        CUdeviceptr address;
        if (CUresult result = cuMemCreate(&handle, BLOCK, &properties, 0))
            return result;
        OK(cuMemAddressReserve(&address, BLOCK, 0, 0, 0));
        OK(cuMemMap(address, BLOCK, 0, handle, 0));
        OK(cuMemRelease(handle));
        *release = [=] { OK(cuMemUnmap(address, BLOCK)); };
        return CUDA_SUCCESS;
    });
}

CASE(exported_memory_counts_until_its_descriptor_is_closed)
{
    check([](Release *release) {
        CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
        CUmemGenericAllocationHandle handle;
        int fd;
        if (CUresult result = cuMemCreate(&handle, BLOCK, &properties, 0))
            return result;
        OK(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
        OK(cuMemRelease(handle));
        *release = [=] {
            size_t before = available();
            OK(close(fd));
            EXPECT(eventually([=] { return available() == before + BLOCK; }));
        };
        return CUDA_SUCCESS;
    });
}

static cudaError_t run_graph_of(int blocks)
{
    cudaStream_t s = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    std::vector<int *> all(blocks);
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    for (int *&p : all)
        OK(cudaMallocAsync(&p, BLOCK, s));
    for (int *p : all)
        add<<<1, 1, 0, s>>>(p, 1);
    for (int *p : all)
        OK(cudaFreeAsync(p, s));
    OK(cudaStreamEndCapture(s, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    cudaError_t result = cudaGraphLaunch(executable, s);
    OK(cudaStreamSynchronize(s));
    OK(cudaGraphExecDestroy(executable));
    OK(cudaGraphDestroy(graph));
    return result;
}

CASE(graphs)
{
    OK(run_graph_of(2));
    EQUAL(run_graph_of(3), cudaErrorMemoryAllocation);
    void *p;
    OK(cudaMalloc(&p, 2 * BLOCK));
    EQUAL(run_graph_of(1), cudaErrorMemoryAllocation);
    OK(cudaFree(p));
    OK(run_graph_of(1));
    OK(cudaDeviceGraphMemTrim(0));
    EQUAL(available(), LIMIT);
}

CASE_THAT(ALONE, the_heap_of_kernels)
{
    EQUAL(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 2 * LIMIT), cudaErrorMemoryAllocation);
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, BLOCK));
    EQUAL(available(), LIMIT - BLOCK);
}

CASE_THAT(ALONE, a_reset_gives_all_back)
{
    on_device<char>(2 * BLOCK);
    OK(cudaDeviceReset());
    EQUAL(available(), LIMIT);
}

CASE_THAT(ALONE, the_processes_of_a_run_share_one_limit)
{
    int ready[2], done[2];
    char byte;
    EXPECT(pipe(ready) == 0 && pipe(done) == 0);
    if (fork() == 0) {
        on_device<char>(2 * BLOCK);
        _exit(write(ready[1], "", 1) + read(done[0], &byte, 1));
    }
    void *p;
    EXPECT(read(ready[0], &byte, 1) == 1);
    EQUAL(cudaMalloc(&p, BLOCK), cudaErrorMemoryAllocation);
    EXPECT(write(done[1], "", 1) == 1);
    EXPECT(eventually([] { return available() == LIMIT; }));
}

// Pinned memory has a limit of its own, as large as the device's.
static void check_on_host(const Allocator &allocate)
{
    Release first, second, third;
    OK(allocate(&first));
    OK(allocate(&second));
    EQUAL(allocate(&third), cudaErrorMemoryAllocation);
    EQUAL(available(), LIMIT);
    first();
    OK(allocate(&third));
    second(), third();
    OK(cudaDeviceSynchronize());
}

CASE(virtual_memory_on_the_host)
{
    OK(cudaFree(nullptr));
    check_on_host([](Release *release) {
        CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, ON_NODE};
        CUmemGenericAllocationHandle handle = 0;
        CUresult result = cuMemCreate(&handle, BLOCK, &properties, 0);
        *release = [=] { OK(cuMemRelease(handle)); };
        return result;
    });
}

CASE(a_pool_on_the_host)
{
    check_on_host([pool = pool_at(ON_NODE)](Release *release) {
        CUdeviceptr p = 0;
        CUresult result = cuMemAllocFromPoolAsync(&p, BLOCK, pool, nullptr);
        *release = [=] { OK(cuMemFreeAsync(p, nullptr)); };
        return result;
    });
}

CASE_THAT(ALONE, host_memory_that_the_server_holds)
{
    int *p;
    cudaError_t result = cudaHostAlloc(&p, 2 * LIMIT, cudaHostAllocMapped);
    if (result == cudaSuccess) {
        add<<<1, 1>>>(p, 1);
        result = cudaGetLastError();
    }
    EQUAL(result, cudaErrorMemoryAllocation);
}
