/* The integer instructions that are more than one C operator. */
#pragma once

#include "ptx/device/abi.h"

#define INLINE static inline __attribute__((unused))
#define MINIMUM(a, b) ((a) < (b) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) ? (a) : (b))

INLINE s64 clamp(s64 x, s64 low, s64 high)
{
    return MINIMUM(MAXIMUM(x, low), high);
}

INLINE s32 saturate32(s64 x)
{
    return (s32)clamp(x, -0x80000000LL, 0x7fffffff);
}

INLINE s64 low24(u32 x, int is_signed)
{
    return is_signed ? (s32)(x << 8) >> 8 : (s32)(x & 0xffffff);
}

INLINE u64 reverse_bits(u64 x, u32 bits)
{
    x = __builtin_bswap64(x);
    x = (x >> 4 & 0x0f0f0f0f0f0f0f0f) | (x & 0x0f0f0f0f0f0f0f0f) << 4;
    x = (x >> 2 & 0x3333333333333333) | (x & 0x3333333333333333) << 2;
    x = (x >> 1 & 0x5555555555555555) | (x & 0x5555555555555555) << 1;
    return x >> (64 - bits);
}

/* In this function and those below, signed operands arrive sign-extended to 64 bits. */
INLINE u32 find_top_bit(u64 x, u32 bits, int is_signed, int as_shift)
{
    if (is_signed && (s64)x < 0)
        x = ~x;
    if (!x)
        return ~0U;
    u32 position = 63 - __builtin_clzll(x);
    return as_shift ? bits - 1 - position : position;
}

INLINE u64 low_mask(u32 length)
{
    return length < 64 ? (1ULL << length) - 1 : ~0ULL;
}

INLINE u64 extract_unsigned(u64 x, u32 position, u32 length)
{
    return position < 64 ? x >> position & low_mask(length) : 0;
}

INLINE s64 extract_signed(s64 x, u32 position, u32 length)
{
    u32 spare = 64 - MINIMUM(length, 64);
    return length ? (s64)((u64)(x >> MINIMUM(position, 63)) << spare) >> spare : 0;
}

INLINE u64 insert_field(u64 field, u64 into, u32 position, u32 length)
{
    return position < 64 ? into ^ ((into ^ field << position) & low_mask(length) << position) : into;
}

INLINE u32 find_nth_bit(u32 mask, u32 base, s32 offset)
{
    if (!offset)
        return base < 32 && mask >> base & 1 ? base : ~0U;
    s32 step = offset > 0 ? 1 : -1;
    for (; base < 32; base += step)
        if (mask >> base & 1 && !(offset -= step))
            return base;
    return ~0U;
}

INLINE u32 lookup3(u32 a, u32 b, u32 c, u32 table)
{
#define TERM(i) (table >> (i)&1 ? ((i)&4 ? a : ~a) & ((i)&2 ? b : ~b) & ((i)&1 ? c : ~c) : 0)
    return TERM(0) | TERM(1) | TERM(2) | TERM(3) | TERM(4) | TERM(5) | TERM(6) | TERM(7);
}

INLINE u32 pick_byte(u64 bytes, u32 selector)
{
    u8 byte = (u8)(bytes >> 8 * (selector & 7));
    return selector & 8 ? (u8)((s8)byte >> 7) : byte;
}

INLINE u32 permute(u32 a, u32 b, u32 selectors)
{
    u64 bytes = (u64)b << 32 | a;
    return pick_byte(bytes, selectors) | pick_byte(bytes, selectors >> 4) << 8 |
           pick_byte(bytes, selectors >> 8) << 16 | pick_byte(bytes, selectors >> 12) << 24;
}

/* Each named mode of prmt has four sets of selectors, 16 bits each in `sets`, of which `choice` picks one. */
INLINE u32 permute_mode(u32 a, u32 b, u32 choice, u64 sets)
{
    return permute(a, b, (u32)(sets >> 16 * (choice & 3)));
}

INLINE s64 element(u32 packed, u32 index, u32 bits, int is_signed)
{
    u32 top = packed << (32 - bits * (index + 1));
    return is_signed ? (s32)top >> (32 - bits) : (s64)(top >> (32 - bits));
}

/* The dot product of the `count` elements of `a` with the low `count` bytes of `b`. */
INLINE u32 dot_product(u32 a, int a_signed, u32 b, int b_signed, u32 count)
{
    u32 sum = 0;
    for (u32 i = 0; i < count; i++)
        sum += (u32)(element(a, i, 32 / count, a_signed) * element(b, i, 8, b_signed));
    return sum;
}
