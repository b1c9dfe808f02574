/* A lease: one run's claim on devices of this server, and the account through which its workers are held to it. */
#pragma once

#include "account/account.h"
#include "link/core/key.h"
#include "pool/owner.h"
#include "pool/priority.h"
#include "server/lease/residence.h"
#include "server/lease/scheduler.h"

#include <sys/queue.h>

struct lease_request {
    struct device_list devices; /* if empty, the server chooses */
    unsigned gpus;              /* how many it chooses; 0 for all that it can */
    uint64_t memory;            /* on each device; 0 for no reservation */
    uint64_t spill;             /* only with `memory`, on one device */
    unsigned share;             /* percent of each device's time; 0 for none */
    enum priority priority;
    bool exclusive;
    bool pack;
    bool has_peers; /* its run has several devices, here or on other servers, or it is one of several ranks */
    bool implicit;  /* a process's own lease, which only its workers hold */
    char program[64];
    char job[65];   /* equal for runs that predict each other */
    double latency; /* of the client's link, in seconds */
    struct owner owner;
};

/* Bytes are counted from the program's side: `bytes_sent` are those that the server received. */
struct usage {
    double lease_seconds, gpu_seconds, joules;
    uint64_t bytes_sent, bytes_received, round_trips;
};

/* A lease's part of one device. */
struct claim {
    unsigned device;
    uint64_t memory; /* reserved, or 0 */
    struct contender contender;
    bool is_held_along;          /* it is held only because another of the lease's claims is */
    double unattributed_seconds; /* used since the device's energy was last read */
};

enum lease_state {
    LEASE_QUEUED,
    LEASE_ACTIVE,
    LEASE_ENDED,    /* claims nothing, and stays only until it is in the ledger */
    LEASE_OBSERVER, /* for NVML and link probes: claims nothing, and is in no list */
};

/* Another lease that has had a device while this one wanted it. */
struct rival {
    int64_t id;
    char tenant[64], program[64];
    double seconds; /* of this lease's delay */
};

/* What spilling has cost a lease; see struct spill_slot. */
struct spill_costs {
    uint64_t most, named, named_spilled, moved, moving_ms;
};

enum { LEASE_NO_STATUS = -1, LEASE_RIVALS = 8, LEASE_REASON_SIZE = 220 };

struct lease {
    TAILQ_ENTRY(lease) entry;
    struct lease_table *table;
    enum lease_state state;
    int64_t id;
    struct key key;
    struct lease_request request;
    uint8_t token[PROTOCOL_TOKEN_SIZE];
    unsigned references; /* whoever asked for it, and each worker until it is dead */

    unsigned position; /* in the queue, from 1 */
    /* Runs when a queued lease moves up, is granted, or with position 0 can never be. It may not release the lease. */
    void (*on_update)(void *context);
    void *context;

    struct device_list devices;
    struct claim claims[ACCOUNT_MAX_DEVICES];
    struct residence residence;
    struct spill_costs spilling;
    struct account *account;
    int account_fd;
    struct slot_reading *readings[ACCOUNT_SLOTS];
    unsigned reading_count; /* those beyond have never been used */
    unsigned workers, cuda_workers;
    unsigned processes; /* that have used CUDA */

    int status;            /* the program's exit status */
    double started, ended; /* since 1970 */
    int64_t metered_until; /* on the monotonic clock */
    struct usage total, unrecorded;
    struct usage earlier; /* what servers before a restart counted, which `total` lacks but for the lease's seconds */
    struct rival rivals[LEASE_RIVALS];

    /* On the monotonic clock: when it was asked for, when it last used CUDA, and when a signal from outside the server
     * took its last CUDA worker, which is 0 while it has one. */
    int64_t asked_at, active_at, workers_killed_at;
    /* Whether a worker keeps back work because of a hold, and whether one has work on a device. On the same clock, or
     * 0: since when only the first has been so, and until when the holds are lifted for that. */
    bool keeps_work, has_work;
    int64_t kept_since, respite_until;
    /* Why the server has ended it, or empty. Such a lease takes no new worker, and is active until the last is dead. */
    char end_reason[LEASE_REASON_SIZE];

    bool is_moving, holds_imports;
    bool is_held_elsewhere; /* the target of its move has granted it, and counts its seconds */
    double seconds_before;  /* for which earlier servers have held it */
};

/* Takes a slot of the account for a new worker. Returns -1 if there is none. */
int lease_take_slot(struct lease *lease, enum request_kind kind);

/* Takes a given slot for an adopted worker. Counting starts from the slot's present values, since the earlier server
 * has recorded the rest. */
bool lease_retake_slot(struct lease *lease, unsigned slot, enum request_kind kind);

/* Clears the charges of workers that died while there was no server. */
void lease_clear_vacant_slots(struct lease *lease);

/* For a worker that has died: adds its last counts to the lease, and clears its charges for memory. */
void lease_free_slot(struct lease *lease, unsigned slot);

/* Reads the workers' slots, and brings the lease's usage and its contenders' inputs up to date. */
void lease_collect(struct lease *lease);

/* Tells the workers what the scheduler has decided for the lease's claims. A lease with several devices is held on all
 * together, and only while no other has work; see account_is_held. It could escape that by always having some, so a
 * claim that is deep in debt is held outright.
 *
 * The server cannot see ranks that spin for this lease on other servers, or in other leases. So a lease that may have
 * such peers is let go for a moment whenever its work has waited for a second, with none on its devices. */
void lease_publish_holds(struct lease *lease, int64_t now);

/* Whether a worker of this active lease has long had device work with no break, or has failed to swap out. */
bool lease_is_stuck(const struct lease *lease);

/* Whether it has been ordered out, and its workers are not told so until others have freed host memory. */
static inline bool lease_awaits_host(const struct lease *lease)
{
    return lease->residence.evicted_at && !lease->residence.has_host_room;
}

/* Adds to both the total and what is still to be recorded. */
void lease_add_usage(struct lease *lease, struct usage more);

/* Notes that `other` has delayed the lease. With too many rivals, the one that has delayed it least makes room. */
void lease_note_rival(struct lease *lease, const struct lease *other, double seconds);

/* For how many seconds the lease has wanted a device that others had, as a mean over its devices. */
double lease_delay(const struct lease *lease);

void usage_add(struct usage *sum, const struct usage *more);

uint64_t lease_memory_used(const struct lease *lease, unsigned claim);

/* How much of that lies in host memory. */
uint64_t lease_memory_swapped(const struct lease *lease);

/* What it has spilled, which the two above leave out. */
uint64_t lease_memory_spilled(const struct lease *lease);

/* The lease's claim on a device, or null. */
struct claim *lease_claim_on(struct lease *lease, unsigned device);
