// Reset, fork, exit, and memory and events shared with another process.
#include "case.h"

#include <csignal>
#include <sys/socket.h>

static void expect_success(pid_t child)
{
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
}

// ---- Reset

__device__ int variable = 5;

CASE_THAT(ALONE, a_reset_frees_everything_and_restores_variables)
{
    int *host = (int *)heap_pages(4096);
    for (int round = 0; round < 3; round++) {
        int *d = on_device<int>(1), *p = pinned<int>(1), *m = managed<int>(1), *address;
        cudaStream_t s = new_stream();
        OK(cudaHostRegister(host, 4096, 0));
        OK(cudaGetSymbolAddress((void **)&address, variable));
        add<<<1, 1, 0, s>>>(address, 1);
        for (int *target : {p, m, host})
            move<<<1, 1, 0, s>>>(target, address);
        OK(cudaStreamSynchronize(s));
        EXPECT(*p == 6 && *m == 6 && *host == 6);
        *host = 0;
        store_after<<<1, 1, 0, s>>>(d, 1, 10);
        OK(cudaMemcpyAsync(p, d, 4, cudaMemcpyDeviceToHost, s));
        OK(cudaDeviceReset());
        for (int *gone : {d, p, m, host}) {
            cudaPointerAttributes is;
            EXPECT(!cudaPointerGetAttributes(&is, gone) && is.type == cudaMemoryTypeUnregistered);
        }
    }
}

// ---- Fork

CASE_THAT(ALONE, a_forked_child_has_no_cuda_and_harms_nothing)
{
    int *d = on_device<int>(1), *p = pinned<int>(1);
    for (int round = 1; round <= 2; round++) {
        store_after<<<1, 1>>>(p, round, 20);
        pid_t child = fork();
        if (child == 0) {
            void *more;
            EQUAL(cudaMalloc(&more, 4), cudaErrorInitializationError);
            EQUAL(cuMemsetD32((CUdeviceptr)d, 99, 1), CUDA_ERROR_NOT_INITIALIZED);
            SHOW(cuInit(0));
            round == 1 ? exit(0) : _exit(0);
        }
        expect_success(child);
        add<<<1, 1>>>(d, 1);
        EXPECT(fetch(d) == round && *p == round);
    }
    OK(system("true"));
    EQUAL(fetch(d), 2);
}

CASE_THAT(ALONE, a_fork_before_the_first_call_leaves_both_with_cuda)
{
    int version;
    OK(cuDriverGetVersion(&version));
    pid_t child = fork();
    int *d = on_device<int>(1);
    add<<<1, 1>>>(d, child ? 1 : 2);
    EQUAL(fetch(d), child ? 1 : 2);
    child ? expect_success(child) : exit(0);
}

CASE_THAT(ALONE, forks_while_other_threads_are_in_calls)
{
    int *d = on_device<int>(1), launches = 0;
    std::atomic<bool> stop{false};
    add<<<1, 1>>>(d, 0);
    std::thread busy([&] {
        for (; !stop; launches++) {
            add<<<1, 1>>>(d, 1);
            fetch(d);
        }
    });
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (child == 0)
            _exit(cuCtxSynchronize() == CUDA_SUCCESS);
        expect_success(child);
    }
    stop = true;
    busy.join();
    EQUAL(fetch(d), launches);
}

// ---- Exit

CASE_THAT(ALONE, calls_work_in_an_exit_handler)
{
    static int *d;
    d = on_device<int>(1);
    add<<<1, 1>>>(d, 1);
    atexit([] {
        add<<<1, 1>>>(d, 1);
        EQUAL(fetch(d), 2);
        SHOW(cudaFree(d));
    });
}

CASE_THAT(ALONE, calls_return_in_a_handler_that_runs_after_the_drivers)
{
    static CUdeviceptr d;
    atexit([] {
        CUresult result = cuMemFree(d);
        EXPECT(result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED);
    });
    CUcontext context;
    OK(cuInit(0));
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuMemAlloc(&d, 4));
}

CASE_THAT(ALONE, an_exit_with_work_outstanding)
{
    int *d = on_device<int>(4 << 20), *p = pinned<int>(4 << 20);
    cudaStream_t s = new_stream();
    store_after<<<1, 1, 0, s>>>(d, 1, 50);
    OK(cudaMemcpyAsync(p, d, 16 << 20, cudaMemcpyDeviceToHost, s));
    OK(cudaMemcpyAsync(d, p, 16 << 20, cudaMemcpyHostToDevice, s));
}

