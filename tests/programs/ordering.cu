// Threads that share a context, and order that no call of the process shows: flags, and other processes' events.
#include "case.h"

#include <algorithm>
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

CASE_THAT(ALONE, the_programs_own_wait_does_break_another_threads_capture)
{
    cudaStream_t capturing = new_stream(), other = new_stream();
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    in_another_thread([&] { EQUAL(cudaStreamSynchronize(other), cudaErrorStreamCaptureUnsupported); });
    EQUAL(cudaStreamEndCapture(capturing, &graph), cudaErrorStreamCaptureInvalidated);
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

// ---- Full streams

constexpr int FLOOD = 4000;

// Holds a stream, and has another thread launch more in it than any queue takes.
class Flood
{
    Gate gate;
    std::thread thread;
    std::atomic<int> launches{0};

  public:
    Flood(cudaStream_t s, int *counter) : gate(s)
    {
        thread = std::thread([=] {
            OK(cudaSetDevice(0));
            for (; launches < FLOOD; launches++)
                add<<<1, 1, 0, s>>>(counter, 1);
        });
        for (int before = -1; before != launches || before < 100; usleep(50000))
            before = launches;
    }

    ~Flood()
    {
        gate.open();
        thread.join();
    }
};

// With NVIDIA's driver, making an event waits for the other thread's launch.
CASE_THAT(REMOTE, a_full_stream_holds_up_no_other_thread)
{
    int *a = on_device<int>(1), *b = on_device<int>(1 << 19), *host = pageable<int>(1 << 19), *more;
    cudaStream_t other = new_stream();
    for (cudaStream_t held : {new_stream(), new_stream(cudaStreamDefault), cudaStream_t{}}) {
        OK(cudaMemset(a, 0, 4));
        OK(cudaMemset(b, 0, 4));
        OK(cudaMemcpyAsync(host, b, 4 << 19, cudaMemcpyDeviceToHost, other));
        OK(cudaDeviceSynchronize());
        {
            Flood flood(held, a);
            cudaEvent_t event = new_event();
            add<<<1, 1, 0, other>>>(b, 1);
            OK(cudaEventRecord(event, other));
            OK(cudaEventSynchronize(event));
            OK(cudaEventDestroy(event));
            OK(cudaMemcpyAsync(host, b, 4 << 19, cudaMemcpyDeviceToHost, other));
            OK(cudaStreamSynchronize(other));
            OK(cudaMalloc(&more, 4));
        }
        OK(cudaDeviceSynchronize());
        EQUAL(fetch(a), FLOOD);
    }
}

// The flood never waits here, so through Yonder most of it is still in the worker when `then` runs.
static void behind_a_flood(cudaStream_t s, int *counter, std::function<void()> then)
{
    OK(cudaMemset(counter, 0, 4));
    OK(cudaDeviceSynchronize());
    add<<<1, 1, 0, s>>>(counter, 0);
    store_after<<<1, 1, 0, s>>>(counter, 0, 30);
    for (int i = 0; i < 1500; i++)
        add<<<1, 1, 0, s>>>(counter, 1);
    then();
}

CASE(events_and_the_legacy_stream_keep_their_order_behind_a_full_stream)
{
    int *counter = on_device<int>(1), *seen = on_device<int>(1);
    cudaStream_t s = new_stream(cudaStreamDefault), other = new_stream();
    for (cudaStream_t later : {s, other, cudaStream_t{}})
        move<<<1, 1, 0, later>>>(seen, counter);
    auto seen_in = [&](cudaStream_t later) {
        int value;
        move<<<1, 1, 0, later>>>(seen, counter);
        OK(cudaMemcpyAsync(&value, seen, 4, cudaMemcpyDeviceToHost, later));
        OK(cudaStreamSynchronize(later));
        return value;
    };
    behind_a_flood(s, counter, [&] {
        cudaEvent_t event = new_event();
        OK(cudaEventRecord(event, s));
        OK(cudaStreamWaitEvent(other, event));
        OK(cudaEventDestroy(event));
        OK(cudaEventRecord(new_event(), other));
        EQUAL(seen_in(other), 1500);
    });
    behind_a_flood(s, counter, [&] { EQUAL(seen_in(nullptr), 1500); });
    behind_a_flood(nullptr, counter, [&] { EQUAL(seen_in(s), 1500); });
    behind_a_flood(s, counter, [&] {
        cudaEvent_t event = new_event();
        OK(cudaEventRecord(event, s));
        EXPECT(eventually([&] { return cudaEventQuery(event) == cudaSuccess; }));
        EQUAL(seen_in(other), 1500);
    });
    behind_a_flood(s, counter, [&] {
        EXPECT(eventually([&] { return cudaStreamQuery(s) == cudaSuccess; }));
        EQUAL(seen_in(other), 1500);
    });
    behind_a_flood(s, counter, [&] {
        OK(cudaStreamDestroy(s));
        OK(cudaMemsetAsync(seen, 0, 4, new_stream()));
        OK(cudaDeviceSynchronize());
        EQUAL(seen_in(other), 1500);
    });
}

CASE(frees_wait_for_all_of_a_full_stream)
{
    int *result = on_device<int>(1), *counter = on_device<int>(1);
    cudaStream_t s = new_stream();
    move<<<1, 1, 0, s>>>(result, counter);
    behind_a_flood(s, counter, [&] {
        move<<<1, 1, 0, s>>>(result, counter);
        OK(cudaFree(counter));
        EQUAL(fetch(result), 1500);
    });
    OK(cudaMallocAsync(&counter, 4, s));
    OK(cudaStreamSynchronize(s));
    behind_a_flood(s, counter, [&] {
        add<<<1, 1, 0, s>>>(counter, 1);
        move<<<1, 1, 0, s>>>(result, counter);
        OK(cudaFreeAsync(counter, s));
        int *next;
        cudaStream_t other = new_stream();
        OK(cudaMallocAsync(&next, 4, other));
        OK(cudaMemsetAsync(next, 0, 4, other));
        OK(cudaDeviceSynchronize());
        EQUAL(fetch(result), 1501);
    });
}

CASE(a_graph_behind_a_full_stream_runs_as_it_was_launched)
{
    int *counter = on_device<int>(1), *sum = on_device<int>(1), *seen = on_device<int>(1), value = 1;
    cudaStream_t s = new_stream(), other = new_stream();
    cudaEvent_t event = new_event(cudaEventDisableTiming);
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaGraphNode_t node, record;
    void *arguments[] = {&sum, &value};
    cudaKernelNodeParams params = {(void *)add, {1, 1, 1}, {1, 1, 1}, 0, arguments, nullptr};
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &params));
    OK(cudaGraphAddEventRecordNode(&record, graph, &node, 1, event));
    OK(cudaGraphInstantiate(&exec, graph));
    OK(cudaGraphExecKernelNodeSetParams(exec, node, &params));
    OK(cudaGraphLaunch(exec, s));
    move<<<1, 1, 0, other>>>(seen, sum);
    behind_a_flood(s, counter, [&] {
        OK(cudaGraphLaunch(exec, s));
        value = 100;
        OK(cudaGraphExecKernelNodeSetParams(exec, node, &params));
        OK(cudaStreamWaitEvent(other, event));
        move<<<1, 1, 0, other>>>(seen, sum);
        OK(cudaGraphDestroy(graph));
        OK(cudaGraphExecDestroy(exec));
        OK(cudaDeviceSynchronize());
        EXPECT(fetch(sum) == 2 && fetch(seen) == 2);
    });
}

