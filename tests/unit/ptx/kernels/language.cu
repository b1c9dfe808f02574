/* CUDA C++ within one thread: calls, branches, state spaces and the math library. */
#include "test.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

static __device__ __noinline__ int fibonacci(int n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static __device__ __noinline__ bool is_odd(int n);

static __device__ __noinline__ bool is_even(int n)
{
    return n == 0 || is_odd(n - 1);
}

static __device__ __noinline__ bool is_odd(int n)
{
    return n != 0 && is_even(n - 1);
}

TEST(recursion)
{
    static const int expected[] = {0, 1, 1, 2, 3, 5, 8, 13};
    assert(fibonacci(t % 8) == expected[t % 8]);
    assert(is_odd(t % 8) == t % 2);
}

struct mixed {
    char letter;
    double real;
    short shorts[3];
};

static __device__ __noinline__ mixed advance(mixed value, signed char step, float scale)
{
    value.letter += step;
    value.real *= scale;
    value.shorts[step & 1] = step;
    return value;
}

TEST(structures_pass_by_value)
{
    mixed before = {'m', 1.5 + t, {1, 2, 3}};
    mixed after = advance(before, zero - 3, 2);
    assert(after.letter == 'j' && after.real == 3 + 2 * t && after.shorts[1] == -3 && after.shorts[2] == 3);
    assert(before.shorts[1] == 2);
}

struct shape {
    __device__ virtual int area(int side) const = 0;
};

struct square : shape {
    __device__ int area(int side) const override
    {
        return side * side;
    }
};

struct triangle : shape {
    __device__ int area(int side) const override
    {
        return side * side / 2;
    }
};

static __device__ int twice(int x)
{
    return 2 * x;
}

__device__ int (*operations[])(int) = {twice, fibonacci};

TEST(calls_through_pointers)
{
    square first;
    triangle second;
    const shape *volatile chosen = t % 2 ? (shape *)&first : &second;
    assert(chosen->area(10) == (t % 2 ? 100 : 50));
    assert(operations[t % 2](7) == (t % 2 ? 13 : 14));
}

TEST(unstructured_branches)
{
    int sum = 0, n = t;
    if (t % 2)
        goto middle;
top:
    sum += 100;
middle:
    switch (n % 7) {
    case 0:
        sum += 1;
    case 2:
        sum += 2;
        break;
    case 5:
        n--;
        goto middle;
    default:
        sum += 10;
    }
    if (--n > t - 2)
        goto top;
    static const int gains[] = {3, 10, 2, 10, 10, 10, 10};
    assert(sum == (t % 2 ? 0 : 100) + gains[t % 7] + (t % 7 == 5 ? 0 : 100 + gains[(t + 6) % 7] * (t > 0) + 10 * !t));
}

__constant__ short primes[2][3] = {{2, 3, 5}, {7, 11, 13}};
__device__ double ratios[] = {0.5, -1e300};
__device__ double *last_ratio = &ratios[1];
__device__ const char *greeting = "hello";
__managed__ int answer = 42;

TEST(module_variables_have_initial_values)
{
    assert(primes[1][zero + 2] == 13 && *last_ratio == -1e300 && greeting[4] == 'o' && answer == 42);
}

static __device__ __noinline__ int increment(int *anywhere)
{
    return ++*anywhere;
}

TEST(generic_addresses_reach_every_space)
{
    __shared__ int fixed[THREADS];
    extern __shared__ int dynamic[];
    int local[4] = {t, t, t, t};
    int *places[] = {&fixed[t], &dynamic[t], &local[t % 4], (int *)&s->words[blockIdx.x * THREADS + t]};
    for (int i = 0; i < 4; i++)
        *places[i + zero] = t + i;
    for (int i = 0; i < 4; i++) {
        int *place = places[i + zero];
        assert(increment(place) == t + i + 1);
        assert(!!__isShared(place) == (i < 2) && !!__isLocal(place) == (i == 2) && !!__isGlobal(place) == (i == 3));
    }
    assert(fixed[t] == t + 1 && dynamic[t] == t + 2);
    assert(__cvta_shared_to_generic(__cvta_generic_to_shared(places[zero])) == &fixed[t]);
}

TEST(vectors_move_whole)
{
    uint4 *own = (uint4 *)s->words + blockIdx.x * THREADS + t;
    *own = make_uint4(t, 0x04030201, 0xfffe0005, 7);
    uchar4 bytes = ((uchar4 *)own)[zero + 1];
    short2 shorts = ((short2 *)own)[zero + 2];
    assert(bytes.x == 1 && bytes.w == 4 && shorts.x == 5 && shorts.y == -2 && __ldcg(own + zero).w == 7);
}

static __device__ __noinline__ int sum_on_stack(int count)
{
    volatile int *values = (int *)alloca(count * sizeof(int));
    for (int i = 0; i < count; i++)
        values[i] = i;
    int sum = fibonacci(count % 3) - (count % 3 > 0);
    __syncwarp(__activemask());
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

TEST(memory_on_the_stack_and_the_heap)
{
    assert(sum_on_stack(t % 16) == t % 16 * (t % 16 - 1) / 2);
    volatile int *own = new int[t + 1];
    own[t] = t;
    __syncthreads();
    assert(own[t] == t && !malloc(1ULL << 40));
    delete[] own;
}

TEST(wide_integers)
{
    unsigned __int128 big = (unsigned __int128)(t + 1) << 100 | 12345;
    assert(big * 1000 / (zero + 1000) == big && big % (zero + 4096) == 12345 % 4096);
}

static __device__ bool is_near(double value, double expected, double tolerance)
{
    return fabs(value - expected) <= tolerance * fabs(expected);
}

TEST(math_library)
{
    double x = zero + 1.25;
    assert(is_near(exp(x), 3.4903429574618414, 1e-15) && is_near(log(x), 0.22314355131420976, 1e-15));
    assert(is_near(sin(x * 8e21), -0.8522008497671888, 1e-15) && is_near(pow(x, 3.5), 2.1836601342771385, 1e-15));
    assert(is_near(cbrt(x), 1.077217345015942, 1e-15) && is_near(atan2(x, 2.0), 0.5585993153435624, 1e-15));
    float y = x;
    assert(is_near(expf(y), 3.49034296, 1e-6) && is_near(erff(y), 0.92290013, 1e-6) && fmodf(10, y + 2) == 0.25F);
    assert(is_near(tgammaf(y), 0.90640248, 1e-6) && is_near(__sinf(y), 0.94898462, 1e-5) && roundf(2 * y) == 3);
}

TEST(sixteen_bit_floats)
{
    __half2 pair = __floats2half2_rn(zero + 1.5F, -2);
    float2 squares = __half22float2(__hfma2(pair, pair, __lowhigh2highlow(pair)));
    assert(squares.x == 0.25F && squares.y == 5.5F && __hlt(pair.y, pair.x));
    assert((float)(pair.x / pair.y) == -0.75F && (float)hexp(pair.y) == 0.1353759765625F);
    __nv_bfloat16 coarse = zero + 257.0F;
    assert((float)coarse == 256 && (float)(coarse * coarse) == 65536);
}

TEST(special_registers)
{
    unsigned lane, dynamic_bytes;
    unsigned long long first, second;
    asm("mov.u32 %0, %%laneid; mov.u32 %1, %%dynamic_smem_size;" : "=r"(lane), "=r"(dynamic_bytes));
    assert(lane == t % 32 && dynamic_bytes == DYNAMIC_SHARED_BYTES && blockDim.x == THREADS && gridDim.x == BLOCKS);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(first));
    for (long long start = clock64(); clock64() - start < 200000;)
        __nanosleep(1000);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(second));
    assert(second > first);
}
