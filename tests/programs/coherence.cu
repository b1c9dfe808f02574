// Host memory that kernels see, where a mirror could go wrong: writes that no page fault announces, the order of
// writes, and writes by both sides at once. What a network cannot carry may be an error, but never a wrong value.
#include "ring.h"

constexpr size_t MiB = 1 << 20, LARGE = 6 * MiB / sizeof(int);

// A buffer of each kind that kernels can reach. They are freed, since every scan pays for those that are left.
struct EachKind : std::vector<int *> {
    explicit EachKind(size_t n) : std::vector<int *>(each_shared_kind<int>(n))
    {
    }

    ~EachKind()
    {
        OK(cudaFreeHost(at(0)));
        OK(cudaHostUnregister(at(1)));
        OK(cudaFree(at(2)));
    }
};

// Enough launches for the mirror to decide that the pages written so far are idle.
static void launch_several(int *word)
{
    for (int i = 0; i < 12; i++)
        add<<<1, 1>>>(word, 0);
    OK(cudaDeviceSynchronize());
}

// ---- Writes that come without a fault

CASE(a_read_into_a_buffer_that_the_system_has_pinned)
{
    int *out = on_device<int>(1);
    for (size_t n : {MiB / sizeof(int), LARGE}) {
        for (int *buffer : EachKind(n)) {
            PinnedReader reader(buffer, n * sizeof(int));
            for (int batch = 1; batch <= 3; batch++) {
                reader.fill(buffer + n / 2, 1024, batch);
                move<<<1, 1>>>(out, buffer + n / 2);
                EQUAL(fetch(out), batch);
                launch_several(out);
                reader.fill(buffer + n / 2, 1024, -batch);
                OK(cudaMemcpy(out, buffer + n / 2 + 1, sizeof(int), cudaMemcpyDefault));
                EQUAL(fetch(out), -batch);
            }
        }
    }
}

CASE(a_write_to_pages_that_had_fallen_idle)
{
    int *out = on_device<int>(1);
    for (int *buffer : EachKind(LARGE)) {
        for (int round = 1; round <= 3; round++) {
            move<<<1, 1>>>(out, buffer);
            launch_several(out);
            iovec from = {&round, sizeof round}, to = {buffer + round * 400000, sizeof round};
            if (round == 2 || process_vm_writev(getpid(), &from, 1, &to, 1, 0) < 0)
                buffer[round * 400000] = round;
            move<<<1, 1>>>(out, buffer + round * 400000);
            EQUAL(fetch(out), round);
        }
    }
}

// ---- Order

constexpr int SLOTS = 1024, ROUNDS = 40;

// The flag lies before its data, so that applying changes in the order of their addresses would show it first.
__global__ void publish(volatile int *flag, volatile int *data, size_t stride, int round)
{
    for (int i = 0; i < SLOTS; i++)
        data[i * stride] = round;
    __threadfence_system();
    *flag = round;
}

static void expect_published(volatile int *flag, volatile int *data, size_t stride, int round)
{
    while (*flag != round) {
    }
    for (int i = SLOTS; i-- > 0;)
        EQUAL(data[i * stride], round);
}

CASE(scattered_results_arrive_before_their_flag)
{
    for (size_t stride : {size_t(32), LARGE / SLOTS}) {
        for (int *p : EachKind(SLOTS * stride + 32)) {
            for (int round = 1; round <= ROUNDS / 2; round++) {
                publish<<<1, 1>>>(p, p + 32, stride, round);
                cudaStreamQuery(0);
                expect_published(p, p + 32, stride, round);
                OK(cudaDeviceSynchronize());
            }
        }
    }
}

CASE_THAT(ALONE, another_thread_polls_while_this_one_waits)
{
    int *flag = pinned<int>(1), *data = managed<int>(SLOTS * 32);
    for (int round = 1; round <= ROUNDS; round++) {
        std::thread poller(expect_published, flag, data, 32, round);
        publish<<<1, 1>>>(flag, data, 32, round);
        OK(cudaDeviceSynchronize());
        poller.join();
    }
}

// Answers each round with the number of slots that it found stale.
__global__ void check_rounds(volatile int *flags, volatile int *data, size_t stride, int rounds)
{
    for (int round = 1; round <= rounds; round++) {
        while (flags[0] != round)
            __nanosleep(200);
        __threadfence_system();
        for (int i = SLOTS; i-- > 0;)
            flags[2] += data[i * stride] != round;
        __threadfence_system();
        flags[1] = round;
    }
}

