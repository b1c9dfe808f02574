// Pinned, registered and managed memory that kernels reach.
#include "case.h"

// ---- The ways in which an address reaches a kernel

struct Nested {
    char tag;
    int *targets[3];
};

__global__ void add_nested(Nested nested)
{
    *nested.targets[2] += 1;
}

CASE(inside_a_structure_passed_by_value)
{
    for (int *p : each_shared_kind<int>(5000)) {
        p[4321] = 4;
        add_nested<<<1, 1>>>({'x', {nullptr, nullptr, p + 4321}});
        OK(cudaDeviceSynchronize());
        EQUAL(p[4321], 5);
    }
}

__global__ void add_before(int *end)
{
    end[-1] += 1;
}

CASE(as_the_end_of_its_range)
{
    for (int *p : each_shared_kind<int>(1024)) {
        p[1023] = 4;
        add_before<<<1, 1>>>(p + 1024);
        OK(cudaDeviceSynchronize());
        EQUAL(p[1023], 5);
    }
}

__device__ int *stored;
__constant__ int *stored_constant;

__global__ void add_stored()
{
    *stored += *stored_constant;
}

CASE(through_module_variables)
{
    for (int *p : each_shared_kind<int>(1)) {
        int *increment = pinned<int>(1);
        OK(cudaMemcpyToSymbol(stored, &p, sizeof p));
        OK(cudaMemcpyToSymbol(stored_constant, &increment, sizeof p));
        for (*increment = 1; *increment < 4; ++*increment) {
            add_stored<<<1, 1>>>();
            OK(cudaDeviceSynchronize());
        }
        EQUAL(*p, 6);
    }
}

struct Link {
    Link *next;
    int value;
};

__global__ void walk(Link *link)
{
    for (int sum = 0; link; link = link->next)
        link->value = sum += link->value;
}

CASE(along_a_list_that_crosses_every_kind_and_grows)
{
    Link *head = pinned<Link>(1), *tail = head;
    for (int round = 0; round < 2; round++) {
        for (Link *link : each_shared_kind<Link>(1))
            tail = tail->next = link;
        for (Link *link = head; link; link = link->next)
            link->value = 1;
        walk<<<1, 1>>>(head);
        OK(cudaDeviceSynchronize());
        EQUAL(tail->value, 4 + 3 * round);
    }
}

__global__ void add_behind(int **table, size_t index)
{
    *table[index] += 1;
}

CASE(deep_in_a_large_upload)
{
    const size_t n = 1 << 20;
    int **table = on_device<int *>(n);
    cudaStream_t s = new_stream();
    for (int **source : {pageable<int *>(n), pinned<int *>(n)}) {
        int *p = source[n - 7] = pinned<int>(1);
        *p = 4;
        OK(cudaMemcpyAsync(table, source, n * sizeof *table, cudaMemcpyHostToDevice, s));
        add_behind<<<1, 1, 0, s>>>(table, n - 7);
        OK(cudaStreamSynchronize(s));
        EQUAL(*p, 5);
    }
}

CASE(anywhere_in_the_blocks_of_an_upload)
{
    const size_t n = 4 << 20;
    int **table = on_device<int *>(n), **source = pageable<int *>(n);
    for (size_t index : {size_t(0), n / 2 + 32767, n - 131072, n - 65536, n - 1}) {
        memset(source, 0, n * sizeof *source);
        int *p = source[index] = pinned<int>(4096);
        *p = 4;
        OK(cudaMemcpy(table, source, n * sizeof *table, cudaMemcpyHostToDevice));
        add_behind<<<1, 1>>>(table, index);
        OK(cudaDeviceSynchronize());
        EQUAL(*p, 5);
    }
}

CASE(in_a_pitched_upload)
{
    int **table = on_device<int *>(4), *p = pinned<int>(1), *rows[2][3] = {{}, {nullptr, p}};
    OK(cudaMemcpy2D(table, 16, rows, 24, 16, 2, cudaMemcpyHostToDevice));
    *p = 4;
    add_behind<<<1, 1>>>(table, 3);
    OK(cudaDeviceSynchronize());
    EQUAL(*p, 5);
}

