/* Divides one device's time among the leases on it: a credit scheduler, after GViM and Pegasus.
 *
 * Every step's time is allotted among those who wanted the device, none getting more than it wanted, and each pays for
 * what it used. One in debt is held until that is repaid. The schedulers differ only in who is allotted first.
 *
 * A lease is also held while one of a higher priority has work, except for as long as it is owed time of its share. */
#pragma once

#include "pool/priority.h"
#include "server/config/settings.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One lease on one device. Times are in microseconds. */
struct contender {
    /* Set before a step. */
    const void *group; /* time is divided among groups first, and then within each; null to stand alone */
    double weight;     /* of the whole group */
    double busy;       /* since the last step, summed over the lease's workers */
    bool waiting;
    enum priority priority;
    double share; /* the part of the time that it has reserved, from 0 to 1 */
    /* Set by a step. */
    double used;
    bool held, contended;
    bool is_deep_in_debt;
    bool is_watched;          /* it and a lease of a higher priority have both lately wanted the device */
    double load, utilisation; /* the parts of the time that it has lately wanted, and used */
    double delayed;           /* all the time that it has wanted and others have had */
    /* Private to the scheduler. */
    bool outranked; /* a lease of a higher priority has work */
    double claimed; /* what of its wanted time it may be allotted */
    double wanted, rank, group_rank, credit, attained, stuck;
    int reprieves;
    double quiet; /* since it last wanted the device */
};

void contender_init(struct contender *contender);

/* Accounts for the last `elapsed` microseconds, and decides which contenders are held during the next step. Reorders
 * the array. */
void scheduler_step(enum scheduler scheduler, struct contender **contenders, size_t count, double elapsed);