// Locally these are a dozen entries of the queue. Through Yonder they are more than it holds.
CASE(large_copies_in_a_held_stream_hold_up_nothing)
{
    constexpr size_t N = 2 << 20;
    constexpr int ROUNDS = 6;
    int *in = pinned<int>(N), *out = pinned<int>(N), *d = on_device<int>(N), *b = on_device<int>(1);
    cudaStream_t held = new_stream(), other = new_stream();
    cudaEvent_t done = new_event();
    Gate gate(held);
    for (int round = 0; round < ROUNDS; round++) {
        OK(cudaMemcpyAsync(d, in, 4 * N, cudaMemcpyHostToDevice, held));
        OK(cudaMemcpyAsync(out, d, 4 * N, cudaMemcpyDeviceToHost, held));
    }
    OK(cudaEventRecord(done, held));
    EXPECT(cudaEventQuery(done) == cudaErrorNotReady && cudaStreamQuery(held) == cudaErrorNotReady);
    add<<<1, 1, 0, other>>>(b, 1);
    OK(cudaStreamSynchronize(other));
    for (size_t i = 0; i < N; i++)
        in[i] = (int)i;
    gate.open();
    EXPECT(eventually([&] { return cudaStreamQuery(held) == cudaSuccess; }));
    OK(memcmp(in, out, 4 * N));
}

