// Streams, events, callbacks, contexts, pools and virtual memory.
#include "case.h"

// ---- Streams and events

CASE(the_legacy_stream_orders_blocking_streams_only)
{
    int *d = on_device<int>(4);
    cudaStream_t blocking = new_stream(cudaStreamDefault), apart = new_stream();
    Gate gate(blocking);
    add<<<1, 1, 0, blocking>>>(d, 1);
    move<<<1, 1>>>(d + 1, d);
    move<<<1, 1, 0, cudaStreamPerThread>>>(d + 2, d + 1);
    add<<<1, 1, 0, apart>>>(d + 3, 1);
    OK(cudaStreamSynchronize(apart));
    EQUAL(cudaStreamQuery(cudaStreamLegacy), cudaErrorNotReady);
    EQUAL(cudaStreamQuery(cudaStreamPerThread), cudaErrorNotReady);
    gate.open();
    OK(cudaStreamSynchronize(cudaStreamPerThread));
    EQUAL(fetch(d + 2), 1);
}

CASE(each_thread_has_its_own_default_stream)
{
    int *d = on_device<int>(2);
    unsigned long long ours, theirs;
    OK(cudaStreamGetId(cudaStreamPerThread, &ours));
    Gate gate(cudaStreamPerThread);
    std::thread([&] {
        add<<<1, 1, 0, cudaStreamPerThread>>>(d, 1);
        OK(cudaStreamSynchronize(cudaStreamPerThread));
        OK(cudaStreamGetId(cudaStreamPerThread, &theirs));
        // Work outlives the thread that gave it.
        store_after<<<1, 1, 0, cudaStreamPerThread>>>(d + 1, 2, 10);
    }).join();
    gate.open();
    OK(cudaDeviceSynchronize());
    EXPECT(ours != theirs && fetch(d) == 1 && fetch(d + 1) == 2);
}

CASE(per_thread_entry_points_take_the_null_stream_for_the_threads_own)
{
    int *d = on_device<int>(1);
    decltype(&cuMemsetD32Async) set;
    decltype(&cuStreamSynchronize) wait;
    const int flag = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    OK(cuGetProcAddress("cuMemsetD32Async", (void **)&set, 12000, flag, nullptr));
    OK(cuGetProcAddress("cuStreamSynchronize", (void **)&wait, 12000, flag, nullptr));
    Gate gate(new_stream(cudaStreamDefault));
    OK(set((CUdeviceptr)d, 5, 1, nullptr));
    OK(wait(nullptr));
    gate.open();
    EQUAL(fetch(d), 5);
}

CASE(a_wait_takes_the_event_as_it_was_at_the_call)
{
    int *d = on_device<int>(2);
    cudaStream_t slow = new_stream(), idle = new_stream(), waiting = new_stream();
    cudaEvent_t e = new_event();
    OK(cudaEventQuery(e));
    OK(cudaStreamWaitEvent(waiting, e));
    Gate gate(slow);
    add<<<1, 1, 0, slow>>>(d, 3);
    OK(cudaEventRecord(e, slow));
    EQUAL(cudaEventQuery(e), cudaErrorNotReady);
    OK(cudaStreamWaitEvent(waiting, e));
    OK(cudaEventRecord(e, idle));
    OK(cudaEventSynchronize(e));
    OK(cudaEventDestroy(e));
    move<<<1, 1, 0, waiting>>>(d + 1, d);
    EQUAL(cudaStreamQuery(waiting), cudaErrorNotReady);
    gate.open();
    OK(cudaStreamSynchronize(waiting));
    EQUAL(fetch(d + 1), 3);
}

CASE(an_event_is_done_while_later_work_is_not)
{
    int *d = on_device<int>(1), *p = pinned<int>(1);
    cudaStream_t s = new_stream();
    cudaEvent_t e = new_event(cudaEventBlockingSync);
    store_after<<<1, 1, 0, s>>>(d, 4, 5);
    OK(cudaMemcpyAsync(p, d, 4, cudaMemcpyDeviceToHost, s));
    OK(cudaEventRecord(e, s));
    Gate gate(s);
    OK(cudaEventSynchronize(e));
    EQUAL(*p, 4);
}

