/* Arithmetic on sizes that must not wrap around. */
#pragma once

#include <stdint.h>

static inline uint64_t saturating_sub(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}