CASE_THAT(ALONE | REMOTE, an_exit_while_threads_are_in_calls)
{
    static CUcontext context;
    OK(cuInit(0));
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    for (int t = 0; t < 3; t++)
        std::thread([] {
            static char bytes[1 << 20];
            CUdeviceptr d;
            cuCtxSetCurrent(context);
            for (cuMemAlloc(&d, sizeof bytes);; cuCtxSynchronize())
                cuMemcpyDtoH(bytes, d, sizeof bytes);
        }).detach();
    usleep(30000);
}

CASE(signals_interrupt_no_call)
{
    struct sigaction action = {};
    action.sa_handler = [](int) {};
    OK(sigaction(SIGUSR1, &action, nullptr));
    int *d = on_device<int>(1 << 20), *seen = pageable<int>(1 << 20);
    std::atomic<bool> stop{false};
    std::thread pest([&, target = pthread_self()] {
        for (; !stop; usleep(200))
            pthread_kill(target, SIGUSR1);
    });
    for (int v = 1; v < 6; v++) {
        store_after<<<1, 1>>>(d + 999999, v, 5);
        OK(cudaMemcpy(seen, d, 4 << 20, cudaMemcpyDeviceToHost));
        EQUAL(seen[999999], v);
    }
    stop = true;
    pest.join();
}

// ---- Sharing. The other process is a helper case of this program, with a socket for its standard input.

struct Peer {
    int socket;
    pid_t pid;
};

static Peer start_peer(const char *helper)
{
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    pid_t pid = fork();
    if (pid == 0) {
        dup2(ends[1], STDIN_FILENO);
        _exit(execl("/proc/self/exe", "processes", helper, nullptr));
    }
    close(ends[1]);
    return {ends[0], pid};
}

// Sends or receives `value`, and with it the descriptor `fd` if there is one.
template <class T> static void transfer(bool sending, int socket, T &value, int *fd = nullptr)
{
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    iovec data = {&value, sizeof value};
    msghdr message = {nullptr, 0, &data, 1, fd ? control : nullptr, fd ? sizeof control : 0};
    auto header = (cmsghdr *)control;
    *header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    if (fd && sending)
        memcpy(CMSG_DATA(header), fd, sizeof *fd);
    EQUAL(sending ? sendmsg(socket, &message, 0) : recvmsg(socket, &message, 0), sizeof value);
    if (fd)
        memcpy(fd, CMSG_DATA(header), sizeof *fd);
}

struct Handles {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
};

CASE_THAT(HELPER, ipc_peer)
{
    Handles handles;
    int *d, *own = on_device<int>(1);
    cudaEvent_t e;
    OK(cudaMemset(own, 0, 4));
    transfer(false, STDIN_FILENO, handles);
    OK(cudaIpcOpenMemHandle((void **)&d, handles.memory, cudaIpcMemLazyEnablePeerAccess));
    OK(cudaIpcOpenEventHandle(&e, handles.event));
    OK(cudaStreamWaitEvent(0, e));
    move<<<1, 1>>>(d + 1, d);
    store_after<<<1, 1>>>(d + 2, 9, 50);
    OK(cudaEventRecord(e));
    transfer(true, STDIN_FILENO, handles);
    transfer(false, STDIN_FILENO, handles);
    OK(cudaIpcCloseMemHandle(d));
}

constexpr size_t SHARED_WORDS[] = {1, 100, 1 << 20};

CASE_THAT(HELPER, ipc_opener)
{
    for (size_t words : SHARED_WORDS) {
        cudaIpcMemHandle_t handle;
        int *d, *again;
        CUdeviceptr base;
        size_t size;
        transfer(false, STDIN_FILENO, handle);
        OK(cudaIpcOpenMemHandle((void **)&d, handle, cudaIpcMemLazyEnablePeerAccess));
        OK(cudaIpcOpenMemHandle((void **)&again, handle, cudaIpcMemLazyEnablePeerAccess));
        OK(cuMemGetAddressRange(&base, &size, (CUdeviceptr)(d + words - 1)));
        EXPECT(again == d && base == (CUdeviceptr)d && size >= 4 * words);
        OK(cudaIpcCloseMemHandle(again));
        add<<<1, 1>>>(d + words - 1, 1);
        OK(cudaDeviceSynchronize());
        OK(cudaIpcCloseMemHandle(d));
        EXPECT(cudaIpcCloseMemHandle(d) != cudaSuccess);
    }
}

