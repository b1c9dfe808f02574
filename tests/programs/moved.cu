// A program that holds each kind of state that a move must carry. It answers each line of input with a line of JSON.
//
//   make KIND    set up that kind of state: see `kinds`
//   step         use, change and check all that has been set up
//   churn N      make and destroy objects N times, and change settings
//   fill MIB     allocate and fill that much;  touch MIB   change that much of it
//   work SECONDS step for that long, and give the longest step as "seconds"
#include "heap.h"
#include "measure.h"

#include <cstring>
#include <cuda.h>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

using Step = std::function<void()>;

static cudaStream_t stream;

__global__ void advance(unsigned *words, size_t count, unsigned base, unsigned *wrong)
{
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += size_t(gridDim.x) * blockDim.x) {
        unsigned expected = base + unsigned(i) * 2654435761u;
        if (wrong && words[i] != expected)
            atomicAdd(wrong, 1);
        words[i] = expected + 1;
    }
}

template <class T> static T *allocate(size_t count = 1)
{
    T *pointer;
    OK(cudaMalloc(&pointer, count * sizeof(T)));
    OK(cudaMemset(pointer, 0, count * sizeof(T)));
    return pointer;
}

template <class T> static T fetch(const T *pointer)
{
    T value;
    OK(cudaStreamSynchronize(stream));
    OK(cudaMemcpy(&value, pointer, sizeof value, cudaMemcpyDefault));
    return value;
}

// Every word is checked and changed at each step.
static Step counting(void *memory, size_t bytes)
{
    unsigned *wrong = allocate<unsigned>(), base = unsigned(rand());
    advance<<<8, 64, 0, stream>>>((unsigned *)memory, bytes / 4, base, nullptr);
    return [=]() mutable {
        advance<<<8, 64, 0, stream>>>((unsigned *)memory, bytes / 4, ++base, wrong);
        REQUIRE(fetch(wrong) == 0);
    };
}

static Step all_of(std::vector<Step> steps)
{
    return [=]() mutable {
        for (Step &step : steps)
            step();
    };
}

// ---- Memory

static Step make_plain()
{
    void *small = allocate<char>(1000), *gone = allocate<char>(5 << 20), *large = allocate<char>(3 << 20), *rows,
         *pooled;
    size_t pitch;
    OK(cudaFree(gone));
    OK(cudaMallocPitch(&rows, &pitch, 1000, 300));
    OK(cudaMallocAsync(&pooled, 300000, stream));
    return all_of(
        {counting(small, 1000), counting(large, 3 << 20), counting(rows, pitch * 299), counting(pooled, 300000)});
}

// The host and a kernel take turns to change a word in each part.
static Step shared_with_host(unsigned *words, size_t bytes)
{
    size_t count = bytes / 4, places[] = {0, count / 2, count - 1};
    unsigned *wrong = allocate<unsigned>(), value = 0;
    for (size_t place : places)
        words[place] = 0;
    return [=]() mutable {
        for (size_t place : places) {
            REQUIRE(words[place]++ == value);
            advance<<<1, 1, 0, stream>>>(words + place, 1, value + 1, wrong);
            OK(cudaStreamSynchronize(stream));
        }
        value += 2;
        REQUIRE(fetch(wrong) == 0);
    };
}

static Step make_managed()
{
    unsigned *gone, *small, *large, *untouched;
    OK(cudaMallocManaged(&gone, 100000));
    OK(cudaMallocManaged(&small, 4000));
    OK(cudaMallocManaged(&large, 20 << 20));
    OK(cudaMallocManaged(&untouched, 1 << 20));
    OK(cudaFree(gone));
    return all_of({shared_with_host(small, 4000), shared_with_host(large, 20 << 20), counting(untouched, 1 << 20)});
}

static Step make_pinned()
{
    unsigned *small, *large, *registered = (unsigned *)heap_pages(8192);
    OK(cudaMallocHost(&small, 400));
    OK(cudaMallocHost(&large, 5 << 20));
    OK(cudaHostRegister(registered, 8192, cudaHostRegisterMapped));
    return all_of({shared_with_host(small, 400), shared_with_host(large, 5 << 20), shared_with_host(registered, 8192)});
}

