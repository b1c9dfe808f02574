/* The simulated servers of a replay. It places jobs on them with the code of `yonder run` and `yonder serve`. */
#pragma once

#include "plan/model/overcommit.h"
#include "plan/model/room_index.h"
#include "plan/model/trace.h"

struct claim_on_device;

struct site_device {
    struct occupancy all; /* the replay changes this, and then calls site_review */
    double cost;          /* by the policy: a server gives its cheapest devices first */
    struct claim_on_device *claims[MODEL_MOST_SHARERS];

    /* Only where servers swap. */
    struct commitment commitment; /* the replay changes this with `all` */
    uint64_t most_by_swap;        /* the memory of the largest job that swapping would admit */
    double swaps_a_second, divided_at;
};

struct site_server {
    struct site_device **ranked; /* by cost */
    unsigned device_count, leases;
    double vacant_since;
    uint64_t last_choice; /* the number of the latest choice for which it was asked */
};

struct site {
    const struct model *model;
    unsigned device_count, server_count;
    struct site_device *devices, **ranked_devices;
    struct occupancy *reviewed; /* each device's, as site_review last saw it */
    struct site_server *servers;
    struct room_index index;
    struct room_index swap_index; /* for it, all of a device is reserved but its `most_by_swap` */

    /* The request that last had to wait, and how many devices have room for it now. With that count, a job that still
     * does not fit costs no search when another ends. */
    struct lease_request waiting;
    unsigned room_for_waiting;

    /* For one choice at a time. */
    uint64_t choice, random;
    struct lease_request request;
    bool by_swap;
    unsigned *order, *takes;
    struct site_offer *offers;
    struct offer **ranked;
    size_t offer_count;
    unsigned offered_devices;
};

/* Returns false if memory is short. Call site_fini even then. */
bool site_init(struct site *site, const struct model *model, unsigned gpus);
void site_fini(struct site *site);

/* Puts the job's devices into `chosen`, or returns false if there is no room for it now, even by swapping. */
bool site_choose(struct site *site, const struct job *job, struct site_device **chosen);

/* To be called when a device's leases have changed. */
void site_review(struct site *site, struct site_device *device);

static inline struct site_server *site_server_of(const struct site *site, const struct site_device *device)
{
    return &site->servers[(unsigned)(device - site->devices) / site->model->server_gpus];
}