CASE(written_by_a_host_function_just_before_its_upload)
{
    static int **source, *p;
    source = pinned<int *>(1), p = pinned<int>(1);
    int **table = on_device<int *>(1);
    cudaStream_t s = new_stream();
    auto publish = [](void *) { *p = 4, *source = p; };
    OK(cudaLaunchHostFunc(s, publish, nullptr));
    OK(cudaMemcpyAsync(table, source, sizeof p, cudaMemcpyHostToDevice, s));
    add_behind<<<1, 1, 0, s>>>(table, 0);
    OK(cudaStreamSynchronize(s));
    EQUAL(*p, 5);
}

CASE(as_a_value_that_a_stream_writes)
{
    int **table = on_device<int *>(1), *p = pinned<int>(1);
    cudaStream_t s = new_stream();
    *p = 4;
    OK(cuStreamWriteValue64(s, (CUdeviceptr)table, (uint64_t)p, 0));
    add_behind<<<1, 1, 0, s>>>(table, 0);
    OK(cudaStreamSynchronize(s));
    EQUAL(*p, 5);
}

__global__ void add_disguised(uintptr_t inverted)
{
    *(int *)~inverted += 1;
}

CASE(disguised_after_the_program_asked_for_it)
{
    for (int *p :
         {pinned<int>(9, cudaHostAllocMapped), pinned<int>(9, cudaHostAllocWriteCombined), registered<int>(9)}) {
        int *mapped;
        OK(cudaHostGetDevicePointer(&mapped, p + 8, 0));
        p[8] = 4;
        add_disguised<<<1, 1>>>(~(uintptr_t)mapped);
        OK(cudaDeviceSynchronize());
        EQUAL(p[8], 5);
    }
}

CASE(before_the_memory_is_registered)
{
    int **table = on_device<int *>(1), *p = (int *)heap_pages(4096);
    OK(cudaMemcpy(table, &p, sizeof p, cudaMemcpyHostToDevice));
    OK(cudaHostRegister(p, 4096, cudaHostRegisterMapped));
    *p = 4;
    add_behind<<<1, 1>>>(table, 0);
    OK(cudaDeviceSynchronize());
    EQUAL(*p, 5);
}

// ---- When writes are seen

CASE(each_kind_of_wait_shows_what_the_kernel_wrote)
{
    cudaStream_t s = new_stream(cudaStreamDefault);
    cudaEvent_t e = new_event();
    int *d = on_device<int>(1);
    for (int *p : each_shared_kind<int>(1 << 20)) {
        for (int wait = 1; wait <= 6; wait++) {
            store_after<<<1, 1, 0, s>>>(p + 99999 * wait, wait, 2);
            OK(cudaEventRecord(e, s));
            OK(wait == 1 ? cudaStreamSynchronize(s) : wait == 2 ? cudaEventSynchronize(e) : cudaSuccess);
            EXPECT(wait != 3 || eventually([&] { return cudaStreamQuery(s) == cudaSuccess; }));
            EXPECT(wait != 4 || eventually([&] { return cudaEventQuery(e) == cudaSuccess; }));
            EXPECT(wait != 5 || fetch(d) == 0);
            OK(wait == 6 ? cudaStreamSynchronize(0) : cudaSuccess);
            EQUAL(p[99999 * wait], wait);
        }
    }
}

CASE(a_host_function_shares_memory_with_the_kernels_around_it)
{
    cudaStream_t s = new_stream();
    auto triple = [](void *p) { *(int *)p *= 3; };
    for (int *p : each_shared_kind<int>(1 << 20)) {
        for (int i = 0; i < 3; i++) {
            add<<<1, 1, 0, s>>>(p + 500000, 1);
            OK(cudaLaunchHostFunc(s, triple, p + 500000));
        }
        OK(cudaStreamSynchronize(s));
        EQUAL(p[500000], 39);
    }
}

CASE(the_host_restores_a_value_that_the_device_changed)
{
    int *d = on_device<int>(1);
    for (int *p : each_shared_kind<int>(1)) {
        for (int i = 0; i < 3; i++) {
            *p = 7;
            add<<<1, 1>>>(p, 1);
            move<<<1, 1>>>(d, p);
            EQUAL(fetch(d), 8);
            EQUAL(*p, 8);
        }
    }
}

__global__ void mark_odd_bytes(char *p, size_t n)
{
    for (size_t i = 1; i < n; i += 2)
        p[i] = 'd';
}