// As PyTorch's expandable segments: access is set for a range, of which a part is unmapped later.
static Step make_virtual()
{
    const size_t piece = 2 << 20;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr start;
    CUmemGenericAllocationHandle handles[3];
    OK(cuMemAddressReserve(&start, 8 * piece, 0, 0, 0));
    for (int i = 0; i < 3; i++) {
        OK(cuMemCreate(&handles[i], piece, &properties, 0));
        OK(cuMemMap(start + i * piece, piece, 0, handles[i], 0));
    }
    OK(cuMemSetAccess(start, 3 * piece, &access, 1));
    OK(cuMemUnmap(start, piece));
    OK(cuMemRelease(handles[0]));
    OK(cuMemRelease(handles[1]));
    return counting((void *)(start + piece), 2 * piece);
}

static Step make_copies()
{
    std::vector<char> bytes(3 << 20, 1);
    char *device = allocate<char>(bytes.size()), value = 0;
    return [=]() mutable {
        OK(cudaMemcpy(bytes.data(), device, bytes.size(), cudaMemcpyDefault));
        REQUIRE(bytes == std::vector<char>(bytes.size(), value));
        bytes.assign(bytes.size(), ++value);
        OK(cudaMemcpy(device, bytes.data(), bytes.size(), cudaMemcpyDefault));
    };
}

// ---- Code

__device__ int total = 7;
__constant__ int addend;
__managed__ int managed_total;

struct Shape {
    __device__ virtual int sides() const = 0;
};

struct Square : Shape {
    __device__ int sides() const override
    {
        return 4;
    }
};

struct Kept {
    int *total;
    alignas(8) char shape[sizeof(Square)];
    int result;
};

__global__ void keep(Kept *kept)
{
    kept->total = &total;
    new (kept->shape) Square;
}

// The host never learns the names of `calls` and `total`.
__global__ void use(Kept *kept)
{
    static int calls;
    managed_total += addend;
    kept->result = (*kept->total += addend) + 1000 * ++calls * ((Shape *)kept->shape)->sides();
}

static Step make_variables()
{
    Kept *kept = allocate<Kept>();
    int three = 3, count = 0;
    OK(cudaMemcpyToSymbol(addend, &three, sizeof three));
    keep<<<1, 1, 0, stream>>>(kept);
    return [=]() mutable {
        use<<<1, 1, 0, stream>>>(kept);
        count++;
        REQUIRE(fetch(&kept->result) == 7 + 3 * count + 4000 * count && managed_total == 3 * count);
    };
}

static const char COUNTER[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                              ".global .u32 first, second = 5;\n"
                              ".visible .entry count(.param .u64 out) {\n"
                              "  .reg .u32 n; .reg .u64 a;\n"
                              "  atom.global.add.u32 n, [second], 1;\n"
                              "  ld.param.u64 a, [out]; st.global.u32 [a], n; ret; }\n";

static Step make_module()
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, COUNTER));
    OK(cuModuleGetFunction(&function, module, "count"));
    unsigned *out = allocate<unsigned>(), count = 5;
    return [=]() mutable {
        void *arguments[] = {&out};
        OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
        REQUIRE(fetch(out) == count++);
    };
}

__global__ void add(int *sum, int amount)
{
    *sum += amount;
}

static Step make_settings()
{
    OK(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000));
    OK(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    int *sum = allocate<int>();
    return [=] {
        add<<<1, 1, 60000, stream>>>(sum, 1);
        OK(cudaGetLastError());
        OK(cudaStreamSynchronize(stream));
    };
}

// ---- Textures

__global__ void feed_back(cudaTextureObject_t texture, cudaSurfaceObject_t surface, int *out)
{
    int value = tex2D<int>(texture, 5, 3);
    surf2Dwrite(value + 1, surface, 5 * 4, 3);
    *out = value;
}

