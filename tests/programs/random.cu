// Generates and runs random programs of copies, kernels, events, host functions, graphs and invalid calls, and holds
// every result against a model on the host. Usage: random FIRST_SEED SEEDS STEPS
//
// Teams run at once, but for every third seed, whose teams run in turn so that the process is often idle. Within a team
// each step runs on any of its threads and streams, ordered by events wherever it shares a buffer with an earlier step,
// so the results depend on the seed alone. RANDOM_TRACE=1 prints each step.
#include "heap.h"
#include "measure.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <cuda.h>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

constexpr int TEAMS = 3, THREADS = 3, STREAMS = 4, BUFFERS = 10;

enum Kind { DEVICE, POOLED, STAGED, PINNED, REGISTERED, MANAGED, PAGEABLE, KINDS };

struct Buffer {
    Kind kind;
    unsigned *p;
    std::vector<unsigned> model;
    int last_stream = -1; // of work that the host has not waited for

    bool on_device() const
    {
        return kind <= POOLED;
    }

    // Kernels never see STAGED memory, which is pinned and serves only copies.
    bool for_kernels() const
    {
        return kind != STAGED && kind != PAGEABLE;
    }
};

// Something for a stream to do, and the same for the model.
struct Work {
    std::vector<Buffer *> buffers;
    std::function<void(cudaStream_t)> enqueue;
    std::function<void()> model;
};

__host__ __device__ static unsigned mixed(unsigned a, unsigned b)
{
    return (a ^ a >> 13) * 2654435761u + b;
}

__global__ void mix(unsigned *to, const unsigned *from, size_t n)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        to[i] = mixed(to[i], from[i]);
}

// A capture is broken by any thread's wait for the whole device.
static std::mutex whole_device;

class Team
{
    uint64_t seed, state;
    int step = 0;
    cudaStream_t streams[STREAMS] = {cudaStreamLegacy};
    cudaEvent_t event;
    Buffer buffers[BUFFERS];
    std::deque<std::function<void()>> host_functions;

    size_t below(size_t limit)
    {
        state = state * 6364136223846793005u + 1442695040888963407u;
        return (state >> 33) % limit;
    }

    // Small numbers are as likely as large ones.
    size_t length(size_t most)
    {
        return 1 + below(std::min(most, size_t(4) << below(20)));
    }

    template <class Suits> Buffer &any(Suits suits)
    {
        for (;;)
            if (Buffer &b = buffers[below(BUFFERS)]; suits(b))
                return b;
    }

    void trace(const char *what, const Buffer &b, size_t at = 0, size_t n = 0)
    {
        static const bool tracing = getenv("RANDOM_TRACE");
        if (tracing)
            fprintf(stderr, "%lu step %d: %s, buffer %td of kind %d, %zu + %zu\n", seed, step, what, &b - buffers,
                    b.kind, at, n);
    }

    void allocate(Buffer &b, Kind kind)
    {
        b = {kind, nullptr, std::vector<unsigned>(64 + length(400000))};
        size_t size = 4 * b.model.size();
        if (kind == REGISTERED || kind == PAGEABLE)
            b.p = (unsigned *)heap_pages((size / 4096 + 2) * 4096) + 25;
        OK(kind == DEVICE                     ? cudaMalloc(&b.p, size)
           : kind == POOLED                   ? cudaMallocAsync(&b.p, size, streams[1])
           : kind == STAGED || kind == PINNED ? cudaMallocHost(&b.p, size)
           : kind == REGISTERED               ? cudaHostRegister(b.p, size, cudaHostRegisterMapped)
           : kind == MANAGED                  ? cudaMallocManaged(&b.p, size)
                                              : cudaSuccess);
        if (b.on_device())
            OK(cudaMemsetAsync(b.p, 0, size, streams[b.last_stream = 1]));
        else
            memset(b.p, 0, size);
    }

    void release(Buffer &b)
    {
        OK(b.kind == POOLED                       ? cudaFreeAsync(b.p, streams[1])
           : b.kind == STAGED || b.kind == PINNED ? cudaFreeHost(b.p)
           : b.kind == REGISTERED                 ? cudaHostUnregister(b.p)
           : b.kind == PAGEABLE                   ? cudaSuccess
                                                  : cudaFree(b.p));
        if (b.kind == REGISTERED || b.kind == PAGEABLE)
            free(b.p - 25);
    }