CASE(a_resident_kernel_sees_scattered_data_before_its_flag)
{
    for (size_t stride : {size_t(32), LARGE / SLOTS}) {
        for (volatile int *p : EachKind(SLOTS * stride + 32)) {
            check_rounds<<<1, 1>>>(p, p + 32, stride, ROUNDS / 4);
            cudaStreamQuery(0);
            for (int round = 1; round <= ROUNDS / 4; round++) {
                for (int i = 0; i < SLOTS; i++)
                    p[32 + i * stride] = round;
                std::atomic_thread_fence(std::memory_order_seq_cst);
                p[0] = round;
                EXPECT(eventually([&] { return p[1] == round; }));
            }
            OK(cudaDeviceSynchronize());
            EQUAL(p[2], 0);
        }
    }
}

// No scan of this ever finds it still.
__global__ void stream_results(volatile int *p, int count)
{
    for (int i = 1; i <= count; i++) {
        p[32 + i % SLOTS * 16] = i;
        __threadfence_system();
        p[0] = i;
        for (unsigned long long start = nanoseconds(); nanoseconds() - start < 2000;) {
        }
    }
}

CASE(a_ring_of_slots_that_never_rests_is_read_in_order)
{
    constexpr int COUNT = 60000;
    volatile int *p = pinned<int>(32 + SLOTS * 16);
    stream_results<<<1, 1>>>(p, COUNT);
    cudaStreamQuery(0);
    for (int head = 0; head != COUNT;) {
        head = p[0];
        EXPECT(p[32 + head % SLOTS * 16] >= head);
    }
    OK(cudaDeviceSynchronize());
}

CASE(a_waiting_stream_copies_what_lies_behind_its_flag)
{
    int *p = pinned<int>(SLOTS * 32), *out = on_device<int>(1);
    cudaStream_t s = new_stream();
    for (int round = 1; round <= ROUNDS / 4; round++) {
        OK(cuStreamWaitValue32(s, (CUdeviceptr)p, round, CU_STREAM_WAIT_VALUE_EQ));
        OK(cudaMemcpyAsync(out, p + SLOTS * 32 - 1, sizeof(int), cudaMemcpyDefault, s));
        for (int i = 1; i < SLOTS * 32; i += 2)
            p[i] = round;
        __atomic_store_n(p, round, __ATOMIC_SEQ_CST);
        OK(cudaStreamSynchronize(s));
        EQUAL(fetch(out), round);
    }
}

// Over shared memory, the first registered buffer that kernels see ends the sharing of pinned ones. That needs an idle
// device, and the driver cannot be asked about a stream while it captures.
CASE_THAT(ALONE, the_first_registered_buffer_is_seen_in_a_capture_that_began_behind_work)
{
    int *shared = pinned<int>(1), *gate = on_device<int>(1);
    cudaStream_t s = new_stream(), opener = new_stream();
    cudaEvent_t done;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    *shared = 4;
    OK(cudaMemset(gate, 0, sizeof *gate));
    OK(cudaDeviceSynchronize());
    OK(cudaEventCreate(&done));
    add<<<1, 1, 0, s>>>(shared, 1);
    OK(cuStreamWaitValue32(s, (CUdeviceptr)gate, 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cudaEventRecord(done, s));
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeRelaxed));
    OK(cuStreamWriteValue32(opener, (CUdeviceptr)gate, 1, 0));
    OK(cudaStreamSynchronize(opener));
    OK(cudaEventSynchronize(done));
    int *late = registered<int>(1);
    move<<<1, 1, 0, s>>>(late, shared);
    OK(cudaStreamEndCapture(s, &graph));
    OK(cudaGraphInstantiate(&exec, graph));
    OK(cudaGraphLaunch(exec, s));
    OK(cudaStreamSynchronize(s));
    EQUAL(*late, 5);
}

// ---- Both sides at once

__global__ void count_up(int *p)
{
    for (int i = 0; i < 1000; i++) {
        atomicAdd_system(p, 1);
        __nanosleep(1000);
    }
}

static void count_on_both_sides(size_t n)
{
    int *p = managed<int>(n), mine = 0;
    for (int round = 1; round <= 10; round++) {
        count_up<<<1, 1>>>(p);
        cudaError_t state;
        for (; (state = cudaStreamQuery(0)) == cudaErrorNotReady; mine++)
            __sync_fetch_and_add(p, 1);
        if (state || cudaDeviceSynchronize())
            return;
        EQUAL(*p, mine + 1000 * round);
    }
}

CASE_THAT(ALONE, atomics_from_both_sides_add_up_or_fail)
{
    count_on_both_sides(1);
}

