// One program on two devices, which the tests put on two servers.
#include "case.h"

__device__ int counter;

__global__ void count(int *out)
{
    *out = ++counter;
}

static void use(int device)
{
    OK(cudaSetDevice(device));
}

template <class T> static T *on(int device, size_t n)
{
    use(device);
    return on_device<T>(n);
}

static cudaStream_t stream_on(int device)
{
    use(device);
    return new_stream();
}

static std::vector<int> numbered(size_t n, int first)
{
    std::vector<int> values(n);
    for (size_t i = 0; i < n; i++)
        values[i] = first + (int)i;
    return values;
}

static std::vector<int> read_all(const int *p, size_t n)
{
    std::vector<int> values(n);
    OK(cudaMemcpy(values.data(), p, n * sizeof(int), cudaMemcpyDefault));
    return values;
}

CASE(each_device_has_its_own_memory_and_variables)
{
    int devices, *p[] = {on<int>(0, 1), on<int>(1, 1)};
    OK(cudaGetDeviceCount(&devices));
    EQUAL(devices, 2);
    for (int device : {0, 1, 1}) {
        use(device);
        count<<<1, 1>>>(p[device]);
        OK(cudaDeviceSynchronize());
    }
    for (int device : {0, 1}) {
        cudaPointerAttributes attributes;
        OK(cudaPointerGetAttributes(&attributes, p[device]));
        EQUAL(attributes.device, device);
        EQUAL(fetch(p[device]), 1 + device);
    }
    OK(cudaFree(p[0]));
    use(0);
    OK(cudaFree(p[1]));
    EQUAL(cudaFree(p[1]), cudaErrorInvalidValue);
}

CASE(peer_access_is_refused_where_it_is_not_offered)
{
    int can;
    on<int>(1, 1), on<int>(0, 1);
    OK(cudaDeviceCanAccessPeer(&can, 0, 1));
    EQUAL(cudaDeviceEnablePeerAccess(1, 0) == cudaSuccess, can);
}

CASE(copies_of_any_size_from_a_stream_at_either_end)
{
    for (size_t n : {1, 70000, 5 << 20 | 3}) {
        int *from = on<int>(0, n), *to = on<int>(1, n);
        for (int device : {0, 1}) {
            cudaStream_t s = stream_on(device);
            std::vector<int> values = numbered(n, 5 + device), back(n);
            OK(cudaMemcpyAsync(from, values.data(), n * sizeof(int), cudaMemcpyDefault, s));
            OK(cudaMemcpyPeerAsync(to, 1, from, 0, n * sizeof(int), s));
            OK(cudaMemsetAsync(from, 0, n * sizeof(int), s));
            OK(cudaMemcpyAsync(back.data(), to, n * sizeof(int), cudaMemcpyDefault, s));
            OK(cudaStreamSynchronize(s));
            EXPECT(back == values);
            EQUAL(fetch(from + n - 1), 0);
        }
        EQUAL(cudaMemcpy(to, from + 1, (n + 1024) * sizeof(int), cudaMemcpyDefault), cudaErrorInvalidValue);
        OK(cudaFree(from));
        OK(cudaFree(to));
    }
}

CASE(a_copy_without_a_stream_follows_and_precedes_both_devices)
{
    int *from = on<int>(0, 1), *to = on<int>(1, 2);
    use(0);
    store_after<<<1, 1>>>(from, 7, 30);
    use(1);
    store_after<<<1, 1>>>(to, 1, 60);
    OK(cudaMemcpyPeer(to, 1, from, 0, sizeof(int)));
    move<<<1, 1>>>(to + 1, to);
    use(0);
    add<<<1, 1>>>(from, 100);
    use(1);
    EQUAL(fetch(to + 1), 7);
}

CASE(rows_keep_their_padding)
{
    const size_t width = 1000, rows = 2500, from_pitch = 1024, to_pitch = 1100;
    int *from = on<int>(0, from_pitch * rows), *to = on<int>(1, to_pitch * rows);
    OK(cudaMemcpy(from, numbered(from_pitch * rows, 1).data(), from_pitch * rows * 4, cudaMemcpyDefault));
    OK(cudaMemcpy2D(to, to_pitch * 4, from, from_pitch * 4, width * 4, rows, cudaMemcpyDefault));
    std::vector<int> back = read_all(to, to_pitch * rows);
    for (size_t i = 0; i < back.size(); i++)
        EQUAL(back[i], i % to_pitch < width ? 1 + i / to_pitch * from_pitch + i % to_pitch : 0);
}

