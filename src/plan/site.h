/* The servers of a replay, and the choice among them, which the code of `yonder run` and `yonder serve` makes. */
#pragma once

#include "plan/trace.h"
#include "server/lease/fit.h"

struct claim_on_device;

struct site_device {
    struct occupancy all;
    double cost;
    bool has_room; /* for the watched request */
    struct claim_on_device *claims[MODEL_MOST_SHARERS];
};

struct site_server {
    struct site_device **ranked; /* in the order in which it gives them */
    unsigned device_count, leases;
    unsigned room; /* the devices that have it */
    double vacant_since;
};

struct site {
    const struct model *model;
    unsigned device_count, server_count;
    struct site_device *devices, **ranked_devices;
    struct site_server *servers;

    /* The request that last had to wait. Room for it is kept count of, so that a full pool is not asked again. */
    struct lease_request watched;
    unsigned room;

    /* For one choice at a time. */
    struct lease_request request;
    uint64_t random;
    unsigned *order, *takes;
    struct site_offer *offers;
    struct offer **ranked;
};

bool site_init(struct site *site, const struct model *model, unsigned gpus);
void site_fini(struct site *site);

/* Puts the job's devices into `chosen`, or returns false if there is no room for it now. */
bool site_choose(struct site *site, const struct job *job, struct site_device **chosen);

/* To be called when a device's leases have changed. */
void site_review(struct site *site, struct site_device *device);

static inline struct site_server *site_server_of(const struct site *site, const struct site_device *device)
{
    return &site->servers[(unsigned)(device - site->devices) / site->model->server_gpus];
}