CASE(ipc_handles_of_small_and_large_allocations_count_their_opens)
{
    Peer peer = start_peer("ipc_opener");
    std::vector<int *> ends;
    for (size_t words : SHARED_WORDS) {
        cudaIpcMemHandle_t handle;
        int *d = on_device<int>(words);
        ends.push_back(d + words - 1);
        OK(cudaIpcGetMemHandle(&handle, d));
        transfer(true, peer.socket, handle);
    }
    expect_success(peer.pid);
    for (int *end : ends)
        EQUAL(fetch(end), 1);
}

CASE(ipc_memory_and_events_order_two_processes)
{
    Peer peer = start_peer("ipc_peer");
    int *d = on_device<int>(1 << 20);
    cudaEvent_t e = new_event(cudaEventInterprocess | cudaEventDisableTiming);
    Handles handles;
    OK(cudaIpcGetMemHandle(&handles.memory, d));
    OK(cudaIpcGetEventHandle(&handles.event, e));
    store_after<<<1, 1>>>(d, 8, 500);
    OK(cudaEventRecord(e));
    transfer(true, peer.socket, handles);
    transfer(false, peer.socket, handles);
    OK(cudaEventSynchronize(e));
    EXPECT(fetch(d + 1) == 8 && fetch(d + 2) == 9);
    transfer(true, peer.socket, handles);
    expect_success(peer.pid);
}

CASE_THAT(HELPER, shareable_peer)
{
    size_t size;
    int fd;
    CUmemGenericAllocationHandle handle;
    OK(cudaFree(nullptr));
    transfer(false, STDIN_FILENO, size, &fd);
    OK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    OK(close(fd));
    add<<<1, 1>>>(map_for_device(handle, size), 10);
    OK(cudaDeviceSynchronize());
}

CASE(a_shareable_handle_travels_as_a_descriptor)
{
    Peer peer = start_peer("shareable_peer");
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CUmemGenericAllocationHandle handle;
    size_t size;
    int fd;
    OK(cudaFree(nullptr));
    OK(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemCreate(&handle, size, &properties, 0));
    int *d = map_for_device(handle, size);
    fill<<<1, 1>>>(d, 1, 4);
    OK(cudaDeviceSynchronize());
    OK(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    OK(cuMemRelease(handle));
    transfer(true, peer.socket, size, &fd);
    OK(close(fd));
    expect_success(peer.pid);
    EQUAL(fetch(d), 14);
}

CASE_THAT(HELPER, pool_peer)
{
    cudaMemPoolPtrExportData exported;
    cudaMemPool_t pool;
    int fd, *d;
    transfer(false, STDIN_FILENO, exported, &fd);
    OK(cudaMemPoolImportFromShareableHandle(&pool, (void *)(intptr_t)fd, cudaMemHandleTypePosixFileDescriptor, 0));
    OK(cudaMemPoolImportPointer((void **)&d, pool, &exported));
    cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    OK(cudaMemPoolSetAccess(pool, &access, 1));
    add<<<1, 1>>>(d, 10);
    OK(cudaDeviceSynchronize());
    OK(cudaFree(d));
}

CASE_THAT(GPU, a_pool_is_shared_with_another_process)
{
    Peer peer = start_peer("pool_peer");
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypePosixFileDescriptor};
    properties.location = {cudaMemLocationTypeDevice, 0};
    cudaMemPoolPtrExportData exported;
    cudaMemPool_t pool;
    int fd, *d;
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMallocFromPoolAsync(&d, 4096, pool, 0));
    fill<<<1, 1>>>(d, 1, 4);
    OK(cudaDeviceSynchronize());
    OK(cudaMemPoolExportToShareableHandle(&fd, pool, cudaMemHandleTypePosixFileDescriptor, 0));
    OK(cudaMemPoolExportPointer(&exported, d));
    transfer(true, peer.socket, exported, &fd);
    expect_success(peer.pid);
    EQUAL(fetch(d), 14);
}

// ---- Shared memory that lies on the host. The two processes take turns, by messages that are no CUDA calls.

static void pass_turn(int socket, bool waits = true)
{
    char turn = 0;
    transfer(true, socket, turn);
    if (waits)
        transfer(false, socket, turn);
}

static void be_the_importer(volatile int *p)
{
    EXPECT(p[0] == 1 && p[1] == 2);
    p[2] = 3;
    pass_turn(STDIN_FILENO);
    add<<<1, 1>>>((int *)p + 2, 10);
    OK(cudaDeviceSynchronize());
    pass_turn(STDIN_FILENO);
}

