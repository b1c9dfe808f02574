/* Shuffles, votes, matches and reductions across a warp. */
#pragma once

#include "ptx/device/abi.h"

#include <stdbool.h>

/* Loops over the positions of the bits that are set in `mask`. */
#define for_each_lane(lane, mask)                                                                                      \
    for (u32 lane##_rest = (mask), lane; lane##_rest && (lane = __builtin_ctz(lane##_rest), true);                     \
         lane##_rest &= lane##_rest - 1)

/* Gives each lane of `group` the result of the warp operation that they all wait for. */
void collective_complete(struct thread *threads, u32 group);