CASE(events_time_the_device)
{
    int *d = on_device<int>(1);
    cudaEvent_t start = new_event(), end = new_event(), untimed = new_event(cudaEventDisableTiming);
    float ms;
    EQUAL(cudaEventElapsedTime(&ms, start, end), cudaErrorInvalidResourceHandle);
    Gate gate(0);
    OK(cudaEventRecord(start));
    store_after<<<1, 1>>>(d, 1, 20);
    OK(cudaEventRecord(end));
    OK(cudaEventRecord(untimed));
    EQUAL(cudaEventElapsedTime(&ms, start, end), cudaErrorNotReady);
    gate.open();
    OK(cudaEventSynchronize(untimed));
    OK(cudaEventElapsedTime(&ms, start, end));
    EXPECT(ms > 19);
    EQUAL(cudaEventElapsedTime(&ms, start, untimed), cudaErrorInvalidResourceHandle);
}

CASE(a_destroyed_stream_finishes_its_work)
{
    int *d = on_device<int>(1), *p = pinned<int>(1);
    cudaStream_t s = new_stream();
    Gate gate(s);
    add<<<1, 1, 0, s>>>(d, 2);
    OK(cudaMemcpyAsync(p, d, 4, cudaMemcpyDeviceToHost, s));
    OK(cudaStreamDestroy(s));
    gate.open();
    OK(cudaDeviceSynchronize());
    EQUAL(*p, 2);
}

CASE(streams_keep_their_properties)
{
    int least, greatest, priority, device;
    unsigned flags;
    cudaStream_t s;
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    OK(cudaStreamCreateWithPriority(&s, cudaStreamNonBlocking, greatest - 100));
    OK(cudaStreamGetPriority(s, &priority));
    OK(cudaStreamGetFlags(s, &flags));
    OK(cudaStreamGetDevice(s, &device));
    EXPECT(priority == greatest && flags == cudaStreamNonBlocking && device == 0);
    SHOW(least), SHOW(greatest);
}

CASE(a_queue_deeper_than_the_drivers_drains_behind_a_host_function)
{
    int *d = on_device<int>(1), *p = pinned<int>(1);
    cudaStream_t s = new_stream();
    auto slow = [](void *p) { usleep(50000), *(int *)p = 7; };
    OK(cudaLaunchHostFunc(s, slow, p));
    OK(cudaMemcpyAsync(d, p, 4, cudaMemcpyHostToDevice, s));
    for (int i = 0; i < 20000; i++)
        add<<<1, 1, 0, s>>>(d, 1);
    OK(cudaStreamSynchronize(s));
    EQUAL(fetch(d), 20007);
}

CASE(host_functions_and_callbacks_run_in_order_on_another_thread)
{
    static std::vector<intptr_t> order;
    static cudaStream_t s;
    static std::thread::id caller;
    s = new_stream(), caller = std::this_thread::get_id();
    auto function = [](void *i) {
        EXPECT(std::this_thread::get_id() != caller);
        order.push_back((intptr_t)i);
    };
    auto callback = [](cudaStream_t stream, cudaError_t status, void *i) {
        EXPECT(stream == s && status == cudaSuccess);
        order.push_back((intptr_t)i);
    };
    for (intptr_t i = 0; i < 200; i++)
        OK(i % 3 ? cudaLaunchHostFunc(s, function, (void *)i) : cudaStreamAddCallback(s, callback, (void *)i, 0));
    OK(cudaStreamSynchronize(s));
    EQUAL(order.size(), 200);
    for (intptr_t i = 0; i < 200; i++)
        EQUAL(order[i], i);
}

