/* The rules by which a server promises more of a device's memory than there is, because swapping can deliver it. These
 * functions change nothing; lease/swap.h keeps the promises. docs/swap.md has the rules in words. */
#pragma once

#include "server/lease/table.h"

/* What an active lease has of one device. account/swap.h defines the kinds of memory. */
struct footprint {
    /* It is never swapped for another lease, so all that it may need counts as resident and fixed. */
    bool is_firm;
    uint64_t need; /* its reservation, or else what it uses or has been allowed to */
    uint64_t used, swapped;
    uint64_t movable;         /* swappable and resident */
    uint64_t resident, fixed; /* what it has, or may take without asking, also by prefetching */
    uint64_t contexts;        /* an estimate for its processes' contexts and code, which lie outside all the above */
    uint64_t contexts_out;    /* the same for those that are checkpointed, which the last leaves out */
};

/* Returns false if the lease is not active on the device. */
bool lending_footprint(const struct lease *lease, unsigned device, struct footprint *out);

/* The same for the lease's first device. It is all zero if the lease is not active. */
struct footprint footprint_of(const struct lease *lease);

/* The sum over a device's leases. */
struct footprint lending_total(const struct lease_table *table, unsigned device);

/* Whether a request that has no room otherwise may have `reservation` bytes, or with 0 none, by swapping. */
bool lending_admits(const struct lease_table *table, unsigned device, const struct lease_request *request,
                    uint64_t reservation);

/* The most that a lease with no reservation could use if the others were swapped. */
uint64_t lending_reach(const struct lease *lease);

/* Whether such a lease may use `bytes` more. With `idle_only`, no lease that is at work may be swapped for it. */
bool lending_allows_growth(const struct lease *lease, uint64_t bytes, bool idle_only);

/* Whether the lease may have that much fixed memory in all. It may not if an older lease could then no longer get all
 * its memory back. So the oldest never waits for another to end, and no two wait for each other. A lease with no
 * reservation must spare the younger ones too. Ranks count as older than all other leases. */
bool lending_allows_fixed(const struct lease *lease, uint64_t fixed);

/* Whether the device's ranks could all have their memory at once, beside everybody's fixed memory and `bytes` more.
 *
 * A rank spins until its peers have done their part, and cannot be swapped out meanwhile. So if ranks took turns, one
 * could wait for the memory of a second, which spins for a peer that waits likewise on another server. The other rules
 * here keep this true once it is. */
bool lending_ranks_fit(const struct lease_table *table, unsigned device, uint64_t bytes);

/* Whether `bytes` more of the device can be swapped out, without host memory that another device's leases may need. */
bool lending_has_host_room(const struct lease_table *table, unsigned device, uint64_t bytes);

/* The host memory that the active leases may spill into or have for checkpoints, and so swapping may not use. */
uint64_t lending_host_set_aside(const struct lease_table *table);

/* Whether the swap-size covers a checkpoint of that size, beside all that has been promised. */
bool lending_has_checkpoint_room(const struct lease_table *table, uint64_t bytes);

/* Whether the swap-size covers what a request may spill, beside all that has been promised. */
bool lending_has_spill_room(const struct lease_table *table, const struct lease_request *request);

/* For how many microseconds the lease has not used its device. */
int64_t lending_idle_us(const struct lease *lease);

/* A lease counts as idle, where that decides whether it is swapped at all, after this long. */
enum { LENDING_IDLE_US = 1000000 };
