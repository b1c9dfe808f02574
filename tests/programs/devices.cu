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

CASE(slices_pass_through_an_array_of_the_other_device)
{
    const size_t width = 300, rows = 200, slices = 12, n = width * rows * slices;
    int *from = on<int>(0, n), *to = on<int>(0, n);
    std::vector<int> values = numbered(n, 3);
    OK(cudaMemcpy(from, values.data(), n * sizeof(int), cudaMemcpyDefault));
    use(1);
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
    OK(cudaMalloc3DArray(&array, &format, {width + 5, rows + 3, slices + 1}));
    cudaMemcpy3DPeerParms there = {}, back = {};
    there.srcPtr = {from, width * sizeof(int), width, rows};
    back.dstPtr = {to, width * sizeof(int), width, rows};
    there.dstArray = back.srcArray = array;
    there.dstDevice = back.srcDevice = 1;
    there.dstPos = back.srcPos = {5, 3, 1};
    there.extent = back.extent = {width, rows, slices};
    OK(cudaMemcpy3DPeer(&there));
    // Each is refused at the array's end, once as the target and once as the source.
    for (cudaMemcpy3DPeerParms beyond : {there, back}) {
        (beyond.dstArray ? beyond.dstPos : beyond.srcPos).x++;
        EQUAL(cudaMemcpy3DPeer(&beyond), cudaErrorInvalidValue);
    }
    OK(cudaMemcpy3DPeer(&back));
    EXPECT(read_all(to, n) == values);
}

CASE(copies_run_at_once_in_both_directions)
{
    const size_t n = 3 << 18 | 5;
    const int streams = 4;
    int *first[streams], *second[streams], *third[streams];
    cudaStream_t s[streams];
    for (int i = 0; i < streams; i++) {
        first[i] = on<int>(i % 2, n), second[i] = on<int>(1 - i % 2, n), third[i] = on<int>(i % 2, n);
        OK(cudaMemcpy(first[i], numbered(n, i << 24).data(), n * sizeof(int), cudaMemcpyDefault));
        OK(cudaDeviceSynchronize());
        s[i] = stream_on(i / 2 % 2);
    }
    for (int i = 0; i < streams; i++)
        OK(cudaMemcpyAsync(second[i], first[i], n * sizeof(int), cudaMemcpyDefault, s[i]));
    for (int i = 0; i < streams; i++) {
        OK(cudaMemcpyAsync(third[i], second[i], n * sizeof(int), cudaMemcpyDefault, s[i]));
        OK(cudaMemsetAsync(second[i], 0, n * sizeof(int), s[i]));
    }
    for (int i = 0; i < streams; i++) {
        OK(cudaStreamSynchronize(s[i]));
        EXPECT(read_all(third[i], n) == numbered(n, i << 24));
        for (int *each : {first[i], second[i], third[i]})
            OK(cudaFree(each));
    }
}

// The stream is held by a value, since a host function would also hold those by which the client orders the servers.
// Copies that pass through the client share its buffers, and so do wait for each other.
CASE_THAT(REMOTE, a_held_copy_holds_no_other)
{
    if (getenv("YONDER_DISABLE"))
        return;
    const size_t n = 1 << 18;
    int *from = on<int>(0, 2 * n), *flag = on<int>(0, 1), *to = on<int>(1, 2 * n);
    cudaStream_t held = stream_on(0), other = stream_on(0);
    OK(cuStreamWaitValue32(held, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cudaMemcpyAsync(to, from, n * sizeof(int), cudaMemcpyDefault, held));
    OK(cudaMemsetAsync(from, 1, 2 * n * sizeof(int), other));
    for (int i = 0; i < 3; i++)
        OK(cudaMemcpyAsync(to + n, from + n, n * sizeof(int), cudaMemcpyDefault, other));
    OK(cudaStreamSynchronize(other));
    EQUAL(cudaStreamQuery(held), cudaErrorNotReady);
    OK(cuStreamWriteValue32(other, (CUdeviceptr)flag, 1, 0));
    OK(cudaStreamSynchronize(held));
    EXPECT(read_all(to, 2 * n) == std::vector<int>(2 * n, 0x01010101));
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

// The first copy lets the calls of the second be posted.
static void copy_beside_a_fault(int faulty, bool has_failed_already)
{
    const size_t n = 1 << 18;
    int *from = on<int>(0, n), *to = on<int>(1, n);
    cudaStream_t failing = stream_on(faulty), s = stream_on(1 - faulty);
    OK(cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDefault, s));
    OK(cudaStreamSynchronize(s));
    use(faulty);
    cudaEvent_t never = new_event();
    store_after<<<1, 1, 0, failing>>>(nullptr, 1, has_failed_already ? 0 : 100);
    cudaError_t error = has_failed_already ? (usleep(100000), cudaSuccess) : cudaEventRecord(never, failing);
    use(1 - faulty);
    error = error ? error : cudaStreamWaitEvent(s, never);
    error = error ? error : cudaMemcpyAsync(to, from, n * sizeof(int), cudaMemcpyDefault, s);
    EXPECT(error || cudaStreamSynchronize(s));
}

CASE_THAT(ALONE | REMOTE, a_source_that_fails_does_not_hold_the_target)
{
    copy_beside_a_fault(0, false);
}

CASE_THAT(ALONE | REMOTE, a_target_that_fails_does_not_hold_the_source)
{
    copy_beside_a_fault(1, false);
}

CASE_THAT(ALONE | REMOTE, a_source_that_has_failed_unnoticed_does_not_hold_the_target)
{
    copy_beside_a_fault(0, true);
}

CASE_THAT(ALONE | REMOTE, a_graph_cannot_span_servers)
{
    int *far = on<int>(1, 1), *near = on<int>(0, 1);
    cudaStream_t s = new_stream();
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    EQUAL(cudaMemcpyAsync(far, near, sizeof(int), cudaMemcpyDefault, s), cudaErrorNotSupported);
}