CASE_THAT(ALONE, atomics_in_a_large_buffer_add_up_or_fail)
{
    count_on_both_sides(LARGE);
}

// tests/e2e/cuda/test_coherence.py looks at the message.
CASE_THAT(HELPER, both_sides_change_a_word)
{
    int *p = pinned<int>(2);
    printf("%p\n", p + 1);
    count_up<<<1, 1>>>(p + 1);
    for (int i = 0; i < 2000 && !cudaGetLastError(); i++) {
        count_up<<<1, 1>>>(p + 1);
        while (cudaStreamQuery(0) == cudaErrorNotReady)
            __sync_fetch_and_add(p + 1, 1);
    }
    EQUAL(cudaDeviceSynchronize(), cudaErrorDevicesUnavailable);
}

// ---- Awkward memory

struct __attribute__((packed)) Packed {
    char tag[3];
    int *p;
};

__global__ void sum(const int *a, Packed b, int *out)
{
    *out = *a + *b.p;
}

__global__ void follow(const Packed *list, size_t index, int *out)
{
    *out = *list[index].p;
}

CASE(two_registrations_on_a_page_and_an_unaligned_pointer)
{
    int *a = (int *)heap_pages(4096), *b = a + 512, *out = on_device<int>(1);
    *a = 1, *b = 41;
    OK(cudaHostRegister(a, 1024, 0));
    OK(cudaHostRegister(b, 1024, 0));
    sum<<<1, 1>>>(a, Packed{{}, b}, out);
    EQUAL(fetch(out), 42);
    OK(cudaHostUnregister(a));
    add<<<1, 1>>>(b, 1);
    OK(cudaDeviceSynchronize());
    EQUAL(*b, 42);
    OK(cudaHostUnregister(b));
}

CASE(an_unaligned_pointer_in_an_upload)
{
    // The last lies across the boundary of 2 MiB, where an upload is cut.
    for (size_t index : {size_t(1), 256 * 1024 / sizeof(Packed), 2 * MiB / sizeof(Packed)}) {
        std::vector<Packed> list(index == 1 ? 2 : 3 * MiB / sizeof(Packed));
        Packed *copy = on_device<Packed>(list.size());
        int *out = on_device<int>(1);
        *(list[index].p = pinned<int>(5000)) = 7 + index;
        OK(cudaMemcpy(copy, list.data(), list.size() * sizeof(Packed), cudaMemcpyHostToDevice));
        follow<<<1, 1>>>(copy, index, out);
        EQUAL(fetch(out), 7 + index);
    }
}

CASE_THAT(REMOTE, one_buffer_is_not_registered_at_two_addresses)
{
    int file = memfd_create("twice", 0), *d = on_device<int>(1);
    OK(ftruncate(file, 8192));
    auto map = [&] { return (int *)mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0); };
    int *first = map(), *second = map();
    OK(cudaHostRegister(first, 4096, 0));
    EQUAL(cudaHostRegister(second + 1023, 8, 0), cudaErrorNotSupported);
    cudaGetLastError();
    OK(cudaHostRegister(second + 1024, 4096, 0));
    OK(cudaHostUnregister(first));
    OK(cudaHostRegister(second, 4096, 0));
    *first = 7;
    move<<<1, 1>>>(d, second);
    EQUAL(fetch(d), 7);
    OK(cudaHostUnregister(second) || cudaHostUnregister(second + 1024));
}

CASE_THAT(ALONE, registered_memory_is_freed_before_it_is_unregistered)
{
    int *p = (int *)mmap(nullptr, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int *out = on_device<int>(1);
    OK(cudaHostRegister(p, MiB, 0));
    add<<<1, 1>>>(p, 1);
    OK(cudaDeviceSynchronize());
    OK(mprotect(p, MiB, PROT_NONE));
    add<<<1, 1>>>(p, 1);
    add<<<1, 1>>>(out, 7);
    EQUAL(fetch(out), 7);
    OK(munmap(p, MiB));
    add<<<1, 1>>>(out, 7);
    EQUAL(fetch(out), 14);
}

__global__ void sum_all(int **list, int count, int *out)
{
    for (int i = 0; i < count; i++)
        *out += *list[i];
}

CASE_THAT(ALONE, more_small_pinned_buffers_than_a_process_may_have_mappings)
{
    alarm(3 * CASE_SECONDS); // making and freeing them all takes two seconds of an idle machine
    // Over shared memory NVIDIA's driver pins each by itself, which takes half a millisecond.
    const char *transport = getenv("YONDER_TRANSPORT");
    bool all_mirrored = getenv("YONDER_DISABLE") || (transport && !strcmp(transport, "shm"));
    std::vector<int *> buffers(all_mirrored ? 2000 : 70000);
    for (int *&p : buffers)
        *(p = pinned<int>(16)) = 2;
    int **list = on_device<int *>(1000), *out = on_device<int>(1);
    OK(cudaMemcpy(list, &buffers[buffers.size() - 1000], 1000 * sizeof(int *), cudaMemcpyHostToDevice));
    sum_all<<<1, 1>>>(list, 1000, out);
    EQUAL(fetch(out), 2000);
}

// ---- Large regions, which a GPU keeps in its own memory, and managed ones, which come on demand

__global__ void step_all(int *p, size_t n)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        p[i] += 1;
}

