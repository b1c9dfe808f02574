// Each kind of pointer in each call that takes one, and the limits of allocations, copies, pools and mappings.
#include "survey.h"

struct Pointer {
    const char *kind;
    CUdeviceptr p;
    bool host_can_touch;
};

static const CUmemAllocationProp PHYSICAL = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, DEVICE_0};
static const CUmemAccessDesc READ_WRITE = {DEVICE_0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

static std::vector<Pointer> pointers(World &w)
{
    CUdeviceptr pooled, mapped, global, freed;
    CUmemGenericAllocationHandle handle;
    char *plain = (char *)mmap(nullptr, 4 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(cuMemHostRegister(plain + 2 * SIZE + 96, SIZE, CU_MEMHOSTREGISTER_DEVICEMAP));
    OK(cuMemAllocAsync(&pooled, SIZE, w.stream));
    OK(cuMemAddressReserve(&mapped, 2 * GRANULE, 0, 0, 0));
    OK(cuMemCreate(&handle, GRANULE, &PHYSICAL, 0));
    OK(cuMemMap(mapped, GRANULE, 0, handle, 0));
    OK(cuMemSetAccess(mapped, GRANULE, &READ_WRITE, 1));
    OK(cuModuleGetGlobal(&global, nullptr, w.module, "variable"));
    OK(cuMemAlloc(&freed, 64 << 20));
    OK(cuMemFree(freed));
    OK(cuCtxSynchronize());
    return {{"device", w.device},
            {"pooled", pooled},
            {"mapped", mapped},
            {"variable", global},
            {"managed", w.managed, true},
            {"pinned", (CUdeviceptr)w.host, true},
            {"registered", (CUdeviceptr)plain + 2 * SIZE + 96, true},
            {"pageable", (CUdeviceptr)plain, true},
            {"only reserved", mapped + GRANULE},
            {"freed", freed + (32 << 20)},
            {"null", 0}};
}

// Addresses are shown as offsets from the pointer, and handles as whether there is one.
static long long comparable(int attribute, const uint64_t *value, CUdeviceptr p)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return *value && *value != ~0ull ? 1000 + *value - p : *value;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return *value == ~0ull ? -1 : *value != 0;
    default:
        return *value;
    }
}

// The bytes that a call leaves alone stay 0xff, which shows the width of each attribute.
CASE(pointer_attributes)
{
    World w;
    for (Pointer is : pointers(w))
        for (int a = 1; a <= CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE; a++) {
            uint64_t value[2] = {~0ull};
            void *data = value;
            auto attribute = CUpointer_attribute(a);
            CUdeviceptr p = is.p ? is.p + 8 : 0;
            if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
                continue;
            about(is.kind, a);
            ASK(cuPointerGetAttribute(data, attribute, p), comparable(a, value, p));
            *value = ~0ull;
            ASK(cuPointerGetAttributes(1, &attribute, &data, p), comparable(a, value, p));
        }
}

CASE(each_pointer_in_each_question)
{
    World w;
    for (auto [kind, p, touchable] : pointers(w)) {
        CUdeviceptr base;
        size_t size;
        unsigned flags, on = 1;
        unsigned long long access;
        CUipcMemHandle ipc;
        CUmemGenericAllocationHandle handle;
        topic = kind;
        ASK(cuMemGetAddressRange(&base, &size, p + 8), base - p, size);
        ASK(cuMemHostGetDevicePointer(&base, (char *)p + 8, 0), base - p);
        ASK(cuMemHostGetDevicePointer(&base, (char *)p, 1));
        ASK(cuMemHostGetFlags(&flags, (char *)p + 8), flags);
        ASK(cuIpcGetMemHandle(&ipc, p));
        ASK(cuMemGetAccess(&access, &DEVICE_0, p), access);
        ASK(cuMemRetainAllocationHandle(&handle, (void *)p));
        ASK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, p));
        flags = 0;
        ASK(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, p), flags);
        if (!strcmp(kind, "pageable") || !strcmp(kind, "freed") || !strcmp(kind, "registered"))
            continue; // A local driver may manage any memory of its process.
        ASK(cuMemAdvise(p, 16, CU_MEM_ADVISE_SET_READ_MOSTLY, DEVICE_0));
        ASK(cuMemRangeGetAttribute(&flags, 4, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, p, 16), flags);
        ASK(cuMemPrefetchAsync(p, 16, DEVICE_0, 0, w.stream));
        ASK(cuStreamAttachMemAsync(w.stream, p, 0, CU_MEM_ATTACH_GLOBAL));
        OK(cuCtxSynchronize());
    }
}

