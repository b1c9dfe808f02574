/* What CUB, cooperative groups and libcu++ compile to. */
#include "test.h"

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;

TEST(cub_reduces_and_scans)
{
    using reduce = cub::BlockReduce<double, THREADS>;
    using scan = cub::BlockScan<int, THREADS>;
    __shared__ reduce::TempStorage reducing;
    __shared__ scan::TempStorage scanning;
    double total = reduce(reducing).Sum(t + 0.5);
    int before;
    scan(scanning).ExclusiveSum(t, before);
    assert((t || total == THREADS * THREADS / 2) && before == t * (t - 1) / 2);
}

TEST(cub_sorts)
{
    using sort = cub::BlockRadixSort<float, THREADS, 2>;
    __shared__ sort::TempStorage sorting;
    float keys[2];
    for (int i = 0; i < 2; i++)
        keys[i] = (2 * t + i) * 77 % (2 * THREADS) - 100;
    sort(sorting).Sort(keys);
    assert(keys[0] == 2 * t - 100 && keys[1] == 2 * t - 99);
}

TEST(groups_partition_a_block)
{
    __shared__ cg::block_tile_memory<THREADS> memory;
    cg::thread_block block = cg::this_thread_block(memory);
    auto eight = cg::tiled_partition<8>(block);
    assert(cg::reduce(eight, t, cg::plus<int>()) == t / 8 * 64 + 28 && cg::inclusive_scan(eight, 1) == t % 8 + 1);
    assert(cg::reduce(cg::tiled_partition<64>(block), t, cg::greater<int>()) == (t | 63));
    auto thirds = cg::labeled_partition(cg::tiled_partition<32>(block), t % 32 % 3);
    assert(thirds.size() == 11 - (t % 32 % 3 == 2) && thirds.shfl(t, 0) == t / 32 * 32 + t % 32 % 3);
}

TEST(cooperative_grids_synchronise)
{
    cg::grid_group grid = cg::this_grid();
    for (unsigned round = 1; round <= 3; round++) {
        s->words[grid.thread_rank()] = round;
        grid.sync();
        assert(s->words[(grid.thread_rank() + THREADS) % grid.size()] == round);
        grid.sync();
    }
}

TEST(asynchronous_copies_and_barriers)
{
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ alignas(16) unsigned first[THREADS], second[THREADS];
    cg::thread_block block = cg::this_thread_block();
    unsigned *own = s->words + blockIdx.x * THREADS;
    own[t] = t;
    if (!t)
        init(&barrier, THREADS);
    block.sync();
    cuda::memcpy_async(block, first, own, sizeof first, barrier);
    barrier.arrive_and_wait();
    cg::memcpy_async(block, second, own, sizeof second);
    cg::wait(block);
    assert(first[THREADS - 1 - t] == THREADS - 1 - t && second[t ^ 37] == (t ^ 37));
    barrier.arrive_and_wait();
}

TEST(standard_atomics_wait)
{
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> flag(s->counters[blockIdx.x]);
    cuda::atomic_ref<unsigned char, cuda::thread_scope_block> count(((unsigned char *)s->words)[blockIdx.x]);
    if (count.fetch_add(1, cuda::memory_order_acq_rel) == THREADS - 1) {
        flag.store(1, cuda::memory_order_release);
        flag.notify_all();
    }
    flag.wait(0, cuda::memory_order_acquire);
    assert(count.load() == THREADS);
}
