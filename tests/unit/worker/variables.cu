// Code with each kind of variable, for the test of move/symbols.c. HEAP adds a kernel that allocates.
#include <cstdio>

__device__ int plain = 3;
static __device__ int local[4];
__constant__ float constant[8];
__managed__ int managed;

__device__ __noinline__ int count(int x)
{
    static int calls;
    return x + calls++;
}

extern "C" __global__ void use(int *p, int (**function)(int))
{
    __shared__ int shared[32];
    shared[threadIdx.x] = count(plain++) + local[p[1]]++ + int(constant[p[2]]) + managed++;
    __syncthreads();
    printf("%d\n", shared[p[0]]);
    *function = count;
#ifdef HEAP
    *(void **)p = malloc(4);
#endif
}