CASE(each_pointer_in_each_copy)
{
    World w;
    CUdeviceptr other;
    OK(cuMemAlloc(&other, 4 * GRANULE));
    OK(cuMemsetD32(other, 5, GRANULE));
    static int plain[GRANULE];
    for (auto [kind, p, touchable] : pointers(w)) {
        topic = kind;
        ASK(cuMemsetD32(p, 3, 4));
        ASK(cuMemsetD32(p + 2, 3, 4));
        ASK(cuMemsetD16Async(p + 1, 3, 4, w.stream));
        ASK(cuMemsetD8(p, 3, 0));
        ASK(cuMemsetD2D8(p + 16, 8, 1, 4, 2));
        ASK(cuMemsetD2D8(p + 16, 2, 1, 4, 2));
        ASK(cuMemcpyDtoH(plain, p, 32), digest(plain, 16));
        ASK(cuMemcpyHtoD(p, plain, 16));
        ASK(cuMemcpyHtoDAsync(p, w.host + 100, 16, w.stream));
        ASK(cuMemcpyDtoD(p, other, 16));
        ASK(cuMemcpyDtoDAsync(other + 16, p, 16, w.stream));
        ASK(cuMemcpyHtoD(p, plain, 0));
        ASK(cuMemcpyDtoD(p, other, 0));
        // NVIDIA's driver refuses these on a pool's memory, and Yonder carries them out.
        if (strcmp(kind, "pooled") != 0) {
            ASK(cuStreamWriteValue32(w.stream, p, 7, 0));
            ASK(cuStreamWriteValue64(w.stream, p + 4, 7, 0));
            ASK(cuStreamWaitValue32(w.stream, p, 0, CU_STREAM_WAIT_VALUE_GEQ));
        }

        OK(cuCtxSynchronize());
        if (!strcmp(kind, "pageable"))
            continue;
        ASK(cuMemsetD8(p, 3, GRANULE + 1));
        ASK(cuMemcpyHtoD(p, plain, GRANULE + 1));
        ASK(cuMemcpyDtoHAsync(plain, p, GRANULE + 1, w.stream));
        ASK(cuMemcpyDtoD(other, p, GRANULE + 1));
        if (touchable)
            ASK(cuMemcpyHtoDAsync(other, (void *)p, SIZE + 1, w.stream));
        OK(cuCtxSynchronize());
    }
}

CASE_THAT(ALONE, each_pointer_in_each_release)
{
    World w;
    for (auto [kind, p, touchable] : pointers(w)) {
        topic = kind;
        ASK(cuMemFree(p + 8));
        ASK(cuMemFreeHost((char *)p + 8));
        ASK(cuMemHostUnregister((char *)p + 8));
        ASK(cuIpcCloseMemHandle(p + 8));
        if (touchable)
            ASK(cuMemHostRegister((char *)p + 16, 16, 0));
        ASK(cuMemHostUnregister((void *)p));
        ASK(cuMemFreeHost((void *)p));
        if (strcmp(kind, "variable") != 0 && strcmp(kind, "mapped") != 0)
            ASK(cuMemFree(p));
    }
}

CASE(allocations)
{
    World w;
    CUdeviceptr d;
    size_t pitch;
    void *p;
    unsigned flags;
    for (size_t size : {size_t(0), size_t(1), size_t(1) << 46, SIZE_MAX}) {
        about("size", size);
        ASK(cuMemAlloc(&d, size), d % 256);
        ASK(cuMemAllocAsync(&d, size, w.stream), d % 256, d != 0);
        ASK(cuMemAllocPitch(&d, &pitch, size, 2, 4), pitch);
        if (size > 1)
            continue;
        ASK(cuMemAllocManaged(&d, size, CU_MEM_ATTACH_GLOBAL), d % 256);
        ASK(cuMemAllocHost(&p, size), (size_t)p % 256, p != nullptr);
        ASK(cuMemHostRegister(heap_pages(4096), size, 0));
    }
    for (unsigned given : {0, 1, 2, 3, 4, 7, 16, 256}) {
        about("flags", given);
        ASK(cuMemAllocManaged(&d, 4, given));
        ASK(cuMemAllocPitch(&d, &pitch, 100, 2, given), pitch);
        p = nullptr;
        ASK(cuMemHostAlloc(&p, 4, given));
        ASK(cuMemHostGetFlags(&flags, p), flags);
        p = heap_pages(4096);
        ASK(cuMemHostRegister(p, 4096, given & ~CU_MEMHOSTREGISTER_IOMEMORY));
        ASK(cuMemHostGetFlags(&flags, p), flags);
    }
}