CASE(a_host_function_runs_once_and_only_after_what_other_streams_owe_it)
{
    static int *seen, calls;
    int *d = on_device<int>(1);
    seen = pinned<int>(1), calls = 0;
    cudaStream_t streams[] = {new_stream(), new_stream(), new_stream()};
    cudaEvent_t done = new_event(cudaEventDisableTiming);
    for (int i = 0; i < 300; i++) {
        cudaStream_t worker = streams[i % 3], caller = streams[(i + 1) % 3];
        add<<<1, 1, 0, worker>>>(d, 1);
        OK(cudaMemcpyAsync(seen, d, 4, cudaMemcpyDeviceToHost, worker));
        OK(cudaEventRecord(done, worker));
        OK(cudaStreamWaitEvent(caller, done));
        OK(cudaLaunchHostFunc(
            caller, [](void *) { EQUAL(*seen, ++calls); }, nullptr));
        if (i % 7 == 0)
            usleep(i * 10);
    }
    OK(cudaDeviceSynchronize());
    EQUAL(calls, 300);
}

// ---- Contexts

CASE_THAT(ALONE, contexts_stack_for_each_thread)
{
    CUcontext first, second, seen;
    CUdeviceptr p;
    int count;
    EQUAL(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    EQUAL(cuMemAlloc(&p, 4), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuCtxCreate(&first, nullptr, 0, 0));
    OK(cuCtxCreate(&second, nullptr, CU_CTX_SCHED_BLOCKING_SYNC, 0));
    std::thread([&] { EXPECT(!cuCtxGetCurrent(&seen) && !seen); }).join();
    unsigned flags;
    OK(cuCtxGetFlags(&flags));
    SHOW(flags);
    OK(cuMemAlloc(&p, 4));
    OK(cuMemsetD32(p, 8, 1));
    OK(cuCtxSynchronize());
    EXPECT(!cuCtxPopCurrent(&seen) && seen == second && !cuCtxGetCurrent(&seen) && seen == first);
    EXPECT(!cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_CONTEXT, p) && seen == second);
    EXPECT(!cuMemcpyDtoH(&count, p, 4) && count == 8);
    OK(cuCtxDestroy(second));
    SHOW(cuMemcpyDtoH(&count, p, 4));
    OK(cuCtxDestroy(first));
    EQUAL(cuCtxPopCurrent(&seen), CUDA_ERROR_INVALID_CONTEXT);
}

CASE_THAT(ALONE, the_primary_context_counts_its_users)
{
    CUcontext first, second;
    CUdeviceptr p;
    unsigned flags;
    int active;
    OK(cuInit(0));
    EXPECT(!cuDevicePrimaryCtxGetState(0, &flags, &active) && !active);
    OK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_YIELD));
    OK(cuDevicePrimaryCtxRetain(&first, 0));
    OK(cuDevicePrimaryCtxRetain(&second, 0));
    OK(cuCtxSetCurrent(first));
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT(first == second && !cuDevicePrimaryCtxGetState(0, &flags, &active) && active);
    SHOW(flags);
    OK(cuMemAlloc(&p, 4));
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT(!cuDevicePrimaryCtxGetState(0, &flags, &active) && !active);
    SHOW(cuMemAlloc(&p, 4));
    SHOW(cuDevicePrimaryCtxRelease(0));
}

CASE_THAT(ALONE, limits_that_are_set_are_read_back)
{
    size_t value;
    for (size_t wanted : {2048, 4096}) {
        OK(cudaDeviceSetLimit(cudaLimitStackSize, wanted));
        OK(cudaDeviceGetLimit(&value, cudaLimitStackSize));
        EQUAL(value, wanted);
    }
    SHOW(cudaDeviceGetLimit(&value, cudaLimit(99)));
}

