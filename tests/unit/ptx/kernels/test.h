/* Tests that are kernels. tests/unit/ptx/ptx_kernels.c launches each in this shape, with a zeroed `struct scratch`. */
#pragma once

enum { BLOCKS = 3, THREADS = 128, DYNAMIC_SHARED_BYTES = 4096 };

struct scratch {
    unsigned finished; /* threads that reached the end */
    unsigned counters[15];
    unsigned words[16384];
};

#ifdef __CUDACC__
#include <assert.h>

/* `t` is the thread's index. `zero` is 0, which the compiler cannot know. A name that starts with "cooperative" gets a
 * cooperative launch. */
#define TEST(name)                                                                                                     \
    static __device__ void name##_body(scratch *s, int t, int zero);                                                   \
    extern "C" __global__ void name(scratch *s)                                                                        \
    {                                                                                                                  \
        name##_body(s, threadIdx.x, threadIdx.y);                                                                      \
        atomicAdd(&s->finished, 1);                                                                                    \
    }                                                                                                                  \
    static __device__ void name##_body(scratch *s, int t, int zero)
#endif