// A small allocation shares its pages with others, but to the driver's calls it ends where it ends.
CASE(neighbours)
{
    World w;
    for (bool ordered : {false, true}) {
        CUdeviceptr first, second, base;
        size_t size;
        uint64_t ids[2];
        unsigned type;
        int word = 0;
        about("ordered", ordered);
        for (CUdeviceptr *p : {&first, &second})
            OK(ordered ? cuMemAllocAsync(p, 1000, w.stream) : cuMemAlloc(p, 1000));
        OK(cuCtxSynchronize());
        OK(cuPointerGetAttribute(&ids[0], CU_POINTER_ATTRIBUTE_BUFFER_ID, first));
        ASK(cuPointerGetAttribute(&ids[1], CU_POINTER_ATTRIBUTE_BUFFER_ID, second), ids[0] != ids[1]);
        ASK(cuMemGetAddressRange(&base, &size, second + 999), base - second, size);
        ASK(cuMemsetD8(first, 0, 1000));
        ASK(cuMemsetD8(first, 0, 1500));
        ASK(cuMemsetD2D8(first, 512, 0, 4, 4));
        ASK(cuMemcpyDtoD(first + 900, second, 1000));
        ASK(cuMemSetAccess(first, GRANULE, &READ_WRITE, 1));
        ASK(cuMemUnmap(first, GRANULE));
        ASK(cuMemFree(first));
        if (!ordered) {
            ASK(cuMemFree(first));
            ASK(cuMemGetAddressRange(&base, &size, first));
            ASK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, first));
            ASK(cuMemsetD8(first, 0, 4));
            ASK(cuMemcpyHtoD(first, &word, 4));
        }
        ASK(cuMemcpyHtoD(second, &word, 4));
        ASK(cuMemFreeAsync(second, w.stream));
        OK(cuCtxSynchronize());
    }
}

