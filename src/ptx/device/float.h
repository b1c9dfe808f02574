/* Floating point as PTX defines it: rounding modes, flushing, saturation, and the 16-bit formats. */
#pragma once

#include "ptx/device/integer.h"

// clang-format off
#define BITS32(x) ((union { f32 f; u32 u; }){.f = (x)}.u)
#define BITS64(x) ((union { f64 f; u64 u; }){.f = (x)}.u)
#define FLOAT32(x) ((union { f32 f; u32 u; }){.u = (x)}.f)
#define FLOAT64(x) ((union { f64 f; u64 u; }){.u = (x)}.f)
// clang-format on

INLINE f32 flush32(f32 x)
{
    return BITS32(x) & 0x7f800000 ? x : FLOAT32(BITS32(x) & 0x80000000);
}

INLINE f64 flush64(f64 x)
{
    return BITS64(x) & 0x7ffULL << 52 ? x : FLOAT64(BITS64(x) & 1ULL << 63);
}

INLINE u16 flush16(u16 x)
{
    return x & 0x7c00 ? x : x & 0x8000;
}

/* NaN gives +0. */
INLINE f64 saturate(f64 x)
{
    return x > 0 ? MINIMUM(x, 1) : 0;
}

INLINE f64 relu(f64 x)
{
    return x <= 0 ? 0 : x;
}

/* A NaN loses to a number, and -0 is below +0. */
#define DEFINE_EXTREMES(n)                                                                                             \
    INLINE f##n min##n(f##n a, f##n b)                                                                                 \
    {                                                                                                                  \
        if (__builtin_expect(!__builtin_islessgreater(a, b), 0))                                                       \
            return a == b ? FLOAT##n(BITS##n(a) | BITS##n(b)) : __builtin_isnan(a) ? b : a;                            \
        return MINIMUM(a, b);                                                                                          \
    }                                                                                                                  \
    INLINE f##n max##n(f##n a, f##n b)                                                                                 \
    {                                                                                                                  \
        if (__builtin_expect(!__builtin_islessgreater(a, b), 0))                                                       \
            return a == b ? FLOAT##n(BITS##n(a) & BITS##n(b)) : __builtin_isnan(a) ? b : a;                            \
        return MAXIMUM(a, b);                                                                                          \
    }
DEFINE_EXTREMES(32)
DEFINE_EXTREMES(64)

/* An exact result: the nearest double, and the exact result less that double. Only the sign of `error` is used. */
struct exact {
    f64 value, error;
};

INLINE struct exact exactly(f64 x)
{
    return (struct exact){x, 0};
}

/* Knuth's two-sum, with the larger operand first so that nothing overflows but the sum. */
INLINE struct exact exact_sum(f64 a, f64 b, enum rounding rounding)
{
    f64 sum = a + b;
    if (sum == 0 && rounding == ROUND_DOWN)
        return exactly(-(-a - b));
    if (!__builtin_isfinite(a) || !__builtin_isfinite(b))
        return exactly(sum);
    return (struct exact){sum, __builtin_fabs(a) > __builtin_fabs(b) ? b - (sum - a) : a - (sum - b)};
}

INLINE struct exact exact_integer(s128 x)
{
    return exact_sum((f64)(s64)(x >> 32) * 0x1p32, (u32)x, ROUND_NEAREST);
}

/* Takes a value that was rounded to nearest, with the exact result less that value in `error`. Returns what to add to
 * its bits, -1, 0 or 1, to round it in the given direction instead. */
INLINE int rounding_step(int negative, f64 error, enum rounding rounding)
{
    int outwards = negative ? error < 0 : error > 0;
    int inwards = negative ? error > 0 : error < 0;
    return rounding == (negative ? ROUND_DOWN : ROUND_UP) ? outwards : -inwards;
}

INLINE f32 directed32(struct exact x, enum rounding rounding)
{
    f32 nearest = (f32)x.value;
    f64 error = nearest == x.value ? x.error : x.value - nearest;
    return FLOAT32(BITS32(nearest) + rounding_step((int)(BITS32(nearest) >> 31), error, rounding));
}