static Step make_textures()
{
    cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaTextureDesc sampler = {};
    cudaTextureObject_t gone, texture;
    cudaSurfaceObject_t surface;
    std::vector<int> values(16 * 8, 40);
    OK(cudaMallocArray(&resource.res.array.array, &format, 16, 8, cudaArraySurfaceLoadStore));
    OK(cudaMemcpy2DToArray(resource.res.array.array, 0, 0, values.data(), 64, 64, 8, cudaMemcpyHostToDevice));
    OK(cudaCreateTextureObject(&gone, &resource, &sampler, nullptr));
    OK(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    OK(cudaCreateSurfaceObject(&surface, &resource));
    OK(cudaDestroyTextureObject(gone));
    int *out = allocate<int>(), value = 40;
    return [=]() mutable {
        feed_back<<<1, 1, 0, stream>>>(texture, surface, out);
        REQUIRE(fetch(out) == value++);
    };
}

// ---- Graphs

// Of all that it was made from, only the graph is left.
static cudaGraph_t capture(int *sum, int amount, int *calls)
{
    cudaStream_t origin, side;
    cudaEvent_t event;
    cudaGraph_t graph;
    OK(cudaStreamCreate(&origin));
    OK(cudaStreamCreate(&side));
    OK(cudaEventCreate(&event));
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    add<<<1, 1, 0, origin>>>(sum, amount);
    OK(cudaEventRecord(event, origin));
    OK(cudaStreamWaitEvent(side, event));
    add<<<1, 1, 0, side>>>(sum, 100);
    OK(cudaLaunchHostFunc(
        side, [](void *count) { ++*(int *)count; }, calls));
    OK(cudaEventRecord(event, side));
    OK(cudaStreamWaitEvent(origin, event));
    OK(cudaStreamEndCapture(origin, &graph));
    OK(cudaEventDestroy(event));
    OK(cudaStreamDestroy(side));
    OK(cudaStreamDestroy(origin));
    return graph;
}

// Each step launches what the step before has set.
static Step make_updated_graph()
{
    int *sum = allocate<int>(), *calls = new int(0), amount = 1, expected = 0;
    cudaGraphExec_t exec;
    cudaGraph_t first = capture(sum, amount, calls);
    OK(cudaGraphInstantiate(&exec, first));
    OK(cudaGraphDestroy(first));
    return [=]() mutable {
        OK(cudaGraphLaunch(exec, stream));
        REQUIRE(fetch(sum) == (expected += amount + 100) && *calls == amount);
        cudaGraph_t next = capture(sum, ++amount, calls);
        cudaGraphExecUpdateResultInfo outcome;
        OK(cudaGraphExecUpdate(exec, next, &outcome));
        OK(cudaGraphDestroy(next));
    };
}

// The first executable graph keeps the parameters that its graph had then.
static Step make_edited_graph()
{
    int *sum = allocate<int>(), expected = 0, amount = 0;
    cudaGraph_t graph = capture(sum, 1, new int(0));
    cudaGraphNode_t node;
    size_t one = 1;
    OK(cudaGraphGetRootNodes(graph, &node, &one));
    auto set = [=](cudaGraphExec_t exec, int value) mutable {
        void *arguments[] = {&sum, &value};
        cudaKernelNodeParams kernel = {(void *)add, 1, 1, 0, arguments, nullptr};
        OK(exec ? cudaGraphExecKernelNodeSetParams(exec, node, &kernel) : cudaGraphKernelNodeSetParams(node, &kernel));
    };
    cudaGraphExec_t early, edited;
    set(nullptr, 20);
    OK(cudaGraphInstantiate(&early, graph));
    set(nullptr, amount);
    OK(cudaGraphInstantiate(&edited, graph));
    return [=]() mutable {
        OK(cudaGraphLaunch(early, stream));
        OK(cudaGraphLaunch(edited, stream));
        REQUIRE(fetch(sum) == (expected += 120 + amount + 100));
        set(edited, ++amount);
        set(nullptr, -amount);
    };
}

// ---- Graphs that allocate

static cudaGraph_t captured(const Step &work)
{
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    OK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

// Destroys the graph.
static cudaGraphExec_t instantiate(cudaGraph_t graph, unsigned long long flags = 0)
{
    cudaGraphExec_t exec;
    OK(cudaGraphInstantiateWithFlags(&exec, graph, flags));
    OK(cudaGraphDestroy(graph));
    return exec;
}

// Adds 1 to `sum`, by way of memory of that size which the graph allocates and frees.
static cudaGraphExec_t count_through_scratch(int *sum, size_t bytes)
{
    return instantiate(captured([=] {
        int *scratch;
        OK(cudaMallocAsync(&scratch, bytes, stream));
        int *last = scratch + bytes / sizeof(int) - 1;
        OK(cudaMemcpyAsync(last, sum, sizeof(int), cudaMemcpyDeviceToDevice, stream));
        add<<<1, 1, 0, stream>>>(last, 1);
        OK(cudaMemcpyAsync(sum, last, sizeof(int), cudaMemcpyDeviceToDevice, stream));
        OK(cudaFreeAsync(scratch, stream));
    }));
}

// A graph that has gone leaves a gap among the addresses, and each step replaces another.
static Step make_graph_scratch()
{
    int *sum = allocate<int>(), expected = 0;
    cudaGraphExec_t gone = count_through_scratch(sum, 40 << 20), kept = count_through_scratch(sum, 3 << 20),
                    newest = count_through_scratch(sum, 1000);
    OK(cudaGraphLaunch(gone, stream));
    OK(cudaGraphExecDestroy(gone));
    return [=]() mutable {
        OK(cudaGraphLaunch(kept, stream));
        OK(cudaGraphLaunch(newest, stream));
        REQUIRE(fetch(sum) == 1 + (expected += 2));
        cudaGraphExec_t next = count_through_scratch(sum, 1000);
        OK(cudaGraphExecDestroy(newest));
        newest = next;
    };
}

// The memory comes from a node, and outlasts both the graph and the executable graph.
static Step make_memory_of_ended_graph()
{
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaMemAllocNodeParams params = {};
    params.poolProps.allocType = cudaMemAllocationTypePinned;
    params.poolProps.location.type = cudaMemLocationTypeDevice;
    params.bytesize = 300000;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &params));
    cudaGraphExec_t exec = instantiate(graph);
    OK(cudaGraphLaunch(exec, stream));
    OK(cudaGraphExecDestroy(exec));
    return counting(params.dptr, params.bytesize);
}

