/* What the tests of the CPU device's driver share: a fresh context for each test, kernels, and a gate for streams. */
#pragma once

#include <cuda.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define OK(call) assert_int_equal(call, CUDA_SUCCESS)
#define FAILS(error, call) assert_int_equal(call, CUDA_ERROR_##error)
#define TEST(name) static void name(__attribute__((unused)) void **state)
#define IN_CONTEXT(name) cmocka_unit_test_setup_teardown(name, enter_context, leave_context)

/* append(word, digit): *word = *word * 10 + digit, so the word spells the order in which launches ran.
 * count(word): each thread adds `step` to the word. */
static const char kernels[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                              ".visible .global .align 4 .u32 step = 1;\n"
                              ".visible .entry append(.param .u64 word, .param .u32 digit) {\n"
                              "  .reg .b64 %p; .reg .b32 %r<2>;\n"
                              "  ld.param.u64 %p, [word]; ld.param.u32 %r0, [digit];\n"
                              "  ld.global.u32 %r1, [%p]; mad.lo.u32 %r1, %r1, 10, %r0; st.global.u32 [%p], %r1;\n"
                              "  ret;\n}\n"
                              ".visible .entry count(.param .u64 word) {\n"
                              "  .reg .b64 %p; .reg .b32 %r;\n"
                              "  ld.param.u64 %p, [word]; ld.global.u32 %r, [step]; red.global.add.u32 [%p], %r;\n"
                              "  ret;\n}\n";

static struct {
    CUcontext context;
    CUmodule module;
    CUfunction append, count;
    volatile uint32_t *words; /* pinned, zero at first */
    volatile uint32_t *gate;
} t;

static inline CUdeviceptr word(size_t index)
{
    return (uintptr_t)&t.words[index];
}

static inline CUresult append_at(CUstream stream, CUdeviceptr address, uint32_t digit)
{
    return cuLaunchKernel(t.append, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&address, &digit}, NULL);
}

static inline CUresult append(CUstream stream, uint32_t digit)
{
    return append_at(stream, word(0), digit);
}

static inline CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

static inline CUevent new_event(unsigned flags)
{
    CUevent event;
    OK(cuEventCreate(&event, flags));
    return event;
}

/* The stream's later work waits until open_gate, so no test depends on how long anything takes. */
static inline void hold(CUstream stream)
{
    OK(cuStreamWaitValue32(stream, (uintptr_t)t.gate, *t.gate + 1, CU_STREAM_WAIT_VALUE_GEQ));
}

static inline void open_gate(void)
{
    __atomic_add_fetch(t.gate, 1, __ATOMIC_RELEASE);
}

static inline int enter_context(void **state)
{
    (void)state;
    enum { WORDS = 1024 };
    OK(cuInit(0));
    OK(cuCtxCreate(&t.context, NULL, 0, 0));
    OK(cuModuleLoadData(&t.module, kernels));
    OK(cuModuleGetFunction(&t.append, t.module, "append"));
    OK(cuModuleGetFunction(&t.count, t.module, "count"));
    OK(cuMemAllocHost((void **)&t.words, WORDS * sizeof *t.words));
    t.gate = &t.words[WORDS - 1];
    OK(cuMemsetD32(word(0), 0, WORDS));
    return 0;
}

static inline int leave_context(void **state)
{
    (void)state;
    open_gate(); /* or a failed test would hang here */
    OK(cuCtxSetCurrent(t.context));
    OK(cuCtxDestroy(t.context));
    return 0;
}