CASE(many_small_downloads_in_a_held_stream_hold_up_nothing)
{
    constexpr size_t N = 1 << 14;
    int *out = pinned<int>(N), *d = on_device<int>(N), *b = on_device<int>(1);
    cudaStream_t held = new_stream(), other = new_stream();
    Gate gate(held);
    std::thread flood([&] {
        OK(cudaSetDevice(0));
        for (int i = 0; i < 700; i++)
            OK(cudaMemcpyAsync(out, d, 4 * N, cudaMemcpyDeviceToHost, held));
    });
    usleep(100000);
    add<<<1, 1, 0, other>>>(d + N - 1, 8);
    move<<<1, 1, 0, other>>>(b, d + N - 1);
    OK(cudaStreamSynchronize(other));
    gate.open();
    flood.join();
    OK(cudaStreamSynchronize(held));
    EQUAL(out[N - 1], 8);
}

// ---- Sources that are read early

__global__ void await(volatile int *go)
{
    while (!*go)
        __nanosleep(1000);
}

// A kernel that polls a flag holds `held`. An upload in `copying`, which `order` puts behind it, must take the values
// that its source has when `release` sets the flag.
static void upload_behind_a_flag(cudaStream_t held, cudaStream_t copying, std::function<void()> order,
                                 std::function<void(int *go)> release)
{
    for (size_t n : {1, 1 << 15, 1 << 20}) {
        // NVIDIA's driver reads a tiny source at once if only the legacy stream's implicit order holds the copy.
        if (n == 1 && !(held && copying))
            continue;

        int *go = on_device<int>(1), *target = on_device<int>(2 * n), *source = pinned<int>(n),
            *seen = pageable<int>(2 * n);
        release(go);
        OK(cudaDeviceSynchronize());
        OK(cudaMemset(go, 0, 4));
        OK(cudaDeviceSynchronize());
        await<<<1, 1, 0, held>>>(go);
        order();
        for (int *half : {target, target + n})
            OK(cudaMemcpyAsync(half, source, 4 * n, cudaMemcpyHostToDevice, copying));
        usleep(20000);
        for (size_t i = 0; i < n; i++)
            source[i] = (int)i + 1;
        release(go);
        OK(cudaDeviceSynchronize());
        OK(cudaMemcpy(seen, target, 8 * n, cudaMemcpyDeviceToHost));
        EXPECT(!memcmp(seen, source, 4 * n) && !memcmp(seen + n, source, 4 * n));
    }
}

CASE(a_pinned_source_is_read_when_its_stream_gets_there)
{
    cudaStream_t held = new_stream(), other = new_stream();
    int *one = pinned<int>(1);
    *one = 1;
    auto upload = [&](int *go) { OK(cudaMemcpyAsync(go, one, 4, cudaMemcpyHostToDevice, other)); };
    upload_behind_a_flag(
        held, held, [] {}, upload);
    upload_behind_a_flag(
        held, held, [] {}, [&](int *go) { add<<<1, 1, 0, other>>>(go, 1); });
}

CASE(a_pinned_source_is_read_when_other_streams_let_its_own_get_there)
{
    cudaStream_t held = new_stream(cudaStreamDefault), copying = new_stream(), other = new_stream();
    cudaEvent_t event = new_event();
    auto write = [&](int *go) { OK(cuStreamWriteValue32(other, (CUdeviceptr)go, 1, 0)); };
    auto by_event = [&] { OK(cudaEventRecord(event, held) || cudaStreamWaitEvent(copying, event)); };
    upload_behind_a_flag(held, copying, by_event, write);
    upload_behind_a_flag(
        held, nullptr, [] {}, write);
    upload_behind_a_flag(
        nullptr, held, [] {}, write);
}

