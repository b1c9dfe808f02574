/* The part of an account for a lease that may *spill*: keep memory of its one device in the server's host memory,
 * where kernels still reach it. docs/swap.md has the rules. Spilled bytes are no part of the device's figures in the
 * account, so limits and swapping see only what is on the device. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { SPILL_LEAST_BLOCK = 2 << 20, SPILL_LARGEST_BLOCK = 32 << 20 };

/* The unit in which a lease with this `memory` and `spill` moves its bytes: a power of two. */
uint64_t account_spill_block(uint64_t memory, uint64_t spill);

/* The most host memory that such a lease takes. Beyond `spill` there is one block for the end of the device that is
 * too small for one, and another for a block that is on both sides while it moves. */
uint64_t account_spill_promise(uint64_t memory, uint64_t spill);

/* ---- A worker's view */

/* The lease's block, or 0 if it may not spill. */
uint64_t account_own_block(void);

struct spill_room {
    uint64_t memory;  /* the lease's reservation */
    int64_t device;   /* what is left of that; negative if it is overdrawn */
    int64_t host;     /* what is left of its spill; negative by at most two blocks */
    int64_t resident; /* what of `device` it may take without asking the server */
};

/* Only for a lease that may spill. */
struct spill_room account_spill_room(void);

/* Returns false, having charged nothing, if the lease would pass its promise. A new lease may first have to wait for
 * others to free the host memory. */
bool account_charge_spilled(uint64_t bytes);
void account_refund_spilled(uint64_t bytes);

/* As account_adjust_memory, but for the program's eyes: the figures include what the lease may spill. */
void account_show_memory(unsigned device, uint64_t *available, uint64_t *total);

/* ---- The layout of the shared memory */

/* Written by the worker. */
struct spill_slot {
    _Atomic uint64_t spilled;
    _Atomic uint64_t named, named_spilled; /* the bytes that calls have named, and those of them that were spilled */
    _Atomic uint64_t moved;                /* either way */
    _Atomic uint32_t moving_ms;
    _Atomic uint32_t most_mib; /* the most that it has seen the whole lease spill */
};

struct spill_slot *account_spill_slot(void);

struct account;

uint64_t account_spilled(const struct account *account);
