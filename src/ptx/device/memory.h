/* Memory access and control for emitted kernels. */
#pragma once

#include "ptx/device/float.h"

#define STOPPED() __builtin_expect(*(volatile u32 *)&b->stop, 0)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)

#define SUSPEND(status)                                                                                                \
    {                                                                                                                  \
        if ((status) == STATUS_PENDING)                                                                                \
            w->pending |= 1U << lane;                                                                                  \
        if ((status) == STATUS_PAUSED)                                                                                 \
            w->paused |= 1U << lane;                                                                                   \
        continue;                                                                                                      \
    }

/* Wraps a shared address at 24 bits. It is sign-extended because compilers make bases below zero and then add a
 * positive offset. */
#define SHARED_OFFSET(x) ((s64)((u64)(x) << 40) >> 40)

/* Whether the addresses are all the same or those of consecutive words. */
INLINE int is_regular(const u32 *addresses)
{
    u32 unequal = 0, scattered = 0;
#pragma omp simd reduction(| : unequal, scattered)
    for (u32 i = 0; i < SIMD_LANES; i++) {
        unequal |= addresses[i] - addresses[0];
        scattered |= addresses[i] - addresses[0] - 4 * i;
    }
    return !unequal || !scattered;
}

INLINE u32 pick_word(const u8 *row, u64 i, u32 same)
{
    u32 each = ((const u32 *)row)[i];
    return each ^ ((each ^ *(const u32 *)row) & same);
}

/* Turns a 32-bit address back into a pointer into the space that starts at `base`. */
#define WIDEN(base, x) ((base) + (u32)((u32)(x) - (u32)(u64)(base)))

/* A 16-byte value that one instruction loads or stores. CUB's scan stores a tile's status and its value together, and
 * relies on other threads seeing both or neither. */
typedef u64 whole128 __attribute__((vector_size(16)));

/* Both macros load the variable `old`, and store `update`, an expression that uses it. One host thread runs a whole
 * block, so in shared memory that needs no atomic operation. */
#define UPDATE_SHARED(type, address, update)                                                                           \
    old = *(type *)(address);                                                                                          \
    *(type *)(address) = (update)

#define UPDATE_ATOMICALLY(type, address, update)                                                                       \
    type next;                                                                                                         \
    __atomic_load((type *)(address), &old, __ATOMIC_RELAXED);                                                          \
    do                                                                                                                 \
        next = (update);                                                                                               \
    while (!__atomic_compare_exchange((type *)(address), &old, &next, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))

INLINE void copy_and_fill(u8 *to, const u8 *from, u32 size, u32 copied)
{
    for (u32 i = 0; i < size; i++)
        to[i] = i < copied ? from[i] : 0;
}

/* An mbarrier's 64 bits: the phase's parity in the top bit, the arrivals that a phase expects from bit 32, and the
 * arrivals still missing in the low bits. */
enum { MBARRIER_EXPECTED = 32, MBARRIER_PHASE = 63, MBARRIER_COUNT_MASK = 0xffffff };

INLINE u64 mbarrier_arrive(u64 *barrier, u32 count, int drop)
{
    u64 before = *barrier;
    u64 state = before - count - (drop ? (u64)count << MBARRIER_EXPECTED : 0);
    if (!(state & MBARRIER_COUNT_MASK))
        state = (state ^ 1ULL << MBARRIER_PHASE) | (state >> MBARRIER_EXPECTED & MBARRIER_COUNT_MASK);
    *barrier = state;
    return before;
}
