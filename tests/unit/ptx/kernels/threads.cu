/* Threads that work together: barriers, warps, atomics and waiting. */
#include "test.h"

enum : unsigned { ALL = ~0U };

TEST(barriers_in_a_loop)
{
    __shared__ int ring[THREADS];
    int value = t, steps = 0;
    for (int round = 0; round < 5 + zero; round++) {
        ring[t] = value;
        __syncthreads();
        value = ring[(t + 1) % THREADS];
        for (int i = 0; i < t % 3; i++)
            steps += s->counters[i] + 1;
        __syncthreads();
    }
    assert(value == (t + 5) % THREADS && steps == 5 * (t % 3));
    assert(__syncthreads_count(t % 4 == 0) == THREADS / 4 && __syncthreads_or(t == 77) && !__syncthreads_and(t));
}

static __device__ __noinline__ int sum_tree(int *values, int t, int half)
{
    __syncthreads();
    if (!half)
        return values[0];
    if (t < half)
        values[t] += values[t + half];
    return sum_tree(values, t, half / 2) + half;
}

TEST(barriers_in_recursive_calls)
{
    __shared__ int values[THREADS];
    values[t] = t;
    assert(sum_tree(values, t, THREADS / 2) == THREADS * (THREADS - 1) / 2 + THREADS - 1);
}

TEST(barriers_ignore_threads_that_exited)
{
    __shared__ int values[THREADS];
    if (t >= 40) {
        atomicAdd(&s->finished, 1);
        asm volatile("exit;");
    }
    values[t] = t;
    __syncthreads();
    assert(values[39 - t] == 39 - t);
}

TEST(named_barriers_pair_producers_with_consumers)
{
    __shared__ int box[64];
    for (int round = 0; round < 3; round++) {
        if (t >= 64) {
            box[t - 64] = round + t;
            asm volatile("bar.arrive 1, 128; bar.sync 2, 128;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 128;" ::: "memory");
            assert(box[t] == round + t + 64);
            asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
    }
}

/* Rows of 16 take the translator's vectorised way, and rows of 8 or a stride of 2 cannot. */
template <int ROW, int STRIDE> static __device__ void multiply_tiles(int t, int zero)
{
    __shared__ float left[THREADS], right[ROW * ROW * STRIDE];
    int x = t % ROW, y = t / ROW;
    float sum = 0, expected = 0;
#pragma unroll 1
    for (int round = 0; round < 2 + zero; round++) {
        left[t] = t + round;
        for (int i = t; i < ROW * ROW * STRIDE; i += THREADS)
            right[i] = i % 37;
        __syncthreads();
#pragma unroll
        for (int k = 0; k < ROW; k++)
            sum += left[y * ROW + k] * right[(k * ROW + x) * STRIDE];
        __syncthreads();
        for (int k = 0; k < ROW + zero; k++)
            expected += (y * ROW + k + round) * ((k * ROW + x) * STRIDE % 37);
    }
    assert(sum == expected);
}

TEST(tiles)
{
    multiply_tiles<16, 1>(t, zero);
    multiply_tiles<8, 1>(t, zero);
    multiply_tiles<16, 2>(t, zero);
}

TEST(loops_with_a_stride_keep_their_sums)
{
    unsigned *own = s->words + blockIdx.x * 5000;
    unsigned sum = 0;
    for (int i = t; i < 5000 + zero; i += blockDim.x)
        own[i] = i;
    __syncthreads();
    for (int i = t % 50; i < 5000; i += 50 + zero)
        sum += own[i];
    assert(sum == 100 * (t % 50) + 50 * 4950);
}

TEST(warp_operations_in_diverged_branches)
{
    int lane = t % 32;
    if (lane % 2) {
        assert(__shfl_xor_sync(0xaaaaaaaa, t, 2) == (t ^ 2) && __ballot_sync(0xaaaaaaaa, lane < 8) == 0xaa);
    } else {
        assert(__shfl_sync(0x55555555, 0.5 + t, 4) == t - lane + 4.5);
        assert(__match_any_sync(0x55555555, lane / 8) == 0x55U << lane / 8 * 8);
    }
    assert(__all_sync(ALL, t >= zero));
}

TEST(atomics_aggregated_over_active_lanes)
{
    __shared__ unsigned next;
    if (!t)
        next = 0;
    __syncthreads();
    unsigned *own = s->words + blockIdx.x * THREADS;
    if (t % 3 == 0) {
        unsigned active = __activemask(), first = 0;
        int leader = __ffs(active) - 1;
        if (t % 32 == leader)
            first = atomicAdd(&next, __popc(active));
        own[__shfl_sync(active, first, leader) + __popc(active & ((1U << t % 32) - 1))]++;
    }
    __syncthreads();
    assert(own[t] == (t < (THREADS + 2) / 3));
}

TEST(warps_move_together_through_volatile_memory)
{
    __shared__ int values[THREADS];
    values[t] = t;
    __syncthreads();
    volatile int *shared = values;
    if (t < 32)
        for (int half = 32; half; half /= 2)
            shared[t] += shared[t + half];
    assert(t || shared[0] == 64 * 63 / 2);
}

TEST(a_lock_excludes_lanes_and_blocks)
{
    volatile unsigned *inside = &s->counters[1];
    while (atomicCAS(&s->counters[0], 0, 1))
        continue;
    __threadfence();
    *inside = *inside + 1;
    __nanosleep(0);
    assert(*inside == 1);
    *inside = 0;
    __threadfence();
    atomicExch(&s->counters[0], 0);
}

TEST(threads_wait_for_later_threads)
{
    __shared__ volatile int turn;
    if (!t)
        turn = THREADS - 1;
    __syncthreads();
    while (turn != t)
        continue;
    turn = t - 1;
}

/* CUDA does not promise it, but programs count on a small grid running all at once. */
TEST(blocks_wait_for_later_blocks)
{
    if (!t) {
        while (atomicAdd(&s->counters[0], 0) != BLOCKS - 1 - blockIdx.x)
            continue;
        atomicAdd(&s->counters[0], 1);
    }
    __syncthreads();
}

TEST(the_last_block_sees_every_atomic)
{
    atomicAdd((float *)&s->words[0], 0.5F);
    atomicAdd((double *)&s->words[2], 0.25);
    atomicMax(&s->words[4], blockIdx.x * THREADS + t);
    __threadfence();
    if (atomicInc(&s->counters[0], ALL) == BLOCKS * THREADS - 1) {
        assert(*(volatile float *)&s->words[0] == BLOCKS * THREADS / 2);
        assert(*(volatile double *)&s->words[2] == BLOCKS * THREADS / 4);
        assert(*(volatile unsigned *)&s->words[4] == BLOCKS * THREADS - 1);
    }
}