INLINE f64 directed64(struct exact x, enum rounding rounding)
{
    return FLOAT64(BITS64(x.value) + rounding_step((int)(BITS64(x.value) >> 63), x.error, rounding));
}

/* Rounds to a double whose last bit is set if it is inexact. Rounding that double to a much narrower format gives what
 * rounding the exact result would, with no error from rounding twice. */
INLINE f64 round_to_odd(struct exact x)
{
    return FLOAT64(BITS64(directed64(x, ROUND_ZERO)) | (x.error != 0));
}

/* Rounds to a 16-bit format with `fraction` bits after the point: 10 for f16, 7 for bf16. */
INLINE u16 narrow(f64 x, int fraction, enum rounding rounding)
{
    const int bias = (1 << (14 - fraction)) - 1;
    const u32 infinity = 0x7fff >> fraction << fraction;
    u32 sign = BITS64(x) >> 48 & 0x8000;
    if (__builtin_isnan(x))
        return 0x7fff;
    if (x == 0 || __builtin_isinf(x))
        return sign | (x == 0 ? 0 : infinity);

    int exponent = (int)(BITS64(x) >> 52 & 0x7ff) - 1023 + bias;
    u64 significand = (BITS64(x) & low_mask(52)) | 1ULL << 52;
    int dropped = 52 - fraction + (exponent < 1 ? 1 - exponent : 0);
    dropped = MINIMUM(dropped, 60);
    int outwards = rounding == (sign ? ROUND_DOWN : ROUND_UP);
    if (rounding == ROUND_NEAREST)
        significand += low_mask(dropped - 1) + (significand >> dropped & 1);
    else if (outwards)
        significand += low_mask(dropped);
    u32 magnitude = ((u32)MAXIMUM(exponent - 1, 0) << fraction) + (u32)(significand >> dropped);
    if (magnitude >= infinity)
        magnitude = rounding == ROUND_NEAREST || outwards ? infinity : infinity - 1;
    return sign | magnitude;
}

INLINE u16 keep_finite(u16 x, int fraction)
{
    return x - ((x & 0x7fff) == 0x7fff >> fraction << fraction);
}

INLINE f32 widen_f16(u16 x)
{
    u32 sign = (u32)(x & 0x8000) << 16;
    u32 magnitude = x & 0x7fff;
    if (magnitude < 0x400)
        return FLOAT32(sign | BITS32((f32)magnitude * 0x1p-24F));
    return FLOAT32(sign | ((magnitude << 13) + ((magnitude < 0x7c00 ? 112 : 224) << 23)));
}

INLINE f32 widen_bf16(u16 x)
{
    return FLOAT32((u32)x << 16);
}

/* `x` has been rounded to a whole number. What a NaN gives depends on both types of the conversion, so the caller
 * passes it. */
INLINE s64 to_signed(f64 x, u32 bits, u64 for_nan)
{
    s64 largest = (s64)low_mask(bits - 1);
    f64 limit = (f64)(1ULL << (bits - 1));
    if (__builtin_expect(__builtin_fabs(x) < limit, 1))
        return (s64)x;
    if (__builtin_isnan(x))
        return (s64)for_nan;
    return x > 0 ? largest : -largest - 1;
}

INLINE u64 to_unsigned(f64 x, u32 bits, u64 for_nan)
{
    if (__builtin_isnan(x))
        return for_nan;
    if (x >= 2 * (f64)(1ULL << (bits - 1)))
        return low_mask(bits);
    if (x <= 0)
        return 0;
    return bits < 64 ? (u64)(s64)x : (u64)x;
}

/* The approximate double-precision instructions work on the upper word alone. */
INLINE f64 upper_word(f64 x)
{
    x = FLOAT64(BITS64(x) >> 32 << 32);
    return __builtin_isnan(x) ? FLOAT64(0x7fffffffULL << 32) : x;
}