    void order(Buffer &b, int stream)
    {
        if (b.last_stream >= 0 && b.last_stream != stream) {
            OK(cudaEventRecord(event, streams[b.last_stream]));
            OK(cudaStreamWaitEvent(streams[stream], event));
        }
        b.last_stream = stream;
    }

    void settle(Buffer &b)
    {
        if (b.last_stream < 0)
            return;
        cudaStream_t s = streams[b.last_stream];
        b.last_stream = -1;
        int way = below(9);
        if (way == 0) {
            std::lock_guard<std::mutex> lock(whole_device);
            return OK(cudaDeviceSynchronize());
        }
        if (way % 2)
            OK(cudaEventRecord(event, s));
        if (way <= 6)
            return OK(way % 2 ? cudaEventSynchronize(event) : cudaStreamSynchronize(s));
        cudaError_t result;
        while ((result = way % 2 ? cudaEventQuery(event) : cudaStreamQuery(s)) == cudaErrorNotReady)
            std::this_thread::yield();
        OK(result);
    }

    void verify(Buffer &b)
    {
        trace("verify", b);
        settle(b);
        std::vector<unsigned> fetched(b.on_device() ? b.model.size() : 0);
        if (b.on_device())
            OK(cudaMemcpy(fetched.data(), b.p, 4 * fetched.size(), cudaMemcpyDeviceToHost));
        const unsigned *seen = b.on_device() ? fetched.data() : b.p;
        if (!memcmp(seen, b.model.data(), 4 * b.model.size()))
            return;
        size_t i = std::mismatch(b.model.begin(), b.model.end(), seen).first - b.model.begin();
        printf("FAIL team %lu, step %d: word %zu of buffer %td, of kind %d, is %#x, not %#x\n", seed, step, i,
               &b - buffers, b.kind, seen[i], b.model[i]);
        fflush(stdout);
        _Exit(1);
    }

    void write_from_host(Buffer &b)
    {
        verify(b);
        size_t n = length(b.model.size()), at = below(b.model.size() - n + 1);
        trace("host write", b, at, n);
        for (size_t i = at, salt = below(1 << 30); i < at + n && !b.on_device(); i++)
            b.p[i] = b.model[i] = mixed(i, salt);
    }

    // Pageable memory is read or written at the call, so it is paired only with the device's and never captured.
    Work copy_or_kernel(bool kernel, bool capturing)
    {
        auto usable = [&](Buffer &b) { return kernel ? b.for_kernels() : !capturing || b.kind != PAGEABLE; };
        Buffer &to = any(usable), &from = any([&](Buffer &b) {
            bool pageable = b.kind == PAGEABLE || to.kind == PAGEABLE;
            return &b != &to && usable(b) && (!pageable || b.on_device() || to.on_device());
        });
        size_t n = length(std::min(to.model.size(), from.model.size()));
        size_t at = below(to.model.size() - n + 1), start = below(from.model.size() - n + 1);
        size_t rows = kernel || below(4) ? 1 : length(std::min(n, size_t(50))), pitch = n / rows;
        size_t width = rows > 1 ? length(pitch) : n;
        trace(kernel ? "kernel from" : "copy from", from, start, n), trace("to", to, at, rows);
        auto enqueue = [=, a = to.p + at, b = from.p + start](cudaStream_t s) {
            if (kernel)
                mix<<<2, 32, 0, s>>>(a, b, n);
            OK(kernel     ? cudaPeekAtLastError()
               : rows > 1 ? cudaMemcpy2DAsync(a, 4 * pitch, b, 4 * pitch, 4 * width, rows, cudaMemcpyDefault, s)
                          : cudaMemcpyAsync(a, b, 4 * n, cudaMemcpyDefault, s));
        };
        auto model = [=, a = &to.model[at], b = &from.model[start]] {
            for (size_t row = 0; row < rows; row++)
                for (size_t i = row * pitch; i < row * pitch + width; i++)
                    a[i] = kernel ? mixed(a[i], b[i]) : b[i];
        };
        return {{&to, &from}, enqueue, model};
    }