// As a training loop does: in the stream of the kernels, and in a second stream that waits for it.
CASE(uploads_follow_running_kernels)
{
    constexpr size_t N = 3 << 17;
    int *source = pinned<int>(N), *target = on_device<int>(2 * N), *sum = on_device<int>(2);
    cudaStream_t main = new_stream(), side = new_stream();
    cudaEvent_t event = new_event(cudaEventDisableTiming);
    source[0] = 3;
    for (size_t n : {N, N / 2, N, N / 2}) {
        store_after<<<1, 1, 0, main>>>(sum + 1, 0, 10);
        OK(cudaMemcpyAsync(target, source, 4 * n, cudaMemcpyHostToDevice, main));
        OK(cudaEventRecord(event, main) || cudaStreamWaitEvent(side, event));
        OK(cudaMemcpyAsync(target + N, source, 4 * n, cudaMemcpyHostToDevice, side));
        add<<<1, 1, 0, main>>>(target, 1);
        OK(cudaEventRecord(event, side) || cudaStreamWaitEvent(main, event));
        move<<<1, 1, 0, main>>>(sum, target + N);
    }
    OK(cudaStreamSynchronize(main));
    EXPECT(fetch(target) == 4 && fetch(sum) == 3);
}

CASE_THAT(ALONE, a_pinned_source_is_read_when_another_process_lets_its_stream_get_there)
{
    int down[2];
    OK(pipe(down));
    cudaIpcMemHandle_t handle;
    pid_t releaser = fork();
    if (!releaser) {
        close(down[1]);
        for (void *go; read(down[0], &handle, sizeof handle) == sizeof handle;) {
            OK(cudaIpcOpenMemHandle(&go, handle, cudaIpcMemLazyEnablePeerAccess));
            OK(cudaMemset(go, 1, 4) || cudaDeviceSynchronize());
        }
        _exit(0);
    }
    int *go = on_device<int>(1), *target = on_device<int>(1), *source = pinned<int>(1), status;
    OK(cudaIpcGetMemHandle(&handle, go));
    await<<<1, 1>>>(go);
    OK(cudaMemcpyAsync(target, source, 4, cudaMemcpyHostToDevice));
    *source = 222;
    EQUAL(write(down[1], &handle, sizeof handle), sizeof handle);
    EQUAL(fetch(target), 222);
    close(down[1]);
    EXPECT(waitpid(releaser, &status, 0) == releaser && status == 0);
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

// ---- Waits for uploads

// More copies than a stream's queue holds, so some are in the worker's backlog when the wait comes.
CASE(another_stream_sees_uploads_that_were_waited_for)
{
    constexpr int COUNT = 3000;
    int *d = on_device<int>(COUNT), *out = pinned<int>(COUNT);
    cudaStream_t first, second;
    OK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    for (int round = 0, wrong = 0; round < 3; round++) {
        OK(cudaDeviceSynchronize());
        for (int i = 0, value = round; i < COUNT; i++, value++)
            OK(cudaMemcpyAsync(d + i, &value, 4, cudaMemcpyHostToDevice, first));
        OK(round == 1 ? cudaDeviceSynchronize() : cudaStreamSynchronize(first));
        OK(cudaStreamQuery(first));
        OK(cudaMemcpyAsync(out, d, 4 * COUNT, cudaMemcpyDeviceToHost, second));
        OK(cudaStreamSynchronize(second));
        for (int i = 0; i < COUNT; i++)
            wrong += out[i] != round + i;
        EQUAL(wrong, 0);
    }
}

CASE(the_host_sees_an_upload_to_managed_memory_once_it_has_waited)
{
    int *managed;
    cudaStream_t s = new_stream();
    OK(cudaMallocManaged(&managed, 4));
    OK(cudaDeviceSynchronize());
    for (int value = 1; value <= 20; value++) {
        OK(cudaMemcpyAsync(managed, &value, 4, cudaMemcpyHostToDevice, s));
        OK(cudaStreamSynchronize(s));
        EQUAL(*managed, value);
    }
    OK(cudaFree(managed));
}

CASE(waits_for_uploads_follow_work_that_ended_unnoticed)
{
    int *d = on_device<int>(2), seen;
    cudaStream_t brief = new_stream(), s;
    cudaEvent_t done;
    OK(cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking));
    OK(cudaEventCreate(&done));
    OK(cudaMemsetAsync(d + 1, 0, 4, brief));
    OK(cudaEventRecord(done, brief));
    OK(cudaEventSynchronize(done));
    OK(cudaStreamDestroy(brief));
    for (int value = 1; value <= 20; value++) {
        OK(cudaMemcpyAsync(d, &value, 4, cudaMemcpyHostToDevice, s));
        OK(cudaStreamSynchronize(s));
    }
    OK(cudaMemcpy(&seen, d, 4, cudaMemcpyDeviceToHost));
    EQUAL(seen, 20);
}