CASE_THAT(GPU | ALONE, a_green_context_runs_on_part_of_the_device)
{
    int *d = on_device<int>(1);
    CUdevResource whole, part, rest;
    CUdevResourceDesc description;
    CUgreenCtx green, seen;
    CUcontext context;
    CUstream s;
    unsigned groups = 1;
    OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevSmResourceSplitByCount(&part, &groups, &whole, &rest, 0, 16));
    SHOW(part.sm.smCount), SHOW(rest.sm.smCount);
    OK(cuDevResourceGenerateDesc(&description, &part, 1));
    OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuGreenCtxStreamCreate(&s, green, CU_STREAM_NON_BLOCKING, 0));
    EXPECT(!cuStreamGetGreenCtx(s, &seen) && seen == green);
    OK(cuCtxFromGreenCtx(&context, green));
    OK(cuCtxPushCurrent(context));
    add<<<1, 1, 0, s>>>(d, 3);
    OK(cuStreamSynchronize(s));
    OK(cuCtxPopCurrent(&context));
    EQUAL(fetch(d), 3);
    OK(cuStreamDestroy(s));
    OK(cuGreenCtxDestroy(green));
}

// ---- Device memory

CASE(a_free_waits_for_the_work_that_uses_the_memory)
{
    int *d = on_device<int>(1 << 20), *kept = on_device<int>(1);
    store_after<<<1, 1>>>(d, 4, 20);
    move<<<1, 1>>>(kept, d);
    CUdeviceptr base;
    size_t size;
    OK(cuMemGetAddressRange(&base, &size, (CUdeviceptr)(d + 999)));
    EXPECT(base == (CUdeviceptr)d && size == 4 << 20);
    OK(cudaFree(d));
    EQUAL(fetch(kept), 4);
}

CASE(pools_allocate_in_stream_order)
{
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned, properties.location = {cudaMemLocationTypeDevice, 0};
    cudaMemPool_t pool, standard, now;
    OK(cudaMemPoolCreate(&pool, &properties));
    uint64_t keep = 1 << 30, used;
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
    int *seen = pinned<int>(10), *p;
    cudaStream_t s = new_stream();
    for (int i = 0; i < 10; i++) {
        OK(i % 2 ? cudaMallocAsync(&p, 4000, s) : cudaMallocFromPoolAsync(&p, 4000, pool, s));
        fill<<<1, 32, 0, s>>>(p, 1000, i);
        OK(cudaMemcpyAsync(seen + i, p + 999, 4, cudaMemcpyDefault, s));
        OK(cudaFreeAsync(p, s));
    }
    OK(cudaStreamSynchronize(s));
    for (int i = 0; i < 10; i++)
        EQUAL(seen[i], i);
    EXPECT(!cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used) && used == 0);
    EXPECT(!cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &used) && used >= 4000);
    OK(cudaMemPoolTrimTo(pool, 0));
    OK(cudaMemPoolDestroy(pool));
    EXPECT(!cudaDeviceGetDefaultMemPool(&standard, 0) && !cudaDeviceGetMemPool(&now, 0) && standard == now);
}

CASE(virtual_memory_is_mapped_twice_and_copied_across_mappings)
{
    OK(cudaFree(nullptr));
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED, properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle, retained;
    CUdeviceptr base;
    size_t size;
    OK(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemAddressReserve(&base, 3 * size, 0, 0, 0));
    OK(cuMemCreate(&handle, size, &properties, 0));
    OK(cuMemMap(base, size, 0, handle, 0));
    OK(cuMemMap(base + size, size, 0, handle, 0));
    OK(cuMemSetAccess(base, 2 * size, &access, 1));
    EXPECT(!cuMemRetainAllocationHandle(&retained, (void *)base) && retained == handle);
    OK(cuMemRelease(retained));
    OK(cuMemRelease(handle));
    int pair[2] = {1, 2}, *seam = (int *)(base + size) - 1;
    OK(cudaMemcpy(seam, pair, 8, cudaMemcpyDefault));
    add<<<1, 1>>>((int *)base, 10);
    OK(cudaMemcpy(pair, seam, 8, cudaMemcpyDefault));
    EXPECT(pair[0] == 1 && pair[1] == 12);
    SHOW(cuMemcpyHtoD(base + 2 * size, pair, 8));
    OK(cuMemUnmap(base, 2 * size));
    OK(cuMemAddressFree(base, 3 * size));
}