// Each step checks what the launch in the step before has left, ends that as `ending` says, and launches again.
enum Ending { BY_CALL, BY_GRAPH, BY_LAUNCH };

static Step left_by_each_launch(Ending ending)
{
    int *launches = allocate<int>(), *left, expected = 1;
    cudaGraph_t graph = captured([&] {
        void *scratch; // NVIDIA's driver may give its address to `left`
        OK(cudaMallocAsync(&scratch, 5 << 20, stream));
        OK(cudaFreeAsync(scratch, stream));
        OK(cudaMallocAsync(&left, 4000, stream));
        add<<<1, 1, 0, stream>>>(launches, 1);
        OK(cudaMemcpyAsync(left + 999, launches, sizeof(int), cudaMemcpyDeviceToDevice, stream));
    });
    cudaGraphExec_t exec = instantiate(graph, ending == BY_LAUNCH ? cudaGraphInstantiateFlagAutoFreeOnLaunch : 0),
                    freeing = nullptr;
    if (ending == BY_GRAPH)
        freeing = instantiate(captured([=] { OK(cudaFreeAsync(left, stream)); }));
    OK(cudaGraphLaunch(exec, stream));
    return [=]() mutable {
        REQUIRE(fetch(left + 999) == expected && fetch(launches) == expected);
        if (ending != BY_LAUNCH)
            OK(freeing ? cudaGraphLaunch(freeing, stream) : cudaFreeAsync(left, stream));
        OK(cudaGraphLaunch(exec, stream));
        expected++;
    };
}

// The first allocation is the second launch's. The other was both launches', and has been freed since.
static Step make_memory_freed_in_part()
{
    void *first, *second;
    cudaGraph_t graph = captured([&] {
        OK(cudaMallocAsync(&first, 1000, stream));
        OK(cudaMallocAsync(&second, 1000, stream));
    });
    cudaGraphExec_t exec = instantiate(graph, cudaGraphInstantiateFlagAutoFreeOnLaunch);
    for (void *freed : {first, second}) {
        OK(cudaGraphLaunch(exec, stream));
        OK(cudaFreeAsync(freed, stream));
    }
    return counting(first, 1000);
}