static void fill_for_importer(int *p)
{
    p[0] = 1;
    fill<<<1, 1>>>(p + 1, 1, 2);
    OK(cudaDeviceSynchronize());
}

static void be_the_exporter(const Peer &peer, volatile int *p)
{
    char turn;
    transfer(false, peer.socket, turn);
    EQUAL(p[2], 3);
    add<<<1, 1>>>((int *)p + 2, 100);
    OK(cudaDeviceSynchronize());
    pass_turn(peer.socket);
    EQUAL(p[2], 113);
    pass_turn(peer.socket, false);
    expect_success(peer.pid);
    add<<<1, 1>>>((int *)p + 2, 1);
    OK(cudaDeviceSynchronize());
    EXPECT(p[0] == 1 && p[2] == 114);
}

CASE_THAT(HELPER, host_mapping_peer)
{
    int fd, unused;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties;
    OK(cudaFree(nullptr));
    transfer(false, STDIN_FILENO, unused, &fd);
    OK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, handle_types_at(ON_NODE)));
    OK(close(fd));
    OK(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    EXPECT(!is_remote() || properties.location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA);
    OK(cuMemUnmap((CUdeviceptr)map_for_device(handle), GRANULE));
    int *p = map_for_device(handle);
    OK(give_access(p, ON_NODE));
    be_the_importer(p);
    OK(cuMemUnmap((CUdeviceptr)p, GRANULE));
    OK(cuMemRelease(handle));
}

CASE(virtual_memory_on_the_host_is_shared_by_both_cpus_and_devices)
{
    Peer peer = start_peer("host_mapping_peer");
    CUmemGenericAllocationHandle handle = create_at(ON_NODE);
    int *p = map_for_device(handle), fd;
    OK(give_access(p, ON_NODE));
    fill_for_importer(p);
    OK(cuMemExportToShareableHandle(&fd, handle, handle_types_at(ON_NODE), 0));
    transfer(true, peer.socket, fd, &fd);
    OK(close(fd));
    be_the_exporter(peer, p);
}

CASE(virtual_memory_on_the_host_is_shared_by_devices_alone)
{
    Peer peer = start_peer("shareable_peer");
    CUmemGenericAllocationHandle handle = create_at(ON_NODE);
    int *d = map_for_device(handle), fd;
    size_t size = GRANULE;
    fill<<<1, 1>>>(d, 1, 4);
    OK(cudaDeviceSynchronize());
    OK(cuMemExportToShareableHandle(&fd, handle, handle_types_at(ON_NODE), 0));
    transfer(true, peer.socket, size, &fd);
    expect_success(peer.pid);
    EQUAL(fetch(d), 14);
}

CASE_THAT(HELPER, host_pool_peer)
{
    CUmemPoolPtrExportData exported;
    CUmemoryPool pool;
    CUdeviceptr p, own;
    int fd;
    OK(cudaFree(nullptr));
    transfer(false, STDIN_FILENO, exported, &fd);
    OK(cuMemPoolImportFromShareableHandle(&pool, (void *)(intptr_t)fd, handle_types_at(ON_NODE), 0));
    // CUDA does not say whether the CPU has access to an imported pool, or may be given it.
    CUmemAccessDesc cpus = {ON_NODE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cuMemPoolSetAccess(pool, &cpus, 1);
    OK(cuMemPoolImportPointer(&p, open_to_device(pool), &exported));
    EXPECT(cuMemAllocFromPoolAsync(&own, 4096, pool, nullptr) != CUDA_SUCCESS);
    be_the_importer((int *)p);
    OK(cuMemFree(p));
    OK(cudaDeviceSynchronize());
}

CASE(a_pool_on_the_host_is_shared_with_another_process)
{
    Peer peer = start_peer("host_pool_peer");
    CUmemoryPool pool = pool_at(ON_NODE);
    CUmemPoolPtrExportData exported;
    from_pool(pool, 100);
    int *p = from_pool(pool, GRANULE), fd;
    fill_for_importer(p);
    OK(cuMemPoolExportToShareableHandle(&fd, pool, handle_types_at(ON_NODE), 0));
    OK(cuMemPoolExportPointer(&exported, (CUdeviceptr)p));
    transfer(true, peer.socket, exported, &fd);
    be_the_exporter(peer, p);
}
