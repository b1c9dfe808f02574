// Threads that share a context, and order that no call of the process shows: flags, and other processes' events.
#include "case.h"

#include <functional>

static void in_another_thread(std::function<void()> body)
{
    std::thread([&] {
        OK(cudaSetDevice(0));
        body();
    }).join();
}

// ---- Captures

static void beside_a_capture(cudaStreamCaptureMode mode, std::function<void()> body)
{
    int *word = on_device<int>(1);
    cudaStream_t capturing = new_stream();
    cudaGraph_t graph;
    size_t nodes;
    add<<<1, 1>>>(word, 1);
    OK(cudaDeviceSynchronize());
    OK(cudaStreamBeginCapture(capturing, mode));
    add<<<1, 1, 0, capturing>>>(word, 1);
    in_another_thread(body);
    OK(cudaStreamEndCapture(capturing, &graph));
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
    EQUAL(nodes, 1);
}

CASE(pageable_copies_leave_another_threads_capture_alone)
{
    for (size_t n : {1 << 10, 1 << 19}) {
        int *d = on_device<int>(n), *in = pageable<int>(n), *out = pageable<int>(n), *p = pinned<int>(n);
        cudaStream_t s = new_stream();
        in[n - 1] = 7;
        beside_a_capture(cudaStreamCaptureModeGlobal, [&] {
            OK(cudaMemcpyAsync(d, in, 4 * n, cudaMemcpyHostToDevice, s));
            OK(cudaMemcpyAsync(out, d, 4 * n, cudaMemcpyDeviceToHost, s));
            OK(cudaMemcpyAsync(p, out, 4 * n, cudaMemcpyHostToHost, s));
        });
        OK(cudaStreamSynchronize(s));
        EXPECT(out[n - 1] == 7 && p[n - 1] == 7);
    }
}

CASE(synchronous_copies_and_memsets_leave_another_threads_capture_alone)
{
    int *d = on_device<int>(1), *p = pinned<int>(2), value = 0;
    p[0] = 9;
    OK(cudaMemset(p + 1, 0, 4));
    beside_a_capture(cudaStreamCaptureModeGlobal, [&] {
        OK(cudaMemcpy(d, p, 4, cudaMemcpyHostToDevice));
        OK(cudaMemcpy(&value, d, 4, cudaMemcpyDeviceToHost));
        OK(cudaMemset(p + 1, 1, 4));
    });
    EXPECT(value == 9 && p[1] == 0x01010101);
}

CASE(freeing_host_memory_waits_and_leaves_a_thread_local_capture_alone)
{
    int *d = on_device<int>(1), *p = pinned<int>(1), *m = managed<int>(1), *r = registered<int>(1);
    cudaStream_t s = new_stream();
    store_after<<<1, 1, 0, s>>>(d, 0, 0);
    beside_a_capture(cudaStreamCaptureModeThreadLocal, [&] {
        store_after<<<1, 1, 0, s>>>(d, 5, 20);
        OK(cudaMemcpyAsync(r, d, 4, cudaMemcpyDeviceToHost, s));
        OK(cudaHostUnregister(r));
        EQUAL(*r, 5);
        add<<<1, 1, 0, s>>>(d, 1);
        OK(cudaFreeHost(p));
        add<<<1, 1, 0, s>>>(d, 1);
        OK(cudaFree(m));
    });
}

// ---- Answers that change

__global__ void use_stack(int *p)
{
    volatile int frame[1000];
    for (int i = 0; i < 1000; i++)
        frame[i] = i;
    *p = frame[*p % 1000];
}

static size_t stack_size()
{
    size_t size;
    OK(cudaDeviceGetLimit(&size, cudaLimitStackSize));
    return size;
}

CASE_THAT(ALONE, the_stack_limit_follows_the_kernels_that_grow_it)
{
    int *d = on_device<int>(1);
    for (int round = 0; round < 3; round++) {
        EQUAL(stack_size(), 1024);
        use_stack<<<1, 1>>>(d);
        EXPECT(stack_size() >= 4000);
        OK(cudaDeviceSetLimit(cudaLimitStackSize, 1024));
    }
    cudaStream_t s = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeRelaxed));
    use_stack<<<1, 1, 0, s>>>(d);
    OK(cudaStreamEndCapture(s, &graph));
    stack_size();
    OK(cudaGraphInstantiate(&exec, graph));
    stack_size();
    OK(cudaGraphLaunch(exec, s));
    OK(cudaStreamSynchronize(s));
    SHOW(stack_size() >= 4000);
}

