/* The CPU device's contexts, modules, libraries and launches, and the errors of each. */
#include "cpu_fixture.h"

#include <string.h>

TEST(calls_need_init_and_then_a_context)
{
    int count;
    CUdeviceptr address;
    FAILS(NOT_INITIALIZED, cuDeviceGetCount(&count));
    FAILS(INVALID_VALUE, cuInit(1));
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    assert_int_equal(count, 1);
    FAILS(INVALID_DEVICE, cuDeviceGet(&(CUdevice){0}, 1));
    FAILS(INVALID_CONTEXT, cuMemAlloc(&address, 1));

    CUcontext primary, again;
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuDevicePrimaryCtxRetain(&again, 0));
    assert_ptr_equal(primary, again);
    OK(cuCtxSetCurrent(primary));
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuMemAlloc(&address, 1));
    OK(cuDevicePrimaryCtxRelease(0));
    FAILS(CONTEXT_IS_DESTROYED, cuMemAlloc(&address, 1));
    FAILS(INVALID_CONTEXT, cuDevicePrimaryCtxRelease(0));
    OK(cuCtxSetCurrent(NULL));
}

static CUresult count(CUfunction function, unsigned blocks, unsigned threads, unsigned shared)
{
    return cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, NULL, (void *[]){&(CUdeviceptr){word(0)}},
                          NULL);
}

TEST(every_thread_of_a_grid_runs_once)
{
    OK(cuLaunchKernel(t.count, 7, 5, 3, 11, 2, 13, 0, NULL, (void *[]){&(CUdeviceptr){word(0)}}, NULL));
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 7 * 5 * 3 * 11 * 2 * 13);
}

TEST(arguments_may_come_as_one_buffer)
{
    size_t offset, size;
    OK(cuFuncGetParamInfo(t.append, 1, &offset, &size));
    assert_true(offset == 8 && size == 4);
    FAILS(INVALID_VALUE, cuFuncGetParamInfo(t.append, 2, &offset, &size));
    uint64_t buffer[] = {word(0), 7};
    size = 12;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    hold(NULL);
    OK(cuLaunchKernel(t.append, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
    buffer[1] = 8;
    open_gate();
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 7);
}

TEST(a_bad_launch_fails_at_once_and_is_not_sticky)
{
    enum { KIB = 1024 };
    FAILS(INVALID_VALUE, count(t.count, 0, 1, 0));
    FAILS(INVALID_VALUE, count(t.count, 1, 1025, 0));
    FAILS(INVALID_VALUE, count(t.count, 1, 1, 49 * KIB));
    FAILS(INVALID_HANDLE, count((CUfunction)t.module, 1, 1, 0));
    FAILS(INVALID_VALUE, cuLaunchKernel(t.count, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    FAILS(COOPERATIVE_LAUNCH_TOO_LARGE,
          cuLaunchCooperativeKernel(t.count, 1 << 20, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&(CUdeviceptr){word(0)}}));
    FAILS(INVALID_VALUE, cuFuncSetAttribute(t.count, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 97 * KIB));
    OK(cuFuncSetAttribute(t.count, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 96 * KIB));
    OK(count(t.count, 1, 1, 96 * KIB));
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 1);
}

/* cmocka replaces the handler of SIGSEGV for the length of each test, so only the first kernel's test has the
 * device's own. */
TEST(an_illegal_address_is_sticky_for_its_context)
{
    CUdeviceptr device;
    CUstream waiting = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuMemAlloc(&device, 4096));
    OK(cuStreamWaitValue32(waiting, word(1), 1, CU_STREAM_WAIT_VALUE_EQ));
    hold(NULL);
    OK(append(NULL, 1));
    OK(append_at(NULL, device + 8192, 1));
    OK(append(NULL, 2));
    open_gate();
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    assert_int_equal(t.words[0], 1);
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    FAILS(ILLEGAL_ADDRESS, cuStreamQuery(waiting));
    FAILS(ILLEGAL_ADDRESS, cuMemAlloc(&device, 1));
    FAILS(ILLEGAL_ADDRESS, append(NULL, 3));

    leave_context(state);
    enter_context(state);
    OK(append(NULL, 4));
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 4);
}

