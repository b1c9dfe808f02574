// Errors at the call, with CUDA's code and stickiness. After each bad call the device must still work.
#include "case.h"

#include <cassert>
#include <string>

#define REFUSED(...) refused(__VA_ARGS__, #__VA_ARGS__, __LINE__)

static void refused(int result, const char *text, int line)
{
    printf("  %s = %d\n", text, result);
    expect(result != 0, text, line);
}

static void expect_a_working_device()
{
    cudaGetLastError();
    int *d = on_device<int>(1);
    add<<<1, 1>>>(d, 5);
    OK(cudaDeviceSynchronize());
    EQUAL(fetch(d), 5);
}

// ---- Sticky errors

static void expect_stuck_until_reset(cudaError_t error, int *d, cudaStream_t s, cudaEvent_t e)
{
    void *p;
    EQUAL(cudaDeviceSynchronize(), error);
    EQUAL(cudaStreamSynchronize(s), error);
    EQUAL(cudaStreamQuery(s), error);
    EQUAL(cudaMalloc(&p, 4), error);
    EQUAL(cudaMemcpy(&p, d, 4, cudaMemcpyDeviceToHost), error);
    SHOW(cudaMemsetAsync(d, 0, 4, s)), SHOW(cudaEventRecord(e, s)), SHOW(cudaEventQuery(e));
    add<<<1, 1>>>(d, 1);
    EQUAL(cudaGetLastError(), error);
    int count;
    OK(cuDeviceGetCount(&count));
    SHOW(cudaDeviceReset());
}

CASE_THAT(ALONE, an_illegal_address_is_sticky)
{
    int *d = on_device<int>(1);
    cudaStream_t s = new_stream();
    cudaEvent_t e = new_event();
    add<<<1, 1>>>(nullptr, 1);
    expect_stuck_until_reset(cudaErrorIllegalAddress, d, s, e);
}

CASE_THAT(ALONE, a_fault_reaches_a_query_and_a_callback)
{
    static std::atomic<int> status{-1};
    cudaStream_t s = new_stream();
    store_after<<<1, 1, 0, s>>>(nullptr, 1, 200);
    auto note = [](cudaStream_t, cudaError_t error, void *) { status = error; };
    OK(cudaStreamAddCallback(s, note, nullptr, 0));
    EXPECT(eventually([&] { return cudaStreamQuery(s) == cudaErrorIllegalAddress; }));
    EXPECT(eventually([] { return status != -1; }));
    SHOW(status);
}

CASE_THAT(ALONE, a_host_function_behind_a_fault_is_not_called)
{
    static std::atomic<bool> called;
    cudaStream_t s = new_stream();
    store_after<<<1, 1, 0, s>>>(nullptr, 1, 200);
    OK(cudaLaunchHostFunc(
        s, [](void *) { called = true; }, nullptr));
    EQUAL(cudaStreamSynchronize(s), cudaErrorIllegalAddress);
    usleep(50000);
    EXPECT(!called);
}

CASE_THAT(ALONE, a_fault_ends_the_waits_of_every_thread)
{
    int *d = on_device<int>(1 << 20), *p = pinned<int>(1 << 20);
    cudaStream_t s = new_stream();
    cudaEvent_t e = new_event();
    store_after<<<1, 1, 0, s>>>(nullptr, 1, 300);
    OK(cudaMemcpyAsync(p, d, 4 << 20, cudaMemcpyDeviceToHost, s));
    OK(cudaLaunchHostFunc(s, free, nullptr));
    OK(cudaMemcpyAsync(d, p, 4 << 20, cudaMemcpyHostToDevice, s));
    OK(cudaEventRecord(e, s));
    std::thread other([&] { EQUAL(cudaEventSynchronize(e), cudaErrorIllegalAddress); });
    EQUAL(cudaStreamSynchronize(s), cudaErrorIllegalAddress);
    other.join();
}

__global__ void insist(int v)
{
    assert(v == 1);
}

template <class Body> static std::string output_to(int fd, Body body)
{
    FILE *file = tmpfile();
    int saved = dup(fd);
    dup2(fileno(file), fd);
    body();
    fflush(nullptr), dup2(saved, fd), rewind(file);
    std::string text(1 << 20, 0);
    text.resize(fread(&text[0], 1, text.size(), file));
    return text;
}

CASE_THAT(ALONE, a_failed_assertion_is_printed_here_and_is_sticky)
{
    int *d = on_device<int>(1);
    cudaStream_t s = new_stream();
    cudaEvent_t e = new_event();
    std::string text = output_to(STDERR_FILENO, [] {
        insist<<<1, 1>>>(2);
        cudaDeviceSynchronize();
    });
    EXPECT(text.find("Assertion `v == 1` failed") != text.npos);
    expect_stuck_until_reset(cudaErrorAssert, d, s, e);
}