CASE(host_and_device_write_alternate_bytes)
{
    const size_t n = 9000;
    int *d = on_device<int>(1);
    for (char *p : each_shared_kind<char>(n)) {
        store_after<<<1, 1>>>(d, 1, 2);
        mark_odd_bytes<<<1, 1>>>(p, n);
        for (size_t i = 0; i < n; i += 2) {
            ((volatile char *)p)[i] = 'h';
            if (i % 200 == 0)
                usleep(100);
        }
        OK(cudaDeviceSynchronize());
        for (size_t i = 0; i < n; i++)
            EQUAL(p[i], "hd"[i % 2]);
    }
}

// Answers each of the host's numbers with its data doubled. Gives up after ten seconds.
__global__ void echo(volatile int *ask, volatile int *answer, volatile int *data, int rounds)
{
    for (int round = 1; round <= rounds; round++) {
        for (unsigned long long start = nanoseconds(); *ask != round;)
            if (nanoseconds() - start > 10000000000ull)
                return;
        __threadfence_system();
        *data = *data * 2;
        __threadfence_system();
        *answer = round;
    }
}

static void converse(volatile int *ask, volatile int *answer, volatile int *data)
{
    echo<<<1, 1>>>(ask, answer, data, 5);
    for (int round = 1; round <= 5; round++) {
        *data = 100 + round;
        std::atomic_thread_fence(std::memory_order_seq_cst);
        *ask = round;
        EXPECT(eventually([&] { return *answer == round; }));
        EQUAL(*data, 200 + 2 * round);
    }
    OK(cudaDeviceSynchronize());
}

CASE(flags_are_polled_in_both_directions)
{
    for (int *p : {pinned<int>(3), registered<int>(3)})
        converse(p, p + 1, p + 2);
}

CASE(data_arrives_before_the_flag_that_announces_it)
{
    int *before = pinned<int>(1), *flags = pinned<int>(2), *after = pinned<int>(1);
    converse(flags, flags + 1, before);
    flags[0] = flags[1] = 0;
    converse(flags, flags + 1, after);
}

CASE(flags_are_polled_in_a_large_buffer)
{
    int *p = pinned<int>(4 << 20);
    converse(p + 1000000, p + 2000000, p + 3000000);
}

CASE(streams_wait_for_and_write_words_of_host_memory)
{
    volatile int *p = pinned<int>(2);
    cudaStream_t s = new_stream();
    OK(cuStreamWaitValue32(s, (CUdeviceptr)p, 5, CU_STREAM_WAIT_VALUE_GEQ));
    OK(cuStreamWriteValue32(s, (CUdeviceptr)(p + 1), 9, 0));
    usleep(20000);
    EQUAL(p[1], 0);
    EQUAL(cudaStreamQuery(s), cudaErrorNotReady);
    p[0] = 6;
    EXPECT(eventually([&] { return p[1] == 9; }));
    OK(cudaStreamSynchronize(s));
}

