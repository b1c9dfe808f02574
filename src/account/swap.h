/* The part of an account through which the server and a worker arrange swapping; docs/swap.md has the rules. It
 * concerns a lease's first device, since only a worker with one device has memory that can be swapped.
 *
 * Memory is *swappable* or else *fixed*, and swappable memory is *resident* or else *swapped*. While a device is
 * overcommitted, the server limits each lease's resident and fixed bytes. A worker that needs more *asks*, and the
 * server answers once it has made room.
 *
 * A worker counts its memory as swapped part by part as it leaves. Meanwhile one that waits to return may *prefetch*:
 * copy its first parts into the room that is free so far. They still count as swapped, and it drops them when told. */
#pragma once

#include "account/checkpoint.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* What a worker needs on the device, besides the memory that it has swapped. */
struct shortage {
    uint64_t bytes;
    bool is_fixed;
    bool is_resident; /* they are on the device already, and are to become fixed */
    bool is_physical; /* the account had room, and the driver had none */
    bool is_beyond;   /* the lease's own reservation has none, so only spilling can help */
};

/* ---- Charges. account_charge and its like count memory as fixed. */

bool account_charge_swappable(uint64_t bytes);
void account_refund_swappable(uint64_t bytes);

/* Counts swappable memory as fixed from now on. Fails, as a charge does, if the lease has no room for that. */
bool account_fix(uint64_t bytes);

/* Go around a call that may allocate. The second returns whether the thread has tried to charge the first device in a
 * way that swapping could help, and gives the last such charge. */
void account_forget_shortage(void);
bool account_last_shortage(struct shortage *out);

/* ---- Swapping */

void account_note_swapped(uint64_t bytes);

/* Counts all that this worker has swapped as resident again, if the lease has room for it. */
bool account_charge_return(void);

/* Counts `bytes` more as prefetched. Returns false, having counted nothing, if the lease would pass its limit. */
bool account_charge_prefetch(uint64_t bytes);

/* Whether this worker has prefetched memory for which the lease has neither that limit nor room to return. */
bool account_must_drop_prefetched(void);

/* Whether a question would be answered. */
bool account_may_ask(void);

/* Returns false while another thread's question is open. */
bool account_ask(struct shortage shortage);

enum answer { ANSWER_NONE_YET, ANSWER_GRANTED, ANSWER_REFUSED };

/* For the thread that has asked. Any answer but the first closes the question. */
enum answer account_answer(void);

/* ---- Host memory. A worker holds some for what it has swapped. It may hold more only within the lease's *allowance*,
 * which covers all that the lease's workers hold, or while `keeps_host` lets it keep what it has. */

/* The most that this worker may hold under the allowance, beside what the lease's others do. */
uint64_t account_host_share(void);

/* Counts `bytes` more as held. Returns false, having counted nothing, if the lease would pass its allowance. */
bool account_charge_host(uint64_t bytes);

/* This worker's swappable memory, wherever that is. */
uint64_t account_own_swappable(void);

/* ---- Checkpoints; see account/checkpoint.h */

struct checkpoint_slot *account_checkpoint_slot(void);

bool account_is_frozen(unsigned device);

/* Call it before taking device memory that is not charged, such as a context's. Charges wait by themselves. */
void account_await_thaw(unsigned device);

/* ---- The layout of the shared memory */

/* Written by the server. */
struct swap_terms {
    _Atomic uint64_t resident_limit, fixed_limit; /* UINT64_MAX unless the device is overcommitted */
    _Atomic uint64_t prefetch_limit;              /* for the lease's workers together, beyond `resident_limit` */
    atomic_bool attended;                         /* the server looks for questions and orders swaps promptly */
    atomic_bool evicted;                          /* the lease's workers are to swap out */
    atomic_bool keeps_host;                       /* they may keep their host memory for the next swap */
    atomic_bool spills;                           /* see account/spill.h */
    atomic_bool dormant;                          /* they are to give up their contexts too */
    atomic_bool checkpoints; /* checkpoint-after is on, so a new worker keeps the history that one needs */
    atomic_bool
        awaits_host; /* others still hold the host memory that it has been granted for a spill or a checkpoint */
};

/* Written by the worker, but for the answer. */
struct swap_slot {
    _Atomic uint64_t fixed, swapped, prefetched, host;
    _Atomic uint64_t work; /* rises when the worker gets device work and when it has none left: odd while it has some */
    atomic_bool moving;    /* it is copying out or in */
    atomic_bool unable;    /* its last attempt to swap out failed */
    _Atomic uint32_t out_us, in_us; /* how long the last of each took */
    _Atomic uint64_t asked_bytes;
    atomic_bool asked_fixed, asked_resident, asked_physical;
    atomic_uint question; /* counts them. It is written after those above. */
    atomic_uint answered; /* the last question that the server has answered. It is written after `granted`. */
    atomic_bool granted;
};

/* This worker's view. Before it has an account, they are those of a lease that is never swapped. */
const struct swap_terms *account_swap_terms(void);
struct swap_slot *account_swap_slot(void);

struct account;

uint64_t account_resident(const struct account *account);
uint64_t account_fixed(const struct account *account);
uint64_t account_prefetched(const struct account *account);
uint64_t account_host_held(const struct account *account);

/* Whether each worker that has swappable memory on the device is in the midst of copying it out. Nothing stops that. */
bool account_is_departing(const struct account *account);