CASE(interprocess_handles_in_their_own_process)
{
    World w;
    CUipcMemHandle first, again, other;
    CUdeviceptr d;
    OK(cuMemAlloc(&d, 100));
    OK(cuIpcGetMemHandle(&first, w.device));
    ASK(cuIpcGetMemHandle(&other, d), !memcmp(&first, &other, sizeof first));
    ASK(cuIpcOpenMemHandle(&d, first, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    ASK(cuIpcGetMemHandle(&again, w.device + 8));
    ASK(cuIpcCloseMemHandle(w.device));
}

CASE(registrations_that_meet)
{
    World w;
    char *p = (char *)mmap(nullptr, 8 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUdeviceptr d;
    ASK(cuMemHostRegister(p + 100, 100, 0));
    ASK(cuMemHostRegister(p + 100, 100, 0));
    ASK(cuMemHostRegister(p + 150, 100, 0));
    ASK(cuMemHostRegister(p + 200, 100, 0));
    ASK(cuMemHostGetDevicePointer(&d, p + 50, 0));
    ASK(cuMemHostGetDevicePointer(&d, p + 250, 0), d - (CUdeviceptr)p);
    ASK(cuMemcpyHtoD(w.device, p + 150, 100));
    ASK(cuMemcpyHtoD(w.device, p + 50, 100));
    ASK(cuMemHostUnregister(p + 100));
    ASK(cuMemHostUnregister(p + 100));
    ASK(cuMemsetD8((CUdeviceptr)p + 200, 9, 100), p[299]);
    OK(mprotect(p + 4096, 4096, PROT_READ));
    ASK(cuMemHostRegister(p + 4096, 4096, 0));
    OK(mprotect(p + 3 * 4096, 4096, PROT_NONE));
    ASK(cuMemHostRegister(p + 2 * 4096, 2 * 4096, 0));
}

CASE(rectangles)
{
    World w;
    static char plain[SIZE];
    CUDA_MEMCPY2D good = {};
    good.srcMemoryType = CU_MEMORYTYPE_HOST, good.srcHost = plain, good.srcPitch = 100;
    good.dstMemoryType = CU_MEMORYTYPE_DEVICE, good.dstDevice = w.device, good.dstPitch = 512;
    good.WidthInBytes = 50, good.Height = 128;
#define VARY(...) (c = good, __VA_ARGS__, &c)
    CUDA_MEMCPY2D c;
    ASK(cuMemcpy2D(&good));
    ASK(cuMemcpy2D(VARY(c.Height = 129)));
    ASK(cuMemcpy2D(VARY(c.Height = 0)));
    ASK(cuMemcpy2D(VARY(c.WidthInBytes = 0, c.dstDevice = 0)));
    ASK(cuMemcpy2D(VARY(c.WidthInBytes = 101)));
    ASK(cuMemcpy2D(VARY(c.WidthInBytes = 101, c.Height = 1)));
    ASK(cuMemcpy2D(VARY(c.srcPitch = 0)));
    ASK(cuMemcpy2D(VARY(c.srcPitch = 0, c.Height = 1)));
    ASK(cuMemcpy2D(VARY(c.srcXInBytes = 51)));
    ASK(cuMemcpy2D(VARY(c.dstXInBytes = 462)));
    ASK(cuMemcpy2D(VARY(c.dstXInBytes = 463)));
    ASK(cuMemcpy2D(VARY(c.dstY = 1)));
    ASK(cuMemcpy2D(VARY(c.dstPitch = 51)));
    ASK(cuMemcpy2D(VARY(c.srcHost = nullptr)));
    ASK(cuMemcpy2D(VARY(c.srcMemoryType = CUmemorytype(0))));
    ASK(cuMemcpy2D(VARY(c.dstMemoryType = CUmemorytype(9))));
    ASK(cuMemcpy2D(VARY(c.dstMemoryType = CU_MEMORYTYPE_UNIFIED)));
    ASK(cuMemcpy2D(VARY(c.dstMemoryType = CU_MEMORYTYPE_ARRAY)));
    ASK(cuMemcpy2D(VARY(c.dstDevice = (CUdeviceptr)w.host)));
    ASK(cuMemcpy2D(VARY(c.srcMemoryType = CU_MEMORYTYPE_UNIFIED, c.srcDevice = (CUdeviceptr)plain)));
    ASK(cuMemcpy2D(VARY(c.srcMemoryType = CU_MEMORYTYPE_DEVICE, c.srcDevice = (CUdeviceptr)plain)));
    ASK(cuMemcpy2DAsync(VARY(c.srcHost = w.host, c.srcPitch = 1024), w.stream));
    ASK(cuMemcpy2DUnaligned(VARY(c.srcMemoryType = CU_MEMORYTYPE_DEVICE, c.srcDevice = w.managed)));
    ASK(cuCtxSynchronize());
}

CASE(boxes_and_batches)
{
    World w;
    CUDA_MEMCPY3D good = {}, c;
    good.srcMemoryType = CU_MEMORYTYPE_DEVICE, good.srcDevice = w.device, good.srcPitch = 64, good.srcHeight = 32;
    good.dstMemoryType = CU_MEMORYTYPE_HOST, good.dstHost = w.host, good.dstPitch = 16, good.dstHeight = 8;
    good.WidthInBytes = 16, good.Height = 8, good.Depth = 32;
    ASK(cuMemcpy3D(&good));
    ASK(cuMemcpy3D(VARY(c.Depth = 33)));
    ASK(cuMemcpy3D(VARY(c.Depth = 0)));
    ASK(cuMemcpy3D(VARY(c.srcZ = 1)));
    ASK(cuMemcpy3D(VARY(c.dstY = 1)));
    ASK(cuMemcpy3D(VARY(c.dstHeight = 7)));
    ASK(cuMemcpy3D(VARY(c.dstHeight = 0, c.Depth = 1)));
    ASK(cuMemcpy3D(VARY(c.srcLOD = 1)));
    ASK(cuMemcpy3DAsync(VARY(c.reserved0 = &c), w.stream));
    CUdeviceptr to[] = {w.device, w.device + 8}, from[] = {(CUdeviceptr)w.host, w.managed};
    size_t sizes[] = {4, 4}, first = 0, second = 1;
    CUmemcpyAttributes order = {CU_MEMCPY_SRC_ACCESS_ORDER_STREAM}, none = {};
    ASK(cuMemcpyBatchAsync(to, from, sizes, 2, &order, &first, 1, w.stream));
    ASK(cuMemcpyBatchAsync(to, from, sizes, 2, &order, &first, 1, nullptr));
    ASK(cuMemcpyBatchAsync(to, from, sizes, 0, &order, &first, 1, w.stream));
    ASK(cuMemcpyBatchAsync(to, from, sizes, 2, &none, &first, 1, w.stream));
    ASK(cuMemcpyBatchAsync(to, from, sizes, 2, &order, &second, 1, w.stream));
    ASK(cuMemcpyBatchAsync(to, from, sizes, 2, nullptr, nullptr, 0, w.stream));
    OK(cuCtxSynchronize());
    *w.host = 77, sizes[1] = SIZE;
    ASK(cuMemcpyBatchAsync(to, from, sizes, 2, &order, &first, 1, w.stream));
    SHOW(w.count());
}

CASE(arrays)
{
    World w;
    CUDA_ARRAY3D_DESCRIPTOR good = {16, 0, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1}, c;
    CUDA_ARRAY_DESCRIPTOR flat;
    CUarray array, row;
    ASK(cuArray3DCreate(&array, VARY(c.Width = 0)));
    ASK(cuArray3DCreate(&array, VARY(c.NumChannels = 3)));
    ASK(cuArray3DCreate(&array, VARY(c.Format = CUarray_format(0))));
    ASK(cuArray3DCreate(&array, VARY(c.Depth = 2)));
    ASK(cuArray3DCreate(&array, VARY(c.Depth = 2, c.Flags = CUDA_ARRAY3D_LAYERED)));
    ASK(cuArray3DGetDescriptor(&c, array), c.Width, c.Height, c.Depth, c.Flags);
    ASK(cuArrayGetDescriptor(&flat, array));
    OK(cuArray3DCreate(&row, &good));
    ASK(cuArrayGetDescriptor(&flat, row), flat.Width, flat.Height, flat.Format, flat.NumChannels);
    int words[32] = {1, 2, 3, 4};
    ASK(cuMemcpyHtoA(row, 0, words, 64));
    ASK(cuMemcpyHtoA(row, 0, words, 68));
    ASK(cuMemcpyHtoA(row, 2, words, 4));
    ASK(cuMemcpyHtoA(row, 0, words, 3));
    ASK(cuMemcpyHtoAAsync(row, 64, w.host, 4, w.stream));
    ASK(cuMemcpyAtoA(row, 32, row, 4, 8));
    ASK(cuMemcpyAtoD(w.device, row, 32, 8), w.count());
    ASK(cuMemcpyAtoD(w.device + SIZE - 4, row, 0, 8));
    ASK(cuMemcpyDtoA(row, 60, w.device, 4));
    ASK(cuMemcpyAtoH(words, row, 0, 64), digest(words, 64));
    ASK(cuMemcpyAtoH(words, row, 60, 8));
    ASK(cuArrayDestroy(row));
    ASK(cuArrayDestroy(nullptr));
}

CASE(mappings)
{
    World w;
    CUdeviceptr base, other;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp seen;
    CUmemAccessDesc read_only = {DEVICE_0, CU_MEM_ACCESS_FLAGS_PROT_READ};
    unsigned long long access;
    size_t size;
    int word = 0;
    ASK(cuMemAddressReserve(&base, 100, 0, 0, 0));
    ASK(cuMemAddressReserve(&base, GRANULE, 3, 0, 0));
    ASK(cuMemAddressReserve(&base, GRANULE, 0, 0, 1));
    ASK(cuMemAddressReserve(&base, 4 * GRANULE, 1 << 30, 0, 0), base % (1 << 30));
    ASK(cuMemCreate(&handle, 100, &PHYSICAL, 0));
    ASK(cuMemCreate(&handle, size_t(1) << 46, &PHYSICAL, 0));
    ASK(cuMemCreate(&handle, 2 * GRANULE, &PHYSICAL, 0));
    ASK(cuMemGetAllocationPropertiesFromHandle(&seen, handle), seen.type, seen.location.type, seen.location.id);
    ASK(cuMemMap(base + 4096, 2 * GRANULE, 0, handle, 0));
    ASK(cuMemMap(base + 3 * GRANULE, 2 * GRANULE, 0, handle, 0));
    ASK(cuMemSetAccess(base, GRANULE, &READ_WRITE, 1));
    ASK(cuMemMap(base, 2 * GRANULE, 0, handle, 0));
    ASK(cuMemMap(base, 2 * GRANULE, 0, handle, 0));
    ASK(cuMemGetAccess(&access, &DEVICE_0, base), access);
    ASK(cuMemGetAddressRange(&other, &size, base + GRANULE), other - base, size);
    ASK(cuMemcpyHtoD(base, &word, 4));
    ASK(cuMemsetD8Async(base, 0, 4, w.stream));
    ASK(cuMemSetAccess(base, 2 * GRANULE, &read_only, 1));
    ASK(cuMemcpyDtoH(&word, base, 4));
    ASK(cuMemcpyHtoD(base, &word, 4));
    ASK(cuMemSetAccess(base, 2 * GRANULE, &READ_WRITE, 1));
    ASK(cuMemcpyHtoD(base, &word, 4));
    ASK(cuCtxSynchronize());
    ASK(cuMemAddressFree(base, 4 * GRANULE));
    ASK(cuMemUnmap(base, GRANULE));
    ASK(cuMemRelease(handle));
    ASK(cuMemRetainAllocationHandle(&handle, (void *)base));
    ASK(cuMemRelease(handle));
    ASK(cuMemUnmap(base, 2 * GRANULE));
    ASK(cuMemcpyHtoD(base, &word, 4));
    ASK(cuMemAddressFree(base, GRANULE));
    ASK(cuMemAddressFree(base, 4 * GRANULE));
}

CASE_THAT(ALONE, pools)
{
    World w;
    CUmemPoolProps good = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, DEVICE_0}, c;
    CUmemoryPool pool, standard, seen;
    CUmemAccess_flags access;
    CUmemLocation device = DEVICE_0;
    CUdeviceptr d;
    ASK(cuMemPoolCreate(&pool, VARY(c.location.id = 99)));
    ASK(cuMemPoolCreate(&pool, VARY(c.allocType = CU_MEM_ALLOCATION_TYPE_INVALID)));
    ASK(cuMemPoolCreate(&pool, VARY(c.maxSize = 64 << 20)));
    ASK(cuMemAllocFromPoolAsync(&d, 128 << 20, pool, w.stream));
    ASK(cuMemAllocFromPoolAsync(&d, 4096, pool, w.stream));
    ASK(cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, d), seen == pool);
    ASK(cuMemPoolGetAccess(&access, pool, &device), access);
    for (int attribute = 0; attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH + 1; attribute++) {
        uint64_t value = 0, one = 1;
        about("attribute", attribute);
        ASK(cuMemPoolSetAttribute(pool, CUmemPool_attribute(attribute), &one));
        ASK(cuMemPoolGetAttribute(pool, CUmemPool_attribute(attribute), &value), value != 0);
    }
    topic = "";
    ASK(cuMemFreeAsync(d + 8, w.stream));
    ASK(cuMemFreeAsync(0, w.stream));
    ASK(cuMemFreeAsync((CUdeviceptr)w.host, w.stream));
    ASK(cuMemFreeAsync(w.managed, w.stream));
    ASK(cuDeviceGetDefaultMemPool(&standard, 0));
    ASK(cuMemPoolDestroy(standard));
    ASK(cuDeviceSetMemPool(0, pool));
    ASK(cuDeviceGetMemPool(&seen, 0), seen == pool);
    ASK(cuMemPoolDestroy(pool));
    ASK(cuDeviceGetMemPool(&seen, 0), seen == standard);
    ASK(cuMemsetD8Async(d, 1, 4096, w.stream));
    ASK(cuMemFreeAsync(d, w.stream));
    ASK(cuMemFreeAsync(w.device, w.stream));
    ASK(cuCtxSynchronize());
    ASK(cuMemsetD8(w.device, 0, 4));
}