TEST(a_graph_that_copies_freed_memory_is_an_illegal_address)
{
    CUdeviceptr device;
    CUgraph graph;
    CUgraphExec exec;
    CUstream stream = new_stream(0);
    OK(cuMemAlloc(&device, 4));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemcpyAsync(word(0), device, 4, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(cuMemFree(device));
    OK(cuGraphLaunch(exec, stream));
    FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
}

TEST(each_module_has_its_own_variables)
{
    CUmodule second;
    CUfunction function;
    CUdeviceptr step;
    size_t size;
    OK(cuModuleLoadData(&second, kernels));
    OK(cuModuleGetFunction(&function, second, "count"));
    OK(cuModuleGetGlobal(&step, &size, second, "step"));
    assert_int_equal(size, 4);
    OK(cuMemsetD32(step, 100, 1));
    OK(count(function, 1, 2, 0));
    OK(count(t.count, 1, 3, 0));
    FAILS(NOT_FOUND, cuModuleGetFunction(&function, second, "step"));
    FAILS(NOT_FOUND, cuModuleGetGlobal(&step, &size, second, "count"));
    OK(cuModuleUnload(second));
    assert_int_equal(t.words[0], 203);
    FAILS(INVALID_HANDLE, count(function, 1, 1, 0));
}

TEST(a_library_starts_afresh_in_each_context)
{
    CUlibrary library;
    CUkernel kernel;
    OK(cuLibraryLoadData(&library, kernels, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&kernel, library, "count"));
    for (int i = 0; i < 3; i++) {
        CUcontext context;
        CUdeviceptr step;
        OK(cuCtxCreate(&context, NULL, 0, 0));
        OK(count((CUfunction)kernel, 1, 1, 0));
        OK(cuLibraryGetGlobal(&step, NULL, library, "step"));
        OK(cuMemsetD32(step, 10, 1));
        OK(count((CUfunction)kernel, 1, 1, 0));
        OK(cuCtxDestroy(context));
        if (i > 0) /* from here on two contexts have it at once */
            OK(count((CUfunction)kernel, 1, 100, 0));
        OK(cuCtxSynchronize());
    }
    assert_int_equal(t.words[0], 233);
    OK(cuLibraryUnload(library));
    FAILS(INVALID_HANDLE, count((CUfunction)kernel, 1, 1, 0));
}

TEST(bad_images_are_named)
{
    CUmodule module;
    char log[512];
    CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log};
    FAILS(INVALID_PTX, cuModuleLoadDataEx(&module, ".version 8.0\n.target sm_75\n  nonsense", 2, keys, values));
    assert_non_null(strstr(log, "line 3, column 3"));
    assert_int_equal((uintptr_t)values[1], strlen(log));
    static const char cubin[64] = "\177ELF";
    FAILS(NO_BINARY_FOR_GPU, cuModuleLoadData(&module, cubin));
    FAILS(FILE_NOT_FOUND, cuModuleLoad(&module, "/nonexistent.ptx"));
    FAILS(INVALID_VALUE, cuModuleLoadData(&module, NULL));
    OK(cuCtxSynchronize());
}

TEST(the_linker_joins_a_kernel_and_a_function)
{
    char caller[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                    ".extern .func (.param .b32 out) answer();\n"
                    ".visible .entry store(.param .u64 word) {\n"
                    "  .reg .b64 %p; .reg .b32 %r; .param .b32 result;\n"
                    "  call (result), answer, (); ld.param.b32 %r, [result];\n"
                    "  ld.param.u64 %p, [word]; st.global.u32 [%p], %r; ret;\n}\n";
    char callee[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                    ".visible .func (.param .b32 out) answer() { st.param.b32 [out], 42; ret; }\n";
    CUlinkState linker;
    CUmodule module;
    CUfunction function;
    void *image;
    OK(cuLinkCreate(0, NULL, NULL, &linker));
    OK(cuLinkAddData(linker, CU_JIT_INPUT_PTX, caller, sizeof caller, "caller", 0, NULL, NULL));
    OK(cuLinkAddData(linker, CU_JIT_INPUT_PTX, callee, sizeof callee, "callee", 0, NULL, NULL));
    OK(cuLinkComplete(linker, &image, NULL));
    OK(cuModuleLoadData(&module, image));
    OK(cuLinkDestroy(linker));
    OK(cuModuleGetFunction(&function, module, "store"));
    OK(count(function, 1, 1, 0));
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 42);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_need_init_and_then_a_context),
        IN_CONTEXT(an_illegal_address_is_sticky_for_its_context),
        IN_CONTEXT(every_thread_of_a_grid_runs_once),
        IN_CONTEXT(arguments_may_come_as_one_buffer),
        IN_CONTEXT(a_bad_launch_fails_at_once_and_is_not_sticky),
        IN_CONTEXT(a_graph_that_copies_freed_memory_is_an_illegal_address),
        IN_CONTEXT(each_module_has_its_own_variables),
        IN_CONTEXT(a_library_starts_afresh_in_each_context),
        IN_CONTEXT(bad_images_are_named),
        IN_CONTEXT(the_linker_joins_a_kernel_and_a_function),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
