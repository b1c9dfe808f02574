// A program that repeats one kind of step, for tests that count its traffic or disturb it. Usage: steps KIND [MIB]
//
// It holds MIB mebibytes of device memory, warms up and prints "ready PID". Each line of input is a number of steps,
// answered by "done TOTAL". After an error it prints what that call and some later ones returned, and exits with 3.
#include "measure.h"

#include <map>
#include <string>
#include <unistd.h>
#include <utility>
#include <vector>

constexpr size_t WORDS = 1 << 18;

static cudaStream_t stream, side;
static cudaEvent_t event;
static int *device, *upload, *download, total;
static size_t held_bytes;

#define TRY(call) give_up_on(call)

static void give_up_on(cudaError_t result)
{
    if (result == cudaSuccess)
        return;
    void *p;
    printf("error %d, then %d %d %d\n", result, cudaDeviceSynchronize(), cudaMalloc(&p, 4),
           cudaMemcpy(&p, device, 4, cudaMemcpyDeviceToHost));
    exit(3);
}

__global__ void add(int *p, int v)
{
    *p += v;
}

__global__ void spin(volatile int *p)
{
    while (*p >= 0) {
    }
}

static void launch(int *p = device)
{
    add<<<1, 1, 0, stream>>>(p, 1);
    total++;
}

// As PyTorch's Tensor.item().
static void read_back()
{
    TRY(cudaMemcpyAsync(download, device, 4, cudaMemcpyDeviceToHost, stream));
    TRY(cudaStreamSynchronize(stream));
    REQUIRE(*download == total);
}

static void launches()
{
    for (int i = 0; i < 50; i++)
        launch();
    read_back();
}

// What frameworks ask between their launches.
static void questions()
{
    int value;
    size_t limit;
    cudaFuncAttributes function;
    cudaPointerAttributes pointer;
    cudaStreamCaptureStatus status;
    TRY(cudaGetDevice(&value));
    TRY(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0));
    TRY(cudaDeviceGetLimit(&limit, cudaLimitStackSize));
    TRY(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024));
    TRY(cudaFuncGetAttributes(&function, add));
    TRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, add, 128, 0));
    TRY(cudaPointerGetAttributes(&pointer, device + 5));
    TRY(cudaPointerGetAttributes(&pointer, upload + 5));
    TRY(cudaStreamIsCapturing(stream, &status));
    TRY(cudaStreamGetPriority(stream, &value));
    launches();
}

static void events()
{
    cudaEvent_t brief;
    TRY(cudaEventCreateWithFlags(&brief, cudaEventDisableTiming));
    TRY(cudaMemsetAsync(device + 1, 0, 4, side));
    TRY(cudaEventRecord(brief, side));
    TRY(cudaStreamWaitEvent(stream, brief));
    TRY(cudaEventDestroy(brief));
    launch();
    TRY(cudaEventRecord(event, stream));
    while (cudaEventQuery(event) == cudaErrorNotReady)
        usleep(20);
    read_back();
}

static void uploads()
{
    *upload = total += 7;
    TRY(cudaMemcpyAsync(device + 1, &total, 4, cudaMemcpyHostToDevice, stream));
    TRY(cudaMemcpyAsync(device, upload, 4 * WORDS, cudaMemcpyHostToDevice, stream));
    launch();
    read_back();
}

// As llama.cpp: small inputs in the thread's own stream, each waited for, then kernels in another, and the logits.
static void waited_inputs()
{
    constexpr size_t LOGITS = 600000;
    total += 7;
    for (int i = 19; i >= 0; i--) {
        TRY(cudaMemcpyAsync(device + 64 * i, &total, 4, cudaMemcpyHostToDevice, cudaStreamPerThread));
        TRY(cudaStreamSynchronize(cudaStreamPerThread));
    }
    int input = total;
    for (int i = 0; i < 10; i++)
        launch();
    TRY(cudaMemcpyAsync(upload, device, LOGITS, cudaMemcpyDeviceToHost, stream));
    TRY(cudaStreamSynchronize(stream));
    REQUIRE(upload[0] == total && upload[64 * 19] == input);
}

// 20 temporaries, then one wait.
static void temporaries(bool ordered)
{
    for (int i = 1; i <= 20; i++) {
        int *p;
        TRY(ordered ? cudaMallocAsync(&p, i * 40000, stream) : cudaMalloc(&p, i * 40000));
        add<<<1, 1, 0, stream>>>(p, 1);
        launch();
        TRY(ordered ? cudaFreeAsync(p, stream) : cudaFree(p));
    }
    read_back();
}