// ---- Large copies

static size_t count_other_than(const std::vector<int> &values, int salt)
{
    size_t wrong = 0;
    for (size_t i = 0; i < values.size(); i++)
        wrong += values[i] != int(i) + salt;
    return wrong;
}

// The sizes lie on both sides of the client's limit for buffering, and together they exceed its buffers.
CASE(a_pageable_source_is_free_on_return)
{
    const std::vector<size_t> sizes = {262145, 4000001, 4194304, 4194305, 3000000, 700001};
    cudaStream_t first, second;
    OK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    std::vector<int *> targets;
    for (size_t n : sizes)
        targets.push_back(on_device<int>(n));
    OK(cudaDeviceSynchronize());
    std::vector<int> host(4194305);
    for (size_t k = 0; k < sizes.size(); k++) {
        for (size_t i = 0; i < sizes[k]; i++)
            host[i] = i + k;
        OK(cudaMemcpyAsync(targets[k], host.data(), 4 * sizes[k], cudaMemcpyHostToDevice, first));
        if (k % 2)
            OK(cudaStreamSynchronize(first));
    }
    for (size_t k = sizes.size(); k-- > 0;) {
        host.assign(sizes[k], -1);
        OK(cudaMemcpyAsync(host.data(), targets[k], 4 * sizes[k], cudaMemcpyDeviceToHost, second));
        OK(cudaStreamSynchronize(second));
        EQUAL(count_other_than(host, k), 0);
        OK(cudaFree(targets[k]));
    }
}

CASE(large_copies_keep_their_order_through_one_host_buffer)
{
    constexpr size_t N = 1500000;
    int *a = on_device<int>(N), *b = on_device<int>(N), *c = on_device<int>(N);
    static int *buffer, seen;
    buffer = pinned<int>(N);
    cudaStream_t s = new_stream();
    cudaEvent_t done;
    OK(cudaEventCreate(&done));
    OK(cudaMemsetAsync(a, 1, 4 * N, s));
    OK(cudaMemsetAsync(b, 2, 4 * N, s));
    OK(cudaMemcpyAsync(buffer, a, 4 * N, cudaMemcpyDeviceToHost, s));
    OK(cudaMemcpyAsync(c, buffer, 4 * N, cudaMemcpyHostToDevice, s));
    OK(cudaMemcpyAsync(buffer, b, 4 * N, cudaMemcpyDeviceToHost, s));
    OK(cudaLaunchHostFunc(
        s, [](void *) { seen = std::count(buffer, buffer + N, 0x02020202); }, nullptr));
    OK(cudaMemcpyAsync(buffer, b, 4 * N, cudaMemcpyDeviceToHost, s));
    OK(cudaMemcpyAsync(buffer, c, 4 * N, cudaMemcpyDeviceToHost, s));
    OK(cudaMemcpyAsync(buffer + N - 1, b, 4, cudaMemcpyDeviceToHost, s));
    OK(cudaEventRecord(done, s));
    while (cudaEventQuery(done) == cudaErrorNotReady)
        usleep(100);
    EQUAL(buffer[N - 1], 0x02020202);
    EQUAL(std::count(buffer, buffer + N, 0x01010101), N - 1);
    EQUAL(seen, N);
}
