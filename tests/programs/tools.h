// The kernels and helpers that the cases share. case.h includes it.
#pragma once

#include "heap.h"

template <class T> static T *on_device(size_t n)
{
    T *p;
    OK(cudaMalloc(&p, n * sizeof(T)));
    OK(cudaMemset(p, 0, n * sizeof(T)));
    OK(cudaDeviceSynchronize());
    return p;
}

template <class T> static T *pinned(size_t n, unsigned flags = 0)
{
    T *p;
    OK(cudaHostAlloc(&p, n * sizeof(T), flags));
    memset(p, 0, n * sizeof(T));
    return p;
}

template <class T> static T *managed(size_t n)
{
    T *p;
    OK(cudaMallocManaged(&p, n * sizeof(T)));
    memset(p, 0, n * sizeof(T));
    return p;
}

template <class T> static T *pageable(size_t n)
{
    return (T *)((char *)heap_pages(n * sizeof(T) + 16) + 16);
}

// Starts in the middle of a page, and shares no page with another.
template <class T> static T *registered(size_t n)
{
    char *pages =
        (char *)mmap(nullptr, n * sizeof(T) + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(cudaHostRegister(pages + 1000, n * sizeof(T), cudaHostRegisterMapped));
    return (T *)(pages + 1000);
}

// One of each kind of host memory that kernels can reach.
template <class T> static std::vector<T *> each_shared_kind(size_t n)
{
    return {pinned<T>(n), registered<T>(n), managed<T>(n)};
}

template <class T> static T fetch(const T *p)
{
    T v;
    OK(cudaMemcpy(&v, p, sizeof v, cudaMemcpyDeviceToHost));
    return v;
}

static inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking)
{
    cudaStream_t s;
    OK(cudaStreamCreateWithFlags(&s, flags));
    return s;
}

static inline cudaEvent_t new_event(unsigned flags = 0)
{
    cudaEvent_t e;
    OK(cudaEventCreateWithFlags(&e, flags));
    return e;
}

template <class Kernel> static CUfunction function_of(Kernel kernel)
{
    CUfunction function;
    OK(cudaGetFuncBySymbol(&function, (const void *)kernel));
    return function;
}

template <class Condition> static bool eventually(Condition condition)
{
    for (int i = 0; i < 100000 && !condition(); i++)
        usleep(100);
    return condition();
}

__device__ static inline unsigned long long nanoseconds()
{
    unsigned long long t;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(t));
    return t;
}

__global__ void fill(int *p, size_t n, int v)
{
    for (size_t i = threadIdx.x; i < n; i += blockDim.x)
        p[i] = v;
}

__global__ void add(int *p, int v)
{
    *p += v;
}

__global__ void move(int *to, const int *from)
{
    *to = *from;
}

__global__ void store_after(int *p, int v, unsigned ms)
{
    for (unsigned long long start = nanoseconds(); nanoseconds() - start < ms * 1000000ull;) {
    }
    *p = v;
}

// Holds a stream with a host function until it is opened. Loading a kernel may wait for every stream, so the shared
// ones are loaded first.
class Gate
{
    std::atomic<bool> opened{false}, passed{false};

  public:
    explicit Gate(cudaStream_t s)
    {
        cudaFuncAttributes unused;
        for (const void *kernel : {(void *)fill, (void *)add, (void *)move, (void *)store_after})
            OK(cudaFuncGetAttributes(&unused, kernel));
        auto hold = [](void *self) {
            EXPECT(eventually([=] { return ((Gate *)self)->opened.load(); }));
            ((Gate *)self)->passed = true;
        };
        OK(cudaLaunchHostFunc(s, hold, this));
    }

    void open()
    {
        opened = true;
    }

    ~Gate()
    {
        open();
        EXPECT(eventually([&] { return passed.load(); }));
    }
};

// ---- Virtual memory and pools that lie on the host

// For what Yonder does where CUDA's documentation promises nothing.
static inline bool is_remote()
{
    return getenv("YONDER_SERVERS");
}

constexpr size_t GRANULE = 2 << 20;
constexpr CUmemLocation ON_DEVICE = {CU_MEM_LOCATION_TYPE_DEVICE, 0}, ON_HOST = {CU_MEM_LOCATION_TYPE_HOST, 0},
                        ON_NODE = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};

static inline CUresult give_access(const void *p, CUmemLocation to, size_t size = GRANULE,
                                   CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
{
    CUmemAccessDesc access = {to, flags};
    return cuMemSetAccess((CUdeviceptr)p, size, &access, 1);
}

// Only the device has access at first.
static inline int *map_for_device(CUmemGenericAllocationHandle handle, size_t size = GRANULE)
{
    CUdeviceptr base;
    OK(cuMemAddressReserve(&base, size, 0, 0, 0));
    OK(cuMemMap(base, size, 0, handle, 0));
    OK(give_access((void *)base, ON_DEVICE, size));
    return (int *)base;
}

// Only a NUMA node's memory can be exported.
static inline CUmemAllocationHandleType handle_types_at(CUmemLocation location)
{
    return location.type == CU_MEM_LOCATION_TYPE_HOST ? CU_MEM_HANDLE_TYPE_NONE
                                                      : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

static inline CUmemGenericAllocationHandle create_at(CUmemLocation location, size_t size = GRANULE)
{
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, handle_types_at(location), location};
    CUmemGenericAllocationHandle handle;
    OK(cudaFree(nullptr));
    OK(cuMemCreate(&handle, size, &properties, 0));
    return handle;
}

static inline CUmemoryPool open_to_device(CUmemoryPool pool)
{
    CUmemAccessDesc access = {ON_DEVICE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemPoolSetAccess(pool, &access, 1));
    return pool;
}

static inline CUmemoryPool pool_at(CUmemLocation location, size_t most = 0)
{
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, handle_types_at(location), location};
    properties.maxSize = most;
    CUmemoryPool pool;
    OK(cudaFree(nullptr));
    OK(cuMemPoolCreate(&pool, &properties));
    return open_to_device(pool);
}

// The CPU may use it at once.
static inline int *from_pool(CUmemoryPool pool, size_t size, cudaStream_t s = nullptr)
{
    CUdeviceptr p;
    OK(cuMemAllocFromPoolAsync(&p, size, pool, s));
    OK(cudaStreamSynchronize(s));
    return (int *)p;
}