static Step make_graph_memory()
{
    return all_of({make_memory_of_ended_graph(), make_memory_freed_in_part(), left_by_each_launch(BY_CALL),
                   left_by_each_launch(BY_GRAPH), left_by_each_launch(BY_LAUNCH)});
}

// ---- The kernels' heap. Their code is loaded apart, so that the other kinds run without it.

// Every `stride`th thread frees its block in the table, and takes another unless its size is 0.
static const char RENEW[] = R"(.version 7.0
.target sm_75
.address_size 64
.extern .func (.param .b64 block) malloc(.param .b64 size);
.extern .func free(.param .b64 block);
.visible .entry renew(.param .u64 table, .param .u64 sizes, .param .u32 stride) {
    .reg .pred p; .reg .u32 i, n; .reg .u64 slot, at, block, size;
    mov.u32 i, %tid.x;
    ld.param.u32 n, [stride]; rem.u32 n, i, n; setp.ne.u32 p, n, 0; @p ret;
    ld.param.u64 slot, [table]; mad.wide.u32 slot, i, 8, slot; ld.global.u64 block, [slot];
    ld.param.u64 at, [sizes]; mad.wide.u32 at, i, 8, at; ld.global.u64 size, [at];
    { .param .b64 a; st.param.b64 [a], block; call free, (a); }
    st.global.u64 [slot], 0; setp.eq.u64 p, size, 0; @p ret;
    { .param .b64 a; .param .b64 r; st.param.b64 [a], size; call (r), malloc, (a); ld.param.b64 block, [r]; }
    st.global.u64 [slot], block;
    ret;
})";

// Fills every `stride`th block with its own addresses, or with a stride of 0 checks all.
__global__ void mark_blocks(size_t **table, const size_t *sizes, unsigned stride, unsigned *wrong)
{
    size_t *block = table[threadIdx.x];
    for (size_t i = 0; i < sizes[threadIdx.x] / 8; i++) {
        if (!block || (!stride && block[i] != ~size_t(block + i)))
            atomicAdd(wrong, 1);
        else if (stride && threadIdx.x % stride == 0)
            block[i] = ~size_t(block + i);
    }
}

struct Blocks {
    enum { COUNT = 64 };
    size_t **table = allocate<size_t *>(COUNT), *sizes = allocate<size_t>(COUNT);
    unsigned *wrong = allocate<unsigned>();
    CUlibrary library;
    CUkernel kernel;

    // The program's own variables get their addresses first, so that those do not depend on code that is unloaded.
    void load()
    {
        check();
        OK(cuLibraryLoadData(&library, RENEW, nullptr, nullptr, 0, nullptr, nullptr, 0));
        OK(cuLibraryGetKernel(&kernel, library, "renew"));
    }

    // With `is_final` those blocks are only freed.
    void renew(unsigned stride, bool is_final = false)
    {
        for (unsigned i = 0; i < COUNT; i += stride) {
            size_t size = is_final ? 0 : i == 7 ? 300000 : 8 + 8 * size_t(rand() % (i % 8 ? 20 : 600));
            OK(cudaMemcpy(sizes + i, &size, sizeof size, cudaMemcpyHostToDevice));
        }
        void *arguments[] = {&table, &sizes, &stride};
        OK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, COUNT, 1, 1, 0, stream, arguments, nullptr));
        mark_blocks<<<1, COUNT, 0, stream>>>(table, sizes, stride, wrong);
        check();
    }

    void check()
    {
        mark_blocks<<<1, COUNT, 0, stream>>>(table, sizes, 0, wrong);
        REQUIRE(fetch(wrong) == 0);
    }
};

// Blocks are held from step to step. A new one that overlapped another would change that one's words.
static Step make_heap()
{
    Blocks blocks;
    blocks.load();
    blocks.renew(1);
    return [=, stride = 0u]() mutable {
        blocks.check();
        blocks.renew(2 + ++stride % 6);
    };
}

