// The cost of single calls. Prints one line of JSON once its first kernel is done, and another for each measure that
// its input names. Usage: micro [MIB], the size of the copies.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <unistd.h>
#include <utility>
#include <vector>

#include "measure.h"

static cudaStream_t stream;
static unsigned *counter, expected;
static size_t copy_size;

__global__ void count(unsigned *value)
{
    ++*value;
}

static void launch(int times)
{
    for (int i = 0; i < times; i++)
        count<<<1, 1, 0, stream>>>(counter);
    expected += times;
}

static void wait()
{
    OK(cudaStreamSynchronize(stream));
}

// The median seconds of `body`, over at most `repeats` runs or about a second. `after` is not timed.
static double typical(
    int repeats, const std::function<void()> &body, const std::function<void()> &after = [] {})
{
    body();
    after();
    std::vector<double> times;
    for (double end = now() + 1; times.size() < 3 || (int(times.size()) < repeats && now() < end); after()) {
        double start = now();
        body();
        times.push_back(now() - start);
    }
    unsigned counted;
    OK(cudaMemcpy(&counted, counter, sizeof counted, cudaMemcpyDeviceToHost));
    REQUIRE(counted == expected);
    return median(times.data(), times.size());
}

// 256 launches fit the driver's queue, so the calling thread never waits for the GPU.
static double burst()
{
    auto launches = [] { launch(256); };
    return typical(30, launches, wait) / 256;
}

// Far more than any queue holds, to show in the peak of memory.
static double deep_queue()
{
    const int depth = 300000;
    double start = now();
    launch(depth);
    wait();
    return (now() - start) / depth;
}

static double replay()
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(20);
    expected -= 20;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    return typical(1000, [&] {
        OK(cudaGraphLaunch(executable, stream));
        expected += 20;
        wait();
    });
}

// From a launch until the host function behind it has begun.
static double host_function()
{
    static std::atomic<bool> called;
    auto call = [] {
        launch(1);
        OK(cudaLaunchHostFunc(
            stream, [](void *) { called = true; }, nullptr));
        while (!called.exchange(false)) {
        }
    };
    return typical(1000, call, wait);
}

static uint64_t pattern(size_t index)
{
    uint64_t mixed = (index + 1) * 0x9e3779b97f4a7c15u;
    return (mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9u;
}

static double copy(bool pinned, cudaMemcpyKind timed)
{
    static uint64_t *buffers[2], *device;
    uint64_t *&host = buffers[pinned];
    if (!device)
        OK(cudaMalloc(&device, copy_size));
    if (!host)
        OK(pinned ? cudaMallocHost(&host, copy_size) : posix_memalign((void **)&host, 4096, copy_size));
    auto move = [&](cudaMemcpyKind kind) {
        bool up = kind == cudaMemcpyHostToDevice;
        OK(cudaMemcpyAsync(up ? device : host, up ? host : device, copy_size, kind, stream));
        wait();
    };
    static bool checked[2][2];
    auto time = [&] { return typical(3, [&] { move(timed); }); };
    if (std::exchange(checked[pinned][timed == cudaMemcpyHostToDevice], true))
        return time();
    for (size_t i = 0; i < copy_size / 8; i++)
        host[i] = pattern(i);
    OK(cudaMemsetAsync(device, 0, copy_size, stream));
    move(cudaMemcpyHostToDevice);
    double seconds = time();
    memset(host, 0, copy_size);
    move(cudaMemcpyDeviceToHost);
    for (size_t i = 0; i < copy_size / 8; i++)
        REQUIRE(host[i] == pattern(i));
    return seconds;
}

int main(int argc, char **argv)
{
    copy_size = size_t(argc > 1 ? atoi(argv[1]) : 256) << 20;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&counter, sizeof *counter));
    OK(cudaMemsetAsync(counter, 0, sizeof *counter, stream));
    launch(1);
    wait();
    printf("{\"clock\": %.6f, \"pid\": %d}\n", now(), getpid());
    fflush(stdout);

    const std::map<std::string, std::function<double()>> measures = {
        {"launch_sustained", [] { return typical(3, [] { launch(10000), wait(); }) / 10000; }},
        {"launch_calling_thread", burst},
        {"launch_and_wait", [] { return typical(2000, [] { launch(1), wait(); }); }},
        {"deep_queue", deep_queue},
        {"graph_replay_and_wait", replay},
        {"launch_and_host_function", host_function},
        {"up_pinned", [] { return copy(true, cudaMemcpyHostToDevice); }},
        {"down_pinned", [] { return copy(true, cudaMemcpyDeviceToHost); }},
        {"up_pageable", [] { return copy(false, cudaMemcpyHostToDevice); }},
        {"down_pageable", [] { return copy(false, cudaMemcpyDeviceToHost); }},
    };
    for (char name[64]; scanf("%63s", name) == 1; fflush(stdout))
        printf("{\"seconds\": %g}\n", measures.at(name)());
}