CASE_THAT(ALONE, a_reset_forgets_settings)
{
    for (int round = 0; round < 3; round++) {
        size_t size;
        OK(cudaDeviceGetLimit(&size, cudaLimitMallocHeapSize));
        EXPECT(size != 32 << 20);
        OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
        OK(cudaDeviceGetLimit(&size, cudaLimitMallocHeapSize));
        EQUAL(size, 32 << 20);
        cudaFuncCache config;
        OK(cudaDeviceGetCacheConfig(&config));
        EQUAL(config, cudaFuncCachePreferNone);
        OK(cudaDeviceSetCacheConfig(cudaFuncCachePreferL1));
        OK(cudaDeviceGetCacheConfig(&config));
        EQUAL(config, cudaFuncCachePreferL1);
        OK(cudaDeviceReset());
    }
}

// ---- Interprocess events

// Two processes register one buffer. In each round `produce` queues the writing of the round's number to a word of it,
// and `consume` returns what it finds there behind the event that the first has recorded since.
static void pass_between_processes(std::function<void(int *word, int round)> produce,
                                   std::function<int(int *word, cudaEvent_t done)> consume)
{
    constexpr int SIZE = 1 << 20, ROUNDS = 6;
    int *shared = (int *)mmap(nullptr, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), down[2], up[2];
    OK(pipe(down) || pipe(up));
    cudaIpcEventHandle_t handle;
    cudaEvent_t done;
    char token = 0;
    pid_t producer = fork();
    OK(cudaHostRegister(shared, SIZE, cudaHostRegisterMapped));
    if (!producer) {
        close(up[1]);
        done = new_event(cudaEventDisableTiming | cudaEventInterprocess);
        OK(cudaIpcGetEventHandle(&handle, done));
        for (int round = 1; read(up[0], &token, 1) == 1; round++) {
            produce(shared + 999, round);
            OK(cudaEventRecord(done));
            EQUAL(write(down[1], &handle, sizeof handle), sizeof handle);
        }
        _exit(0);
    }
    close(down[1]);
    for (int round = 1; round <= ROUNDS; round++) {
        EXPECT(write(up[1], &token, 1) == 1 && read(down[0], &handle, sizeof handle) == sizeof handle);
        if (round == 1)
            OK(cudaIpcOpenEventHandle(&done, handle));
        EQUAL(consume(shared + 999, done), round);
    }
    close(up[1]);
    int status;
    EXPECT(waitpid(producer, &status, 0) == producer && status == 0);
}

static void write_with_a_kernel(int *word, int round)
{
    store_after<<<1, 1>>>(word, round, 5);
}

static void write_with_a_copy(int *word, int round)
{
    static int *d = on_device<int>(1);
    store_after<<<1, 1>>>(d, round, 5);
    OK(cudaMemcpyAsync(word, d, 4, cudaMemcpyDeviceToHost));
}

static int read_on_the_host(int *word, cudaEvent_t done)
{
    OK(cudaEventSynchronize(done));
    return *(volatile int *)word;
}

static int read_with_a_kernel(int *word, cudaEvent_t done)
{
    static int *d = on_device<int>(1);
    OK(cudaStreamWaitEvent(nullptr, done));
    move<<<1, 1>>>(d, word);
    return fetch(d);
}

static int read_with_a_copy(int *word, cudaEvent_t done)
{
    static int *d = on_device<int>(1);
    OK(cudaStreamWaitEvent(nullptr, done));
    OK(cudaMemcpyAsync(d, word, 4, cudaMemcpyHostToDevice));
    return fetch(d);
}

CASE_THAT(ALONE, an_interprocess_event_orders_shared_registered_memory)
{
    pass_between_processes(write_with_a_kernel, read_on_the_host);
}

CASE_THAT(ALONE, an_interprocess_event_orders_a_download_before_the_host)
{
    pass_between_processes(write_with_a_copy, read_on_the_host);
}

CASE_THAT(ALONE, an_interprocess_event_orders_two_kernels)
{
    pass_between_processes(write_with_a_kernel, read_with_a_kernel);
}

CASE_THAT(ALONE, an_interprocess_event_orders_two_copies)
{
    pass_between_processes(write_with_a_copy, read_with_a_copy);
}