// It has another size, and comes after streams that have gone. No code that calls malloc stays loaded.
static Step make_late_heap()
{
    std::vector<cudaStream_t> gone(100);
    for (cudaStream_t &each : gone)
        OK(cudaStreamCreate(&each));
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 5 << 20));
    Blocks blocks;
    blocks.load();
    blocks.renew(1);
    OK(cuLibraryUnload(blocks.library));
    for (cudaStream_t each : gone)
        OK(cudaStreamDestroy(each));
    return [=]() mutable { blocks.check(); };
}

// Each step frees all that it takes. The heap's size stays fixed.
static Step make_empty_heap()
{
    Blocks blocks;
    blocks.load();
    blocks.renew(1);
    blocks.renew(1, true);
    return [=]() mutable {
        REQUIRE(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20) == cudaErrorInvalidValue);
        cudaGetLastError();
        blocks.renew(1);
        blocks.renew(1, true);
    };
}

// No kernel that calls malloc has run, so the heap's size can still be set.
static Step make_unused_heap()
{
    Blocks().load();
    return [size = size_t(8)]() mutable { OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, (size ^= 1) << 20)); };
}

// ---- Events and ids

static float between(cudaEvent_t start, cudaEvent_t end)
{
    float milliseconds;
    OK(cudaEventSynchronize(end));
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    return milliseconds;
}

static Step make_events()
{
    cudaEvent_t start, end, later, never;
    for (cudaEvent_t *event : {&start, &end, &later, &never})
        OK(cudaEventCreate(event));
    double before = now();
    OK(cudaEventRecord(start, stream));
    OK(cudaEventSynchronize(start));
    double after = now();
    while (now() < after + 0.003)
        continue;
    OK(cudaEventRecord(end, stream));
    float interval = between(start, end);
    return [=] {
        REQUIRE(fabs(between(start, end) - interval) < 0.001);
        double earliest = now();
        OK(cudaEventRecord(later, stream));
        float age = between(start, later), unused;
        // The time from one worker's last look to the other's first is lost.
        REQUIRE(age <= (now() - before) * 1000 + 1 && age >= (earliest - after) * 1000 / 4);
        REQUIRE(cudaEventElapsedTime(&unused, start, never) == cudaErrorInvalidResourceHandle);
        cudaGetLastError();
    };
}

static Step make_ids()
{
    std::map<cudaStream_t, unsigned long long> ids;
    return [=]() mutable {
        std::set<unsigned long long> seen;
        for (int i = 0; i < 20; i++) {
            cudaStream_t another;
            OK(cudaStreamCreate(&another));
            OK(cudaStreamGetId(another, &ids[another]));
        }
        for (auto [each, first] : ids) {
            unsigned long long id;
            OK(cudaStreamGetId(each, &id));
            REQUIRE(id == first && seen.insert(id).second);
        }
    };
}

// ---- IPC, through the file that HANDLES names. The exporter adds 1 at each step and the importer 100, in turn.

struct Handles {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
};

__global__ void add_late(volatile int *sum)
{
    for (long long start = clock64(); clock64() - start < 20000000;)
        continue;
    *sum += 1;
}