// Tensors that are each allocated and copied synchronously from one pageable buffer, which is changed at once. Another
// stream reads them, and then they are freed.
static void load_weights()
{
    constexpr size_t TENSORS = 8, TENSOR = 625000;
    static std::vector<int> source(TENSOR);
    int *tensors[TENSORS];
    for (int *&tensor : tensors) {
        source.front() = source.back() = ++total;
        TRY(cudaMalloc(&tensor, 4 * TENSOR));
        TRY(cudaMemcpy(tensor, source.data(), 4 * TENSOR, cudaMemcpyHostToDevice));
    }
    for (size_t i = 0; i < TENSORS; i++)
        TRY(cudaMemcpyAsync(upload + i, tensors[i] + TENSOR - 1, 4, cudaMemcpyDeviceToHost, side));
    TRY(cudaStreamSynchronize(side));
    for (size_t i = 0; i < TENSORS; i++) {
        REQUIRE(upload[i] == int(total - TENSORS + 1 + i));
        TRY(cudaFree(tensors[i]));
    }
}

static void large_download()
{
    static std::vector<int> seen(held_bytes / 4);
    launch();
    TRY(cudaMemcpy(seen.data(), device, held_bytes, cudaMemcpyDeviceToHost));
    REQUIRE(seen[0] == total);
}

template <int N> __global__ void add_constant(int *p)
{
    *p += N;
}

template <int... N> static std::vector<const void *> kernels(std::integer_sequence<int, N...>)
{
    return {(const void *)add_constant<N>...};
}

// Each step is the first use of a kernel, of which there are 16.
static void first_use(bool asks)
{
    static const auto all = kernels(std::make_integer_sequence<int, 16>());
    static int next;
    const void *kernel = all.at(next);
    cudaFuncAttributes attributes;
    void *arguments[] = {&device};
    if (asks)
        TRY(cudaFuncGetAttributes(&attributes, kernel));
    TRY(cudaLaunchKernel(kernel, 1, 1, arguments, 0, stream));
    total += next++;
    read_back();
}

// As JAX: each step captures anew, and updates a node of the graph that it launches.
static void graphs()
{
    static cudaGraphExec_t exec;
    static cudaGraphNode_t node;
    cudaGraph_t child, parent;
    TRY(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    launch();
    TRY(cudaStreamEndCapture(stream, &child));
    if (!exec) {
        TRY(cudaGraphCreate(&parent, 0));
        TRY(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, child));
        TRY(cudaGraphInstantiate(&exec, parent));
    }
    TRY(cudaGraphExecChildGraphNodeSetParams(exec, node, child));
    TRY(cudaGraphDestroy(child));
    TRY(cudaGraphLaunch(exec, stream));
    read_back();
}

static void host_functions()
{
    launch();
    TRY(cudaLaunchHostFunc(stream, free, nullptr));
    read_back();
}

static void one_managed_page()
{
    static int *managed;
    if (!managed)
        TRY(cudaMallocManaged(&managed, held_bytes));
    int *word = managed + size_t(total) * 1000003 % (held_bytes / 4), value = total;
    *word = value;
    launch(word);
    TRY(cudaStreamSynchronize(stream));
    REQUIRE(*word == value + 1);
}

// As a paged optimiser does: the host fills the buffer once, and from then on only kernels use it.
static void rewritten_managed()
{
    static int *managed;
    if (!managed) {
        TRY(cudaMallocManaged(&managed, held_bytes));
        memset(managed, 1, held_bytes);
    }
    launch(device);
    TRY(cudaMemsetAsync(managed, total, held_bytes, stream));
    TRY(cudaStreamSynchronize(stream));
}

static void endless()
{
    spin<<<1, 1, 0, stream>>>(device);
    puts("launched");
    read_back();
}

int main(int argc, char **argv)
{
    const std::map<std::string, void (*)()> kinds = {{"launches", launches},
                                                     {"questions", questions},
                                                     {"events", events},
                                                     {"uploads", uploads},
                                                     {"graphs", graphs},
                                                     {"host_functions", host_functions},
                                                     {"managed", one_managed_page},
                                                     {"endless", endless},
                                                     {"rewritten", rewritten_managed},
                                                     {"waited_inputs", waited_inputs},
                                                     {"first_launch", [] { first_use(false); }},
                                                     {"first_questions", [] { first_use(true); }},
                                                     {"load_weights", load_weights},
                                                     {"malloc_free", [] { temporaries(false); }},
                                                     {"malloc_async", [] { temporaries(true); }},
                                                     {"large_download", large_download}};
    REQUIRE(argc > 1 && kinds.count(argv[1]));
    setvbuf(stdout, nullptr, _IOLBF, 0);
    held_bytes = size_t(argc > 2 ? atoi(argv[2]) : 1) << 20;
    TRY(cudaMalloc(&device, held_bytes));
    TRY(cudaMallocHost(&upload, 4 * WORDS));
    TRY(cudaMallocHost(&download, 4));
    TRY(cudaStreamCreate(&stream));
    TRY(cudaStreamCreate(&side));
    TRY(cudaEventCreate(&event));
    TRY(cudaMemsetAsync(device, 0, 4, stream));
    for (int i = 0; i < 3; i++)
        kinds.at(argv[1])();
    printf("ready %d\n", getpid());
    for (int count, done = 0; scanf("%d", &count) == 1; printf("done %d\n", done += count))
        for (int i = 0; i < count; i++)
            kinds.at(argv[1])();
}
