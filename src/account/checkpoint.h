/* The part of an account through which a worker whose memory has long been swapped gives up its contexts too, by the
 * driver's checkpoint, and gets them back. docs/swap.md has the rules.
 *
 * A restore that runs out of device memory ruins its process. So for as long as one takes, the server *freezes* the
 * device: all other workers' allocations there wait, and what the restoring worker has found free stays free. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* A worker passes through these in order, and may go back. The server makes only the two steps that say so, and takes
 * back a clearance that has lasted too long. */
enum checkpoint_state {
    CHECKPOINT_NONE,
    CHECKPOINT_DECLINED, /* the worker keeps its contexts, at least until its memory has been back */
    CHECKPOINT_OFFERED,  /* it would give them up, for `size` bytes of host memory */
    CHECKPOINT_ALLOWED,  /* by the server, which counts those bytes against its swap-size from here on */
    CHECKPOINT_OUT,      /* only in this state do the contexts not count on the device */
    CHECKPOINT_WANTED,   /* the worker waits for room */
    CHECKPOINT_READY,    /* it has found room, and waits for the freeze */
    CHECKPOINT_CLEARED,  /* by the server, which has frozen the device */
};

struct checkpoint_slot {
    _Atomic uint64_t size; /* written before the offer */
    atomic_uint state;
};