__global__ void recite(int lines)
{
    for (int i = 0; i < lines; i++)
        printf("line %04d of %s\n", i, "many");
}

CASE(device_output_comes_before_the_wait_returns)
{
    cudaStream_t s = new_stream();
    std::string text = output_to(STDOUT_FILENO, [&] {
        printf("before\n");
        recite<<<1, 1, 0, s>>>(2000);
        cudaStreamSynchronize(s);
        printf("after\n");
    });
    EQUAL(text.size(), 7 + 2000 * 18 + 6);
    EXPECT(text.find("before\nline 0000 of many\n") == 0 && text.find("line 1999 of many\nafter\n") != text.npos);
}

// ---- Bad values

CASE(each_bad_launch_fails_even_after_a_good_one)
{
    int *d = on_device<int>(1), one = 1;
    CUfunction function = function_of(add);
    void *arguments[] = {&d, &one};
    const unsigned shapes[][7] = {{0, 1, 1, 1, 1, 1},        {1, 65536, 1, 1, 1, 1},     {1, 1, 65536, 1, 1, 1},
                                  {1u << 31, 1, 1, 1, 1, 1}, {1, 1, 1, 0, 1, 1},         {1, 1, 1, 1, 1, 65},
                                  {1, 1, 1, 32, 33, 1},      {1, 1, 1, 1, 1, 1, 1 << 20}};
    for (const unsigned *n : shapes) {
        OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
        for (int repeat = 0; repeat < 2; repeat++)
            REFUSED(cuLaunchKernel(function, n[0], n[1], n[2], n[3], n[4], n[5], n[6], nullptr, arguments, nullptr));
    }
    EQUAL(fetch(d), 8);
}

CASE(ranges_past_an_allocation)
{
    const size_t size = 2 << 20;
    CUdeviceptr d = (CUdeviceptr)on_device<char>(size), other = (CUdeviceptr)on_device<char>(2 * size);
    char *host = pageable<char>(2 * size), *p = pinned<char>(2 * size);
    cudaStream_t s = new_stream();
    REFUSED(cuMemcpyHtoD(d + 1, host, size));
    REFUSED(cuMemcpyDtoH(host, d + size - 4, 8));
    REFUSED(cuMemcpyHtoDAsync(d, p, size + 1, s));
    REFUSED(cuMemcpyDtoHAsync(p, d + 1, size, s));
    REFUSED(cuMemcpyDtoDAsync(other, d, size + 1, s));
    REFUSED(cuMemsetD8Async(d + size - 1, 0, 2, s));
    REFUSED(cuMemsetD32(d, 0, size / 4 + 1));
    REFUSED(cuMemsetD32(d + 1, 0, 1));
    REFUSED(cuMemsetD2D8Async(d, 1024, 0, 1024, 2049, s));
    REFUSED(cudaMemcpy2D((void *)d, 1024, host, 1024, 1024, 2049, cudaMemcpyHostToDevice));
    REFUSED(cudaMemcpy2D((void *)d, 16, host, 32, 32, 2, cudaMemcpyHostToDevice));
    SHOW(cuMemcpyHtoDAsync(other, p + size + 1, size, s));
    OK(cuMemcpyHtoD(d, host, 0));
    expect_a_working_device();
}

CASE(pointers_that_the_driver_did_not_give)
{
    char *d = on_device<char>(4096), *p = pinned<char>(4096), *host = pageable<char>(4096), *freed;
    OK(cudaMalloc(&freed, 64 << 20));
    OK(cudaFree(freed));
    REFUSED(cudaFree(freed));
    REFUSED(cuMemsetD8Async((CUdeviceptr)freed, 0, 4, nullptr));
    REFUSED(cuMemcpyDtoH(host, (CUdeviceptr)freed, 4));
    REFUSED(cudaFree(d + 256));
    REFUSED(cudaFree(host));
    REFUSED(cudaFreeHost(d));
    REFUSED(cudaFreeHost(host));
    REFUSED(cuMemcpyHtoD(0, host, 4));
    REFUSED(cuMemcpyDtoH(host, 0, 4));
    REFUSED(cudaHostUnregister(host));
    REFUSED(cudaHostGetDevicePointer(&freed, host, 0));
    REFUSED(cudaHostRegister(p, 4096, 0));
    REFUSED(cudaHostRegister(host, 0, 0));
    OK(cudaHostRegister(host, 4096, 0));
    EQUAL(cudaHostRegister(host + 8, 8, 0), cudaErrorHostMemoryAlreadyRegistered);
    REFUSED(cudaHostUnregister(host + 8));
    OK(cudaHostUnregister(host));
    expect_a_working_device();
}