    Work set()
    {
        Buffer &b = any([](Buffer &b) { return b.for_kernels(); });
        size_t n = length(b.model.size()), at = below(b.model.size() - n + 1);
        unsigned value = below(1 << 30);
        trace("memset", b, at, n);
        return {{&b},
                [=, p = b.p + at](cudaStream_t s) { OK(cuMemsetD32Async((CUdeviceptr)p, value, n, s)); },
                [=, p = &b.model[at]] { std::fill_n(p, n, value); }};
    }

    Work host_function()
    {
        Buffer &b = any([](Buffer &b) { return !b.on_device() && b.kind != PAGEABLE; });
        size_t n = length(b.model.size()), at = below(b.model.size() - n + 1);
        auto change = [=](unsigned *p) {
            for (size_t i = at; i < at + n; i++)
                p[i] = mixed(p[i], i);
        };
        trace("host function", b, at, n);
        void *function = &host_functions.emplace_back([=, p = b.p] { change(p); });
        auto call = [](void *f) { (*(std::function<void()> *)f)(); };
        return {{&b},
                [=](cudaStream_t s) { OK(cudaLaunchHostFunc(s, call, function)); },
                [=, p = b.model.data()] { change(p); }};
    }

    Work any_work(bool capturing)
    {
        int choice = below(10);
        return choice < 7 ? copy_or_kernel(choice < 3, capturing) : choice < 8 ? set() : host_function();
    }

    void submit(const Work &work)
    {
        int stream = below(STREAMS);
        for (Buffer *b : work.buffers)
            trace("on stream", *b, stream), order(*b, stream);
        work.enqueue(streams[stream]);
        work.model();
    }