CASE_THAT(ALONE, a_buffer_that_kernels_keep_rewriting_keeps_the_hosts_writes)
{
    for (int *p : {pinned<int>(LARGE), managed<int>(LARGE)}) {
        for (int round = 1; round <= 4; round++) {
            p[round * 300000] += 100;
            for (int i = 0; i < 2; i++) {
                step_all<<<8, 128>>>(p, LARGE);
                OK(cudaDeviceSynchronize());
            }
        }
        for (size_t i = 0; i < LARGE; i++)
            EQUAL(p[i], i && i % 300000 == 0 && i <= 1200000 ? 108 : 8);
    }
}

CASE(managed_memory_that_the_system_has_pinned_stays_in_place)
{
    int *p = managed<int>(LARGE), *out = on_device<int>(1);
    PinnedReader reader(p, LARGE * sizeof(int));
    for (int round = 1; round <= 3; round++) {
        step_all<<<8, 128>>>(p, LARGE);
        OK(cudaDeviceSynchronize());
        launch_several(out);
        reader.fill(p + LARGE / 2, 16, 100 * round);
        move<<<1, 1>>>(out, p + LARGE / 2);
        EQUAL(fetch(out), 100 * round);
    }
}

CASE(a_system_call_and_a_host_function_are_first_to_read_managed_memory)
{
    int *p, file = memfd_create("results", 0), value = 0;
    OK(cudaMallocManaged(&p, 2 * LARGE * sizeof(int)));
    OK(cudaMemset(p, 3, 2 * LARGE * sizeof(int)));
    OK(cudaLaunchHostFunc(
        0, [](void *word) { *(int *)word += 1; }, p + LARGE * 3 / 2));
    add<<<1, 1>>>(p + LARGE * 3 / 2, 1);
    OK(cudaDeviceSynchronize());
    EQUAL(write(file, p + LARGE / 2, sizeof value), sizeof value);
    EQUAL(pread(file, &value, sizeof value, 0), sizeof value);
    EQUAL(value, 0x03030303);
    EQUAL(p[LARGE * 3 / 2], 0x03030305);
    OK(cudaFree(p));
}

CASE(copies_of_every_shape_reach_a_large_pinned_buffer_that_kernels_use)
{
    int *p = pinned<int>(LARGE), *device = on_device<int>(4096);
    p[1025] = 5;
    add<<<1, 1>>>(p + 1025, 1);
    OK(cudaMemcpy2D(device, 256, p, 4096, 256, 8, cudaMemcpyHostToDevice));
    OK(cudaMemcpy2D(p + 100000, 512, device, 256, 256, 8, cudaMemcpyDeviceToHost));
    EQUAL(p[100000 + 129], 6);
    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, p));
    EQUAL(attributes.type, cudaMemoryTypeHost);
    cudaStream_t s = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(device, p + 7, sizeof(int), cudaMemcpyHostToDevice, s));
    OK(cudaMemcpy2DAsync(p + 8, 4, device, 4, 4, 1, cudaMemcpyDeviceToHost, s));
    OK(cudaStreamEndCapture(s, &graph));
    OK(cudaGraphInstantiate(&exec, graph));
    p[7] = 77;
    OK(cudaGraphLaunch(exec, s));
    OK(cudaStreamSynchronize(s));
    EQUAL(p[8], 77);
    OK(cudaFreeHost(p));
}

CASE_THAT(ALONE, large_regions_work_again_after_a_reset)
{
    for (int round = 0; round < 2; round++) {
        for (int *p : {pinned<int>(LARGE), managed<int>(LARGE)}) {
            p[9] = 4;
            store_after<<<1, 1>>>(p + 10, 6, 20);
            add<<<1, 1>>>(p + 9, 1);
            OK(cudaDeviceSynchronize());
            EQUAL(p[9] + p[10], 11);
        }
        OK(cudaDeviceReset());
    }
}