CASE(flags_ordinals_and_sizes_out_of_range)
{
    OK(cudaFree(nullptr));
    CUstream s;
    CUevent e;
    CUdevice device;
    CUdeviceptr d;
    void *p;
    int value;
    const char *text;
    REFUSED(cuInit(1));
    REFUSED(cuDeviceGet(&device, 99));
    REFUSED(cuDeviceGet(&device, -1));
    REFUSED(cuDeviceGetAttribute(&value, CUdevice_attribute(9999), 0));
    REFUSED(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 99));
    REFUSED(cuFuncGetAttribute(&value, CUfunction_attribute(9999), function_of(add)));
    REFUSED(cuStreamCreate(&s, 0x80));
    REFUSED(cuEventCreate(&e, 0x80));
    REFUSED(cuEventCreate(&e, CU_EVENT_INTERPROCESS));
    REFUSED(cuStreamWaitEvent(nullptr, new_event(), 0x80));
    REFUSED(cuMemAlloc(&d, 0));
    REFUSED(cuMemAllocManaged(&d, 4, 0));
    REFUSED(cuMemHostAlloc(&p, 4, 0x80));
    REFUSED(cuGetErrorName(CUresult(12345), &text));
    EQUAL(cuMemAlloc(&d, 1ull << 46), CUDA_ERROR_OUT_OF_MEMORY);
    SHOW(cuMemHostAlloc(&p, 0, 0));
    expect_a_working_device();
}

CASE(null_handles_and_outputs)
{
    OK(cudaFree(nullptr));
    CUfunction function;
    CUgraphExec exec;
    REFUSED(cuEventRecord(nullptr, nullptr));
    REFUSED(cuEventQuery(nullptr));
    REFUSED(cuEventDestroy(nullptr));
    REFUSED(cuStreamDestroy(nullptr));
    REFUSED(cuStreamWaitEvent(nullptr, nullptr, 0));
    REFUSED(cuModuleGetFunction(&function, nullptr, "add"));
    REFUSED(cuModuleUnload(nullptr));
    REFUSED(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    REFUSED(cuLaunchHostFunc(nullptr, nullptr, nullptr));
    REFUSED(cuGraphInstantiate(&exec, nullptr, 0));
    REFUSED(cuGraphLaunch(nullptr, nullptr));
    REFUSED(cuGraphDestroy(nullptr));
    REFUSED(cuArrayDestroy(nullptr));
    REFUSED(cuCtxDestroy(nullptr));
    REFUSED(cuMemAlloc(nullptr, 4));
    REFUSED(cuStreamCreate(nullptr, 0));
    REFUSED(cuEventCreate(nullptr, 0));
    REFUSED(cuDeviceGetCount(nullptr));
    REFUSED(cuDeviceGetName(nullptr, 10, 0));
    REFUSED(cuDriverGetVersion(nullptr));
    expect_a_working_device();
}

CASE(optional_outputs_may_be_null)
{
    CUdeviceptr d = (CUdeviceptr)on_device<int>(1), base;
    CUstreamCaptureStatus status;
    size_t size;
    int priority;
    EXPECT(!cuMemGetAddressRange(&base, nullptr, d + 1) && base == d);
    EXPECT(!cuMemGetAddressRange(nullptr, &size, d) && size == 4);
    OK(cuCtxGetStreamPriorityRange(nullptr, &priority));
    OK(cuCtxGetStreamPriorityRange(&priority, nullptr));
    OK(cuStreamGetCaptureInfo(new_stream(), &status, nullptr, nullptr, nullptr, nullptr, nullptr));
    SHOW(cuMemGetInfo(nullptr, &size)), SHOW(cuMemGetInfo(&size, nullptr));
    OK(cuMemFree(0));
}

CASE_THAT(ALONE, handles_of_another_context)
{
    int *d = on_device<int>(1), one = 1;
    void *arguments[] = {&d, &one};
    CUfunction function = function_of(add);
    CUevent e = new_event();
    CUcontext other;
    CUstream s;
    OK(cuCtxCreate(&other, nullptr, 0, 0));
    OK(cuStreamCreate(&s, 0));
    REFUSED(cuEventRecord(e, s));
    REFUSED(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, s, arguments, nullptr));
    OK(cuStreamWaitEvent(s, e, 0));
    OK(cuCtxDestroy(other));
    expect_a_working_device();
}