CASE(a_wait_for_an_event_holds_the_stream_and_not_the_thread)
{
    int *from = on<int>(0, 1), *to = on<int>(1, 1), *host = pinned<int>(1, cudaHostAllocPortable);
    cudaStream_t later = stream_on(1);
    fill<<<1, 1, 0, later>>>(to, 1, 0);
    OK(cudaStreamSynchronize(later));
    cudaStream_t earlier = stream_on(0);
    cudaEvent_t done = new_event();
    Gate gate(earlier);
    fill<<<1, 1, 0, earlier>>>(from, 1, 42);
    OK(cudaMemcpyAsync(host, from, sizeof(int), cudaMemcpyDefault, earlier));
    OK(cudaEventRecord(done, earlier));
    use(1);
    OK(cudaStreamWaitEvent(later, done));
    OK(cudaMemcpyAsync(to, host, sizeof(int), cudaMemcpyDefault, later));
    usleep(20000);
    EQUAL(cudaStreamQuery(later), cudaErrorNotReady);
    gate.open();
    OK(cudaStreamSynchronize(later));
    EQUAL(fetch(to), 42);
    EQUAL(cudaEventRecord(done, later), cudaErrorInvalidResourceHandle);
}

CASE(two_streams_take_turns_with_two_events)
{
    alarm(3 * CASE_SECONDS); // on a crowded machine, each of its hundreds of hand-offs waits for a processor
    int *p[] = {on<int>(0, 1), on<int>(1, 1)};
    cudaStream_t s[2];
    cudaEvent_t done[2];
    for (int device : {0, 1}) {
        s[device] = stream_on(device);
        done[device] = new_event(cudaEventDisableTiming);
    }
    for (int turn = 0; turn < 60; turn++) {
        int own = turn % 2, other = 1 - own;
        use(own);
        OK(cudaStreamWaitEvent(s[own], done[other]));
        add<<<1, 1, 0, s[own]>>>(p[own], 1);
        OK(cudaMemcpyAsync(p[other], p[own], sizeof(int), cudaMemcpyDefault, s[own]));
        OK(cudaEventRecord(done[own], s[own]));
    }
    OK(cudaEventSynchronize(done[1]));
    EQUAL(fetch(p[0]), 60);
}

CASE(host_memory_is_the_same_to_both)
{
    cudaStream_t s[] = {stream_on(0), stream_on(1)};
    for (int *p : each_shared_kind<int>(2000)) {
        p[1999] = 1;
        for (int device : {0, 1, 0, 1}) {
            use(device);
            add<<<1, 1, 0, s[device]>>>(p + 1999, 10 + device);
            cudaEvent_t done = new_event();
            OK(cudaEventRecord(done, s[device]));
            OK(cudaStreamWaitEvent(s[1 - device], done));
        }
        OK(cudaStreamSynchronize(s[0]));
        EQUAL(p[1999], 43);
    }
}

CASE(pools_have_addresses_of_their_own)
{
    cudaStream_t s[] = {stream_on(0), stream_on(1)};
    int *p[2];
    for (int device : {0, 1}) {
        use(device);
        OK(cudaMallocAsync(&p[device], 1 << 20, s[device]));
        fill<<<1, 1, 0, s[device]>>>(p[device], 2, 3 + device);
        OK(cudaStreamSynchronize(s[device]));
    }
    OK(cudaMemcpyAsync(p[1], p[0], sizeof(int), cudaMemcpyDefault, s[1]));
    OK(cudaFreeAsync(p[0], s[1]));
    OK(cudaStreamSynchronize(s[1]));
    EXPECT(read_all(p[1], 2) == std::vector<int>({3, 4}));
}

CASE(each_device_runs_its_own_graph)
{
    for (int device : {0, 1}) {
        int *p = on<int>(device, 1);
        cudaStream_t s = new_stream();
        cudaGraph_t graph;
        cudaGraphExec_t exec;
        OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
        add<<<1, 1, 0, s>>>(p, 2 + device);
        OK(cudaStreamEndCapture(s, &graph));
        OK(cudaGraphInstantiate(&exec, graph));
        for (int i = 0; i < 3; i++)
            OK(cudaGraphLaunch(exec, s));
        OK(cudaStreamSynchronize(s));
        EQUAL(fetch(p), 6 + 3 * device);
    }
}

CASE_THAT(ALONE, a_fault_and_a_reset_stay_on_their_device)
{
    int *good = on<int>(0, 1);
    use(1);
    add<<<1, 1>>>(nullptr, 1);
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    OK(cudaDeviceReset());
    use(0);
    cudaGetLastError();
    add<<<1, 1>>>(good, 5);
    EQUAL(fetch(good), 5);
}

CASE_THAT(ALONE | REMOTE, a_copy_of_what_a_failed_kernel_was_to_make_fails_too)
{
    int *to = on<int>(1, 1), *from = on<int>(0, 1);
    store_after<<<1, 1>>>(nullptr, 1, 200);
    use(1);
    cudaError_t at_the_call = cudaMemcpy(to, from, sizeof(int), cudaMemcpyDefault);
    EQUAL(at_the_call ? at_the_call : cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

CASE_THAT(ALONE | REMOTE, a_graph_cannot_span_servers)
{
    int *far = on<int>(1, 1), *near = on<int>(0, 1);
    cudaStream_t s = new_stream();
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    EQUAL(cudaMemcpyAsync(far, near, sizeof(int), cudaMemcpyDefault, s), cudaErrorNotSupported);
}
