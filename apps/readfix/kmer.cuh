/* K-mers and their place in the filter. */
#pragma once

#include "kernels.h"

/* Two planes of bits, the first base lowest. A, C, T and G are 0 to 3, so a complement flips the high plane. */
struct kmer {
    uint32_t high, low;
};

static __device__ bool is_base(char letter)
{
    letter |= 'a' - 'A';
    return letter == 'a' || letter == 'c' || letter == 'g' || letter == 't';
}

static __device__ uint32_t base_code(char letter)
{
    return letter >> 1 & 3;
}

static __device__ kmer reverse_complement(kmer forward, uint32_t k)
{
    return {__brev(~forward.high) >> (32 - k), __brev(forward.low) >> (32 - k)};
}

/* A k-mer and its reverse complement have one hash, so both strands count together. The mixing is SplitMix64's. */
static __device__ uint64_t kmer_hash(kmer forward, kmer reverse)
{
    uint64_t x = min((uint64_t)forward.high << 32 | forward.low, (uint64_t)reverse.high << 32 | reverse.low);
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
    return x ^ x >> 31;
}

static __device__ uint64_t bucket_of(const filter &filter, uint64_t hash)
{
    return __umul64hi(hash, filter.buckets);
}

/* Which of the bucket's counters is the k-mer's counter number `index`. Each lies in its own quarter of the bucket. */
static __device__ uint32_t counter_of(uint64_t hash, uint32_t index)
{
    return 8 * index + (hash >> 3 * index & 7);
}

static __device__ bool is_solid(const filter &filter, kmer forward, kmer reverse)
{
    uint64_t hash = kmer_hash(forward, reverse);
    uint32_t bits = 0;
    for (uint32_t i = 0; i < COUNTERS_PER_KMER; i++)
        bits |= 1U << counter_of(hash, i);
    return !(bits & ~__ldg(&filter.solid[bucket_of(filter, hash)]));
}