static Step make_export()
{
    Handles handles;
    cudaEvent_t event;
    int *sum = allocate<int>(1 << 20);
    OK(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    OK(cudaIpcGetMemHandle(&handles.memory, sum));
    OK(cudaIpcGetEventHandle(&handles.event, event));
    FILE *file = fopen(getenv("HANDLES"), "w");
    REQUIRE(file && fwrite(&handles, sizeof handles, 1, file) == 1 && fclose(file) == 0);
    return [=] {
        cudaIpcEventHandle_t again;
        OK(cudaIpcGetEventHandle(&again, event));
        REQUIRE(memcmp(&again, &handles.event, sizeof again) == 0 && fetch(sum) % 101 == 0);
        add_late<<<1, 1, 0, stream>>>(sum);
        OK(cudaEventRecord(event, stream));
        size_t available, all;
        OK(cudaMemGetInfo(&available, &all)); // so that the worker has recorded the event
    };
}

static Step make_import()
{
    Handles handles;
    cudaEvent_t event;
    int *sum;
    FILE *file = fopen(getenv("HANDLES"), "r");
    REQUIRE(file && fread(&handles, sizeof handles, 1, file) == 1 && fclose(file) == 0);
    OK(cudaIpcOpenMemHandle((void **)&sum, handles.memory, cudaIpcMemLazyEnablePeerAccess));
    OK(cudaIpcOpenEventHandle(&event, handles.event));
    return [=] {
        OK(cudaStreamWaitEvent(stream, event));
        add<<<1, 1, 0, stream>>>(sum, 100);
        REQUIRE(fetch(sum) % 101 == 0);
    };
}

// ---- What cannot be carried

static Step make_shared_pages()
{
    unsigned *words;
    OK(cudaMallocHost(&words, 400));
    return [] {};
}

// A host function cannot be disabled. The memory is held after every other step, beginning with the first.
static Step make_memory_left_by_host_graph()
{
    void *memory;
    cudaGraphExec_t exec = instantiate(captured([&] {
        OK(cudaMallocAsync(&memory, 100, stream));
        OK(cudaLaunchHostFunc(
            stream, [](void *) {}, nullptr));
    }));
    return [=, is_held = false]() mutable {
        OK((is_held = !is_held) ? cudaGraphLaunch(exec, stream) : cudaFreeAsync(memory, stream));
        OK(cudaStreamSynchronize(stream));
    };
}

static const std::map<std::string, Step (*)()> kinds = {
    {"plain", make_plain},
    {"managed", make_managed},
    {"pinned", make_pinned},
    {"virtual", make_virtual},
    {"copies", make_copies},
    {"variables", make_variables},
    {"module", make_module},
    {"settings", make_settings},
    {"textures", make_textures},
    {"updated_graph", make_updated_graph},
    {"edited_graph", make_edited_graph},
    {"graph_scratch", make_graph_scratch},
    {"graph_memory", make_graph_memory},
    {"heap", make_heap},
    {"late_heap", make_late_heap},
    {"empty_heap", make_empty_heap},
    {"unused_heap", make_unused_heap},
    {"events", make_events},
    {"ids", make_ids},
    {"export", make_export},
    {"import", make_import},
    {"shared_pages", make_shared_pages},
    {"memory_left_by_host_graph", make_memory_left_by_host_graph},
};

static void churn(int rounds)
{
    static Step update = make_updated_graph(), edit = make_edited_graph(), scratch = make_graph_scratch(),
                left = make_graph_memory();
    for (int i = 0; i < rounds; i++) {
        update();
        edit();
        scratch();
        left();
        OK(cudaFree(allocate<char>(3 << 20)));
        OK(cudaFuncSetAttribute(keep, cudaFuncAttributePreferredSharedMemoryCarveout, i % 100));
    }
}

int main()
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    OK(cudaStreamCreate(&stream));
    puts("{\"seconds\": 0}");
    std::vector<Step> steps;
    unsigned *filled = nullptr;
    for (char line[80], verb[80], word[80] = ""; fgets(line, sizeof line, stdin);) {
        REQUIRE(sscanf(line, "%79s %79s", verb, word) >= 1);
        const std::string command = verb;
        const size_t bytes = size_t(atof(word) * (1 << 20));
        double longest = 0;
        if (command == "make")
            steps.push_back(kinds.at(word)());
        else if (command == "churn")
            churn(atoi(word));
        else if (command == "fill" || command == "touch")
            advance<<<256, 64>>>(filled = filled ? filled : allocate<unsigned>(bytes / 4), bytes / 4, rand(), nullptr);
        for (double start = now(), end = start + (command == "work" ? atof(word) : 0), last = start;
             (command == "work" || command == "step") && (last == start || last < end);) {
            for (Step &step : steps)
                step();
            longest = fmax(longest, now() - last);
            last = now();
        }
        if (command != "step")
            OK(cudaDeviceSynchronize());
        printf("{\"seconds\": %f}\n", longest);
    }
}