    void replay_a_graph()
    {
        std::vector<Work> parts;
        for (size_t count = 1 + below(4); parts.size() < count;)
            parts.push_back(any_work(true));
        cudaGraph_t graph;
        cudaGraphExec_t exec;
        {
            std::lock_guard<std::mutex> lock(whole_device);
            cudaStream_t s = streams[1 + below(STREAMS - 1)];
            OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeThreadLocal));
            for (Work &part : parts)
                part.enqueue(s);
            OK(cudaStreamEndCapture(s, &graph));
        }
        OK(cudaGraphInstantiate(&exec, graph));
        OK(cudaGraphDestroy(graph));
        Work whole = {{},
                      [=](cudaStream_t s) { OK(cudaGraphLaunch(exec, s)); },
                      [&] {
                          for (Work &part : parts)
                              part.model();
                      }};
        for (Work &part : parts)
            whole.buffers.insert(whole.buffers.end(), part.buffers.begin(), part.buffers.end());
        for (int launches = 1 + below(3); launches > 0; launches--) {
            submit(whole);
            if (below(2))
                write_from_host(*whole.buffers[below(whole.buffers.size())]);
        }
        OK(cudaGraphExecDestroy(exec));
    }

    // Uploads that are each waited for, in any streams. No event orders later work after them: only the waits do.
    void upload_and_wait()
    {
        if (below(2)) {
            std::lock_guard<std::mutex> lock(whole_device);
            OK(cudaDeviceSynchronize());
        }
        Buffer &to = any([](Buffer &b) { return b.on_device(); });
        settle(to);
        for (int count = 1 + below(4); count > 0; count--) {
            Buffer &from = any([](Buffer &b) { return b.kind == STAGED || b.kind == PAGEABLE; });
            size_t most = std::min(to.model.size(), from.model.size()), n = below(2) ? most : length(most);
            size_t at = below(to.model.size() - n + 1);
            trace("waited upload", to, at, n);
            settle(from);
            cudaStream_t s = streams[below(STREAMS)];
            OK(cudaMemcpyAsync(to.p + at, from.p, 4 * n, cudaMemcpyHostToDevice, s));
            OK(cudaStreamSynchronize(s));
            std::copy_n(from.model.begin(), n, &to.model[at]);
            for (size_t i = 0; i < n; i++)
                from.p[i] = from.model[i] = mixed(from.model[i], i + step);
        }
        if (below(2))
            verify(to);
    }

    void make_an_invalid_call()
    {
        cudaStream_t s = streams[below(STREAMS)];
        Buffer &b = buffers[0];
        void *p;
        int choice = below(5);
        if (choice == 0)
            mix<<<1, 4096, 0, s>>>(b.p, b.p, 1);
        cudaError_t result = choice == 0   ? cudaPeekAtLastError()
                             : choice == 1 ? cudaMemsetAsync(b.p, 0, 1ull << 40, s)
                             : choice == 2 ? cudaMemcpyAsync(nullptr, b.p, 4, cudaMemcpyDeviceToDevice, s)
                             : choice == 3 ? cudaStreamWaitEvent(s, nullptr)
                                           : cudaHostGetDevicePointer(&p, &choice, 0);
        REQUIRE(result != cudaSuccess && cudaGetLastError() == result);
        log += " " + std::to_string(choice) + ":" + std::to_string(result);
    }

    void take_a_step()
    {
        int choice = below(40);
        if (choice < 4)
            upload_and_wait();
        else if (choice < 28)
            submit(any_work(false));
        else if (choice < 36)
            write_from_host(buffers[below(BUFFERS)]);
        else if (choice < 38)
            replay_a_graph();
        else if (choice < 39)
            make_an_invalid_call();
        else
            replace(buffers[KINDS + below(BUFFERS - KINDS)]);
    }

    void replace(Buffer &b)
    {
        verify(b);
        std::lock_guard<std::mutex> lock(whole_device);
        release(b);
        allocate(b, Kind(below(KINDS)));
    }

    void take_turns(int steps)
    {
        std::mutex lock;
        std::condition_variable changed;
        int turn = 0;
        std::vector<std::thread> threads;
        for (int t = 0; t < THREADS; t++)
            threads.emplace_back([&, t] {
                OK(cudaSetDevice(0));
                std::unique_lock<std::mutex> held(lock);
                while (changed.wait(held, [&] { return turn == t || step == steps; }), step < steps) {
                    take_a_step();
                    step++, turn = below(THREADS);
                    changed.notify_all();
                }
            });
        for (std::thread &thread : threads)
            thread.join();
    }

  public:
    std::string log;

    // The first buffers are one of each kind, and stay, so that every choice can be met.
    void run(uint64_t team_seed, int steps)
    {
        state = seed = team_seed;
        {
            std::lock_guard<std::mutex> lock(whole_device);
            for (int i = 1; i < STREAMS; i++)
                OK(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
            OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
            for (int i = 0; i < BUFFERS; i++)
                allocate(buffers[i], Kind(i < KINDS ? i : below(KINDS)));
        }
        take_turns(steps);
        unsigned sum = 0;
        for (Buffer &b : buffers) {
            verify(b);
            for (unsigned word : b.model)
                sum = mixed(sum, word);
        }
        log += " sum " + std::to_string(sum);
        std::lock_guard<std::mutex> lock(whole_device);
        for (Buffer &b : buffers)
            release(b);
        for (int i = 1; i < STREAMS; i++)
            OK(cudaStreamDestroy(streams[i]));
        OK(cudaEventDestroy(event));
    }
};

int main(int argc, char **argv)
{
    REQUIRE(argc == 4);
    for (uint64_t seed = atol(argv[1]), end = seed + atol(argv[2]); seed < end; seed++) {
        Team teams[TEAMS];
        std::thread threads[TEAMS];
        std::mutex turn;
        for (int i = 0; i < TEAMS; i++)
            threads[i] = std::thread([&, i] {
                std::unique_lock<std::mutex> held(turn, std::defer_lock);
                if (seed % 3 == 2)
                    held.lock();
                teams[i].run(10 * seed + i, atoi(argv[3]));
            });
        for (int i = 0; i < TEAMS; i++) {
            threads[i].join();
            printf("ok team %lu:%s\n", 10 * seed + i, teams[i].log.c_str());
        }
        fflush(stdout);
    }
}