CASE(a_copy_reads_what_the_host_wrote_before_it_released_the_stream)
{
    int *flag = pinned<int>(1), *p = pinned<int>(1), *d = on_device<int>(1);
    cudaStream_t s = new_stream();
    OK(cuStreamWaitValue32(s, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cudaMemcpyAsync(d, p, 4, cudaMemcpyHostToDevice, s));
    usleep(10000);
    *(volatile int *)p = 8;
    *(volatile int *)flag = 1;
    OK(cudaStreamSynchronize(s));
    EQUAL(fetch(d), 8);
}

CASE(a_polled_copy_arrives_without_a_wait)
{
    int *d = on_device<int>(1);
    volatile int *p = pinned<int>(1);
    store_after<<<1, 1>>>(d, 3, 5);
    OK(cudaMemcpyAsync((int *)p, d, 4, cudaMemcpyDeviceToHost));
    EXPECT(eventually([&] { return *p == 3; }));
}

// ---- Copies and kernels on the same memory

CASE(a_buffer_that_served_copies_is_then_used_by_a_kernel)
{
    int *d = on_device<int>(2), *p = pinned<int>(2);
    cudaStream_t s = new_stream();
    store_after<<<1, 1, 0, s>>>(d, 5, 20);
    OK(cudaMemcpyAsync(p, d, 4, cudaMemcpyDeviceToHost, s));
    add<<<1, 1, 0, s>>>(p, 10);
    OK(cudaMemcpyAsync(d + 1, p, 4, cudaMemcpyHostToDevice, s));
    OK(cudaStreamSynchronize(s));
    EQUAL(*p, 15);
    EQUAL(fetch(d + 1), 15);
}

CASE(memsets_and_copies_interleave_with_kernels)
{
    cudaStream_t s = new_stream();
    for (int *p : each_shared_kind<int>(3)) {
        OK(cudaMemsetAsync(p, 1, 4, s));
        add<<<1, 1, 0, s>>>(p, 1);
        OK(cudaMemcpyAsync(p + 1, p, 4, cudaMemcpyDefault, s));
        move<<<1, 1, 0, s>>>(p + 2, p + 1);
        OK(cudaStreamSynchronize(s));
        EQUAL(p[2], 0x01010102);
    }
}

CASE(a_memset_of_host_memory_is_done_on_return)
{
    int *p = pinned<int>(1000);
    OK(cudaMemset(p + 1, 2, 998 * 4));
    EXPECT(p[0] == 0 && p[1] == 0x02020202 && p[998] == 0x02020202 && p[999] == 0);
}

// ---- Lifetimes

CASE(bytes_around_a_registered_range_stay_the_programs)
{
    char *block = (char *)heap_pages(3 * 4096);
    memset(block, 'a', 3 * 4096);
    OK(cudaHostRegister(block + 4001, 4999, cudaHostRegisterMapped));
    mark_odd_bytes<<<1, 1>>>(block + 4001, 4999);
    block[4000] = block[9000] = 'h';
    OK(cudaDeviceSynchronize());
    OK(cudaHostUnregister(block + 4001));
    EXPECT(!memcmp(block + 3999, "ahad", 4) && !memcmp(block + 8998, "daha", 4));
}

CASE(static_stack_and_file_memory_can_be_registered)
{
    static int in_data[3000];
    int on_stack[3000] = {}, fd = memfd_create("case", 0), in_file;
    OK(ftruncate(fd, sizeof in_data));
    int *mapped = (int *)mmap(nullptr, sizeof in_data, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    for (int *p : {in_data, on_stack, mapped}) {
        OK(cudaHostRegister(p, sizeof in_data, cudaHostRegisterMapped));
        p[2999] = 4;
        add<<<1, 1>>>(p + 2999, 1);
        OK(cudaDeviceSynchronize());
        OK(cudaHostUnregister(p));
        EQUAL(p[2999], 5);
    }
    EXPECT(pread(fd, &in_file, 4, 4 * 2999) == 4 && in_file == 5);
}

CASE(memory_that_is_registered_again_has_its_new_contents)
{
    int *p = (int *)heap_pages(4096);
    for (int i = 0; i < 3; i++) {
        *p = 10 * i;
        OK(cudaHostRegister(p, 4096, 0));
        add<<<1, 1>>>(p, 1);
        OK(cudaDeviceSynchronize());
        OK(cudaHostUnregister(p));
        EQUAL(*p, 10 * i + 1);
    }
}

CASE(freed_addresses_are_used_again)
{
    for (int i = 0; i < 20; i++) {
        size_t n = 100 << i % 5 * 3;
        int *p = i % 2 ? pinned<int>(n) : managed<int>(n);
        add<<<1, 1>>>(p + n - 1, i);
        OK(cudaDeviceSynchronize());
        EQUAL(p[n - 1], i);
        OK(i % 2 ? cudaFreeHost(p) : cudaFree(p));
    }
}

CASE(freeing_host_memory_waits_for_the_work_that_uses_it)
{
    int *d = on_device<int>(2), *p = pinned<int>(1);
    *p = 6;
    store_after<<<1, 1>>>(d + 1, 1, 20);
    move<<<1, 1>>>(d, p);
    OK(cudaFreeHost(p));
    EQUAL(fetch(d), 6);
}

// ---- Managed memory

__managed__ int table[3] = {1, 2, 3};
__managed__ int *managed_pointer;

__global__ void use_variables()
{
    table[1] += table[2] + *managed_pointer;
}

CASE_THAT(ALONE, managed_variables_work_before_any_call)
{
    EQUAL(table[2], 3);
    table[2] = 30;
    managed_pointer = pinned<int>(1);
    *managed_pointer = 400;
    use_variables<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    EQUAL(table[1], 432);
}

CASE(advice_and_prefetches_keep_the_contents)
{
    const size_t n = 1 << 18;
    int *m = managed<int>(n), read_mostly = 0;
    cudaStream_t s = new_stream();
    const cudaMemLocation device = {cudaMemLocationTypeDevice, 0}, host = {cudaMemLocationTypeHost, 0};
    m[n - 1] = 4;
    OK(cudaMemAdvise(m, 4 * n, cudaMemAdviseSetReadMostly, device));
    OK(cudaMemPrefetchAsync(m, 4 * n, device, 0, s));
    add<<<1, 1, 0, s>>>(m + n - 1, 1);
    OK(cudaMemPrefetchAsync(m, 4 * n, host, 0, s));
    OK(cudaStreamAttachMemAsync(s, m, 0, cudaMemAttachSingle));
    OK(cudaStreamSynchronize(s));
    EQUAL(m[n - 1], 5);
    OK(cudaMemRangeGetAttribute(&read_mostly, 4, cudaMemRangeAttributeReadMostly, m, 4 * n));
    EQUAL(read_mostly, 1);
}

CASE(system_calls_fill_a_large_managed_buffer)
{
    int *m = managed<int>(4 << 20), fd[2];
    OK(pipe(fd));
    for (int v = 1; v < 4; v++) {
        EXPECT(write(fd[1], &v, 4) == 4 && read(fd[0], m + 3000000, 4) == 4);
        add<<<1, 1>>>(m + 3000000, 10);
        OK(cudaDeviceSynchronize());
        EQUAL(m[3000000], v + 10);
    }
}

CASE(registered_memory_keeps_nothing_of_a_smaller_region_that_was_there)
{
    const size_t n = 8 << 10;
    int *p = (int *)heap_pages(n * sizeof *p), *d = on_device<int>(1), *inner = p + 2000;
    OK(cudaHostRegister(inner, 1500 * sizeof *p, cudaHostRegisterMapped));
    fill<<<1, 32>>>(inner, 1500, 7);
    OK(cudaDeviceSynchronize());
    OK(cudaHostUnregister(inner));
    memset(p, 0, n * sizeof *p);
    OK(cudaHostRegister(p, n * sizeof *p, cudaHostRegisterMapped));
    for (int *edge : {inner, inner + 1499}) {
        move<<<1, 1>>>(d, edge);
        EQUAL(fetch(d), 0);
    }
    for (size_t i = 0; i < n; i++)
        EQUAL(p[i], 0);
    OK(cudaHostUnregister(p));
}

CASE(managed_memory_keeps_nothing_of_a_smaller_allocation_that_was_there)
{
    const size_t n = 8 << 10;
    int *small = managed<int>(100), *large;
    memset(small, 1, 100 * sizeof *small);
    fill<<<1, 32>>>(small, 100, 7);
    OK(cudaFree(small));
    OK(cudaMallocManaged(&large, n * sizeof *large));
    fill<<<1, 32>>>(large, n, 0);
    OK(cudaDeviceSynchronize());
    for (size_t i = 0; i < n; i++)
        EQUAL(large[i], 0);
    OK(cudaFree(large));
}

CASE(pointers_know_their_kind)
{
    const struct {
        char *p;
        cudaMemoryType type;
    } kinds[] = {{pageable<char>(99), cudaMemoryTypeUnregistered},
                 {pinned<char>(99), cudaMemoryTypeHost},
                 {registered<char>(99), cudaMemoryTypeHost},
                 {managed<char>(99), cudaMemoryTypeManaged},
                 {on_device<char>(99), cudaMemoryTypeDevice}};
    for (auto [p, type] : kinds) {
        cudaPointerAttributes is;
        OK(cudaPointerGetAttributes(&is, p + 50));
        EQUAL(is.type, type);
        SHOW(is.device), SHOW(is.devicePointer == p + 50), SHOW(is.hostPointer == p + 50);
        size_t size = 0;
        unsigned flags = 0;
        SHOW(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, (CUdeviceptr)p + 50)), SHOW(size);
        SHOW(cuMemHostGetFlags(&flags, p)), SHOW(flags);
    }
}