// Stale, made up, and of another type.
CASE_THAT(REMOTE, handles_that_name_nothing)
{
    cudaStream_t stale_stream = new_stream();
    cudaEvent_t stale_event = new_event();
    cudaGraph_t stale_graph;
    CUdeviceptr d = (CUdeviceptr)on_device<int>(1);
    OK(cudaGraphCreate(&stale_graph, 0));
    OK(cudaStreamDestroy(stale_stream));
    OK(cudaEventDestroy(stale_event));
    OK(cudaGraphDestroy(stale_graph));
    new_stream(), new_event();
    for (void *h : {(void *)stale_stream, (void *)stale_event, (void *)stale_graph, (void *)0x12345678, (void *)-8}) {
        CUgraphExec exec;
        CUfunction function;
        int value;
        EXPECT(cuStreamSynchronize((CUstream)h) && cuStreamQuery((CUstream)h) && cuStreamDestroy((CUstream)h));
        EXPECT(cuMemsetD8Async(d, 0, 4, (CUstream)h) && cuMemcpyHtoDAsync(d, &value, 4, (CUstream)h));
        EXPECT(cuEventRecord((CUevent)h, nullptr) && cuEventSynchronize((CUevent)h) && cuEventDestroy((CUevent)h));
        EXPECT(cuStreamWaitEvent(nullptr, (CUevent)h, 0));
        EXPECT(cuLaunchKernel((CUfunction)h, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
        EXPECT(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_NUM_REGS, (CUfunction)h));
        EXPECT(cuModuleGetFunction(&function, (CUmodule)h, "add") && cuLibraryUnload((CUlibrary)h));
        EXPECT(cuGraphInstantiate(&exec, (CUgraph)h, 0) && cuGraphDestroy((CUgraph)h));
        EXPECT(cuGraphLaunch((CUgraphExec)h, nullptr) && cuGraphExecDestroy((CUgraphExec)h));
        EXPECT(cuGraphDestroyNode((CUgraphNode)h) && cuArrayDestroy((CUarray)h));
        EXPECT(cuMemPoolTrimTo((CUmemoryPool)h, 0) && cuCtxSetCurrent((CUcontext)h));
    }
    EQUAL(cuStreamQuery((CUstream)new_event()), CUDA_ERROR_INVALID_HANDLE);
    EQUAL(cuEventQuery((CUevent)new_stream()), CUDA_ERROR_INVALID_HANDLE);
    expect_a_working_device();
}

// ---- Questions

CASE(entry_points_follow_the_version_that_is_asked_for)
{
    void *found;
    CUdriverProcAddressQueryResult status;
    EXPECT(!cuGetProcAddress("cuMemAlloc", &found, 13000, 0, &status) && found && !status);
    SHOW(cuGetProcAddress("cuNoSuchFunction", &found, 13000, 0, &status)), SHOW(status), SHOW(!found);
    SHOW(cuGetProcAddress("cuMemAllocAsync", &found, 11000, 0, &status)), SHOW(status), SHOW(!found);
    void *older, *newer;
    OK(cuGetProcAddress("cuCtxCreate", &older, 11000, 0, nullptr));
    OK(cuGetProcAddress("cuCtxCreate", &newer, 13000, 0, nullptr));
    EXPECT(older && newer && older != newer);
}

CASE(errors_have_their_names)
{
    for (int code = 0; code < 1000; code++) {
        const char *name, *text;
        if (!cuGetErrorName(CUresult(code), &name))
            EXPECT(!strncmp(name, "CUDA_", 5) && !cuGetErrorString(CUresult(code), &text) && *text);
    }
    for (CUresult code : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_ILLEGAL_ADDRESS}) {
        const char *name, *text;
        EXPECT(!cuGetErrorName(code, &name) && !cuGetErrorString(code, &text));
        printf("  %s: %s\n", name, text);
    }
}

CASE(the_device_describes_itself)
{
    cudaDeviceProp is;
    OK(cudaGetDeviceProperties(&is, 0));
    printf("  %s\n", is.name);
    SHOW(is.major), SHOW(is.multiProcessorCount), SHOW(is.totalGlobalMem), SHOW(is.sharedMemPerBlockOptin);
    SHOW(is.unifiedAddressing), SHOW(is.managedMemory), SHOW(is.canMapHostMemory), SHOW(is.pciBusID);
}

CASE_THAT(REMOTE, what_a_network_cannot_give_is_not_promised)
{
    cudaDeviceProp is;
    OK(cudaGetDeviceProperties(&is, 0));
    EXPECT(!is.hostNativeAtomicSupported && !is.pageableMemoryAccess);
}
