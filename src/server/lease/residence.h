/* Where a lease's memory is, and what the server has arranged about it. lease/swap.h keeps this up to date. Times are
 * on the monotonic clock. */
#pragma once

#include "account/swap.h"

struct residence {
    /* While the device is overcommitted, the resident and fixed bytes that the lease may have; otherwise 0. The account
     * has the same figures, but a worker can write those. */
    bool is_limited;
    uint64_t room, fixed_room;
    uint64_t prefetch_room;  /* what it may fill beyond `room` while it waits to return; see account/swap.h */
    int64_t granted_at;      /* when it last got more of `room` or `fixed_room` */
    uint64_t swaps_at_grant; /* the server's count of swaps then */
    int64_t turn_began;

    int64_t evicted_at; /* when it was ordered to swap out; 0 if it is not */
    int64_t left_at;    /* when its workers had all done so, or 0 */
    bool is_suspending; /* that order is for the lease's own sake, and not for another's */
    bool is_wanted_out; /* within a review: the order is still needed */

    int64_t moved_at; /* when lease_collect last saw a worker copy out or in */

    /* See lease/host_room.h. */
    int64_t chosen_at;  /* since when it is among the likeliest to leave next, and so may pin ahead; or 0 */
    bool has_host_room; /* for the order to swap out, which its workers see only from then on */
    uint64_t allowance; /* the account has the same figure, but a worker can write that */
    uint64_t host_aim;  /* within a review: what the allowance is to become */

    /* The question that is being answered. A lease's workers take turns. */
    struct question {
        bool is_open;
        unsigned slot, number;
        struct shortage shortage;
        uint64_t growth; /* by which a lease with no reservation is to grow */
        bool idle_only;  /* only idle leases may be swapped for it */
        int64_t asked_at;
        bool is_reported, is_visited;
    } question;

    /* Whether the server has taken it for one of several ranks of NCCL, or is to end it because it does not fit beside
     * the device's other ranks. See lending_ranks_fit. */
    bool is_rank, is_misfit;

    unsigned checkpointed; /* its workers that had given up their contexts at the last review */
    uint64_t swaps;
    double swapped_seconds;
};
