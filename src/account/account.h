/* A lease's account: memory that the server shares with every worker of one lease. The server writes the limits and
 * holds back a lease that has had more than its share of a device; each worker writes what it uses into a slot of its
 * own, which the server clears when it dies.
 *
 * account_open_listener attaches a worker to its account. Before that there are no limits and nothing is counted. A
 * `device` is an ordinal of the worker's own driver, which the server shows only the lease's devices. Every function is
 * safe from any thread. */
#pragma once

#include "account/checkpoint.h"
#include "account/roam.h"
#include "account/spill.h"
#include "account/swap.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    ACCOUNT_MAX_DEVICES = 32,
    ACCOUNT_HOST = ACCOUNT_MAX_DEVICES, /* in place of a device: the memory that the client has pinned on the server */
    ACCOUNT_SLOTS = 256,
};

/* ---- Memory */

/* Call it before allocating. Returns false, having charged nothing, if the lease would pass its limit. */
bool account_charge(unsigned device, uint64_t bytes);
void account_refund(unsigned device, uint64_t bytes);

/* For memory that the driver has already taken by itself: charges it even beyond the limit. */
void account_overdraw(unsigned device, uint64_t bytes);

/* Says that this worker is about to end. A later process of the lease that needs its memory then waits for it, rather
 * than fail: locally, that memory would have been free before the earlier process's exit could be seen. */
void account_leave(void);

bool account_is_within(unsigned device);

/* Whether any device has a limit. */
bool account_is_limited(void);

/* Lowers the driver's figures of free and total memory to what the lease may have. */
void account_adjust_memory(unsigned device, uint64_t *available, uint64_t *total);

/* ---- Time */

/* Says whether this worker has unfinished work on the device. The server computes shares, GPU seconds and joules from
 * the time for which it has. */
void account_set_busy(unsigned device, bool busy);

/* Whether another lease has lately wanted the device. While so, a worker keeps little work queued on it, since what is
 * queued cannot be held back. */
bool account_is_contended(unsigned device);

/* Whether a lease of a higher priority uses the device. A worker then keeps still less work queued. */
bool account_yields(unsigned device);

/* Whether the server holds the lease back, because it has had more than its share of a device for now. Work on one of
 * a lease's devices may spin until a launch on another, so most holds give way for as long as there is any. */
bool account_is_held(unsigned device);

/* Says whether this worker keeps back work because of a hold. If a lease's queued work does not end meanwhile, the
 * server lifts the hold now and then, in case that work waits for a later launch. */
void account_set_waiting(unsigned device, bool waiting);

/* ---- The client's process, which NVML lists on each device where it has a context */

void account_set_client(uint32_t pid, uint64_t pid_namespace);

/* `change` is 1 for a context that the client has got, and -1 for one that it has ended. */
void account_count_context(unsigned device, int change);

/* ---- IPC. A lease that has exported something cannot move while another of its tenant's may have imported that. */

void account_note_export(void);

/* Call it before importing. It waits while a move is being committed. */
void account_note_import(void);

/* ---- Traffic. Lanes count their own bytes. */

void account_count_round_trip(void);

/* ---- The layout of the shared memory. A worker can write all of it, so the server trusts nothing that it reads. */

struct account_slot {
    _Alignas(64) _Atomic uint64_t bytes_received;
    struct checkpoint_slot checkpoint;
    _Alignas(64) _Atomic uint64_t bytes_sent;
    _Atomic uint64_t round_trips;
    _Atomic uint64_t memory[ACCOUNT_HOST + 1];
    /* One word, so that it is read consistently. Bit 0 says whether the worker is busy. The other bits are the
     * microseconds that it has been busy or, while it is busy, the clock's reading minus those. */
    _Atomic uint64_t busy[ACCOUNT_MAX_DEVICES];
    atomic_bool waiting[ACCOUNT_MAX_DEVICES];
    atomic_bool leaving;
    _Atomic uint32_t contexts; /* a bit for each device */
    _Atomic uint32_t client_pid;
    _Atomic uint64_t client_pid_namespace;
    struct swap_slot swap;
    struct spill_slot spill;
};

struct account {
    struct account_terms {
        _Atomic uint64_t limit;
        _Atomic uint64_t size; /* the total memory to report for the device; 0 for its real size */
        atomic_bool held, contended, yields;
        atomic_bool held_if_idle;    /* as `held`, but only while the lease has no work on another device */
        _Atomic uint32_t peer_group; /* see account/peers.h */
        atomic_bool frozen;          /* see account/checkpoint.h */
    } terms[ACCOUNT_HOST + 1];
    struct swap_terms swap;
    atomic_uint slot_count; /* slots from this one on have never been used */
    atomic_bool has_exported, has_imported, imports_wait;
    atomic_bool has_ranks;           /* see account/peers.h */
    _Atomic uint64_t spill;          /* how much the lease may spill */
    _Atomic uint64_t host_allowance; /* see account/swap.h */
    struct account_slot slots[ACCOUNT_SLOTS];
    struct roam_account roam;
};

_Static_assert(sizeof(struct account) == 1280 + ACCOUNT_SLOTS * 832 + ROAM_TALLIES * 32,
               "a new layout needs a new STATE_VERSION");

/* Makes an account, and gives the descriptor that workers attach to. Returns null with errno set. */
struct account *account_create(int *fd);
void account_destroy(struct account *account);

/* Returns this process's slot, or null with errno set. */
struct account_slot *account_attach(int fd, unsigned slot);

/* For a worker whose server has gone. Memory stays limited, but nobody is left to end a hold, so all are lifted. */
void account_lift_holds(void);

uint64_t account_memory_used(const struct account *account, unsigned device);
uint64_t account_busy_us(const struct account_slot *slot, unsigned device, int64_t now_us);
