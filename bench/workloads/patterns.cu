// Call patterns of inference engines and allocator-heavy programs, each reduced to one step. `patterns NAME` prints
// "NAME microseconds steps": the median step and how many were run. It fails if a result is wrong.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <vector>
#define OK(x)                                                                                                          \
    do {                                                                                                               \
        if (x) {                                                                                                       \
            printf("FAIL line %d: %s\n", __LINE__, #x);                                                                \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)
static const size_t MiB = 1 << 20;
static cudaStream_t stream;
static cudaEvent_t event;

__global__ void follow(int *table, size_t at)
{
    table[at + 1] = table[at] + 1;
}
__global__ void count(int *p)
{
    ++*p;
}
__global__ void assign(int *to, const int *from)
{
    to[threadIdx.x] = from[threadIdx.x];
}
__global__ void count_all(int *p, size_t n)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        p[i]++;
}
__global__ void count_each(int **list, size_t n)
{
    for (size_t i = threadIdx.x; i < n; i += blockDim.x)
        ++*list[i];
}

template <class Step> static void measure(const char *name, Step step)
{
    using clock = std::chrono::steady_clock;
    std::vector<double> times;
    step(0), step(1);
    for (auto first = clock::now();
         times.size() < 3 || (times.size() < 200 && clock::now() - first < std::chrono::seconds(1));) {
        auto start = clock::now();
        step(times.size() + 2);
        times.push_back(std::chrono::duration<double, std::micro>(clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    printf("%s %.1f %zu\n", name, times[times.size() / 2], times.size() + 2);
    fflush(stdout);
}

// A large table in host memory, of which the host and a kernel each touch a few words between waits.
static void sparse_writes(const char *name, int *table, size_t bytes)
{
    memset(table, 0, bytes);
    measure(name, [&](size_t i) {
        size_t at = i * 524309 % (bytes / 4 - 1);
        table[at] = i;
        follow<<<1, 1, 0, stream>>>(table, at);
        OK(cudaEventRecord(event, stream));
        OK(cudaEventSynchronize(event));
        OK(table[at + 1] != (int)i + 1);
    });
}
static void token_table()
{
    int *p;
    OK(cudaMallocHost(&p, 128 * MiB));
    sparse_writes("token_table", p, 128 * MiB);
    OK(cudaFreeHost(p));
}
static void managed_table()
{
    int *p;
    OK(cudaMallocManaged(&p, 256 * MiB));
    sparse_writes("managed_table", p, 256 * MiB);
    OK(cudaFree(p));
}

static int *managed_ones(size_t bytes)
{
    int *p;
    OK(cudaMallocManaged(&p, bytes));
    memset(p, 1, bytes);
    return p;
}

// A launch and a wait, beside managed memory that the host has filled and nobody writes.
static void idle_managed()
{
    int *idle = managed_ones(512 * MiB), *word;
    OK(cudaMalloc(&word, 4));
    measure("idle_managed", [&](size_t) {
        count<<<1, 1, 0, stream>>>(word);
        OK(cudaStreamSynchronize(stream));
    });
    OK(cudaFree(idle));
}

// As a paged optimiser does: a kernel rewrites managed memory that the host does not read until the end.
static void rewritten_managed()
{
    int *p = managed_ones(256 * MiB), steps = 0;
    measure("rewritten_managed", [&](size_t) {
        count_all<<<1024, 256, 0, stream>>>(p, 64 * MiB);
        OK(cudaStreamSynchronize(stream));
        steps++;
    });
    OK(p[12345678] != 0x01010101 + steps);
    OK(cudaFree(p));
}

// 4 GiB of managed memory is allocated, filled by the device and freed.
static void large_managed()
{
    measure("large_managed", [&](size_t) {
        char *p;
        OK(cudaMallocManaged(&p, 4096 * MiB));
        OK(cudaMemsetAsync(p, 1, 4096 * MiB, stream));
        OK(cudaStreamSynchronize(stream));
        OK(cudaFree(p));
    });
}

// Small managed buffers are allocated, each used by a kernel, and freed.
static void regions(const char *name, size_t n)
{
    measure(name, [&](size_t) {
        std::vector<int *> list(n);
        int **table;
        for (int *&p : list)
            p = managed_ones(256);
        OK(cudaMalloc(&table, n * sizeof(int *)));
        OK(cudaMemcpy(table, list.data(), n * sizeof(int *), cudaMemcpyHostToDevice));
        count_each<<<1, 256, 0, stream>>>(table, n);
        OK(cudaStreamSynchronize(stream));
        for (int *p : list) {
            OK(*p != 0x01010102);
            OK(cudaFree(p));
        }
        OK(cudaFree(table));
    });
}
static void regions_300()
{
    regions("regions_300", 300);
}
static void regions_3000()
{
    regions("regions_3000", 3000);
}

// 256 MiB of pageable floats. While any pinned memory is staged, uploads are scanned for its address.
static void upload(const char *name, bool beside_pinned)
{
    std::vector<float> values(64 * MiB);
    for (size_t i = 0; i < values.size(); i++)
        values[i] = (i * 2654435761u % 20001) / 1e4f - 1;
    float *device, *pinned, last;
    OK(cudaMalloc(&device, 256 * MiB));
    OK(beside_pinned && cudaMallocHost(&pinned, MiB));
    measure(name, [&](size_t) {
        OK(cudaMemcpy(device, values.data(), 256 * MiB, cudaMemcpyHostToDevice));
        OK(cudaMemcpy(&last, device + values.size() - 1, 4, cudaMemcpyDeviceToHost));
        OK(last != values.back());
    });
}
static void plain_upload()
{
    upload("plain_upload", false);
}
static void scanned_upload()
{
    upload("scanned_upload", true);
}

// One token: 20 small inputs, each waited for, then 450 kernels and the logits.
static void waited_inputs()
{
    int *device, *host;
    OK(cudaMalloc(&device, MiB));
    OK(cudaMallocHost(&host, MiB));
    measure("waited_inputs", [&](size_t i) {
        std::vector<int> input(64, i);
        for (int k = 0; k < 20; k++) {
            OK(cudaMemcpyAsync(device + 64 * k, input.data(), 256, cudaMemcpyHostToDevice, stream));
            OK(cudaStreamSynchronize(stream));
        }
        for (int k = 0; k < 450; k++)
            count<<<1, 1, 0, stream>>>(device);
        OK(cudaMemcpyAsync(host, device, 600000, cudaMemcpyDeviceToHost, stream));
        OK(cudaStreamSynchronize(stream));
        OK(host[0] != (int)i + 450);
    });
}

// A serving engine's decoding, with two steps in flight: the host prepares one while the device runs a graph for the
// other. A second stream fetches the token, ordered by events that are made for each step. SGLang uploads its ten
// inputs from pinned memory, and vLLM's kernels read them there.
static void overlapped(const char *name, bool in_place)
{
    constexpr int INPUTS = 10, WORDS = 256;
    int *device, *inputs[2][INPUTS], *tokens;
    OK(cudaMalloc(&device, MiB));
    OK(cudaMallocHost(&tokens, 8));
    for (auto &slot : inputs)
        for (int *&input : slot)
            OK(cudaMallocHost(&input, 4 * WORDS));
    cudaStream_t copier;
    cudaGraph_t graph;
    cudaGraphExec_t model;
    OK(cudaStreamCreateWithFlags(&copier, cudaStreamNonBlocking));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int k = 0; k < 450; k++)
        count<<<1, 1, 0, stream>>>(device);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&model, graph));
    int *sampled = device + INPUTS * WORDS;
    cudaEvent_t fetched[2];
    measure(name, [&](size_t i) {
        size_t own = i % 2, other = 1 - own;
        for (int k = 0; k < INPUTS; k++) {
            std::fill_n(inputs[own][k], WORDS, i);
            if (in_place)
                assign<<<1, WORDS, 0, stream>>>(device + k * WORDS, inputs[own][k]);
            else
                OK(cudaMemcpyAsync(device + k * WORDS, inputs[own][k], 4 * WORDS, cudaMemcpyHostToDevice, stream));
        }
        OK(cudaGraphLaunch(model, stream));
        assign<<<1, 1, 0, stream>>>(sampled + own, device);
        cudaEvent_t done;
        OK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
        OK(cudaEventRecord(done, stream));
        OK(cudaStreamWaitEvent(copier, done));
        OK(cudaEventDestroy(done));
        OK(cudaMemcpyAsync(tokens + own, sampled + own, 4, cudaMemcpyDeviceToHost, copier));
        OK(cudaEventCreateWithFlags(&fetched[own], cudaEventDisableTiming | cudaEventBlockingSync));
        OK(cudaEventRecord(fetched[own], copier));
        if (i == 0)
            return;
        OK(cudaEventSynchronize(fetched[other]));
        OK(cudaEventDestroy(fetched[other]));
        OK(tokens[other] != (int)i - 1 + 450);
    });
}
static void overlapped_uploads()
{
    overlapped("overlapped_uploads", false);
}
static void overlapped_in_place()
{
    overlapped("overlapped_in_place", true);
}

// 20 temporaries, then one wait.
static void temporaries(const char *name, bool ordered)
{
    measure(name, [&](size_t) {
        for (int k = 1; k <= 20; k++) {
            int *p;
            OK(ordered ? cudaMallocAsync(&p, k * 40000, stream) : cudaMalloc(&p, k * 40000));
            count<<<1, 1, 0, stream>>>(p);
            OK(ordered ? cudaFreeAsync(p, stream) : cudaFree(p));
        }
        OK(cudaStreamSynchronize(stream));
    });
}
static void malloc_free()
{
    temporaries("malloc_free", false);
}
static void malloc_async()
{
    temporaries("malloc_async", true);
}

// A model's weights: 100 tensors of 2.5 MB from pageable memory, each allocated and copied synchronously.
static void load_weights()
{
    std::vector<unsigned> weights(100 * 625000);
    for (size_t i = 0; i < weights.size(); i++)
        weights[i] = i * 2654435761u;
    measure("load_weights", [&](size_t) {
        unsigned *tensors[100], last;
        for (int k = 0; k < 100; k++) {
            OK(cudaMalloc(&tensors[k], 2500000));
            OK(cudaMemcpy(tensors[k], &weights[k * 625000], 2500000, cudaMemcpyHostToDevice));
        }
        OK(cudaMemcpy(&last, tensors[99] + 624999, 4, cudaMemcpyDeviceToHost));
        OK(last != weights.back());
        for (unsigned *p : tensors)
            OK(cudaFree(p));
    });
}

int main(int argc, char **argv)
{
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
#define RUN(pattern)                                                                                                   \
    if (argc == 2 && !strcmp(argv[1], #pattern))                                                                       \
    pattern()
    RUN(waited_inputs);
    RUN(overlapped_uploads);
    RUN(overlapped_in_place);
    RUN(malloc_free);
    RUN(malloc_async);
    RUN(load_weights);
    RUN(token_table);
    RUN(managed_table);
    RUN(idle_managed);
    RUN(rewritten_managed);
    RUN(large_managed);
    RUN(plain_upload);
    RUN(scanned_upload);
    RUN(regions_300);
    RUN(regions_3000);
}
