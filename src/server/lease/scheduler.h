/* Divides one device's time among the leases on it: a credit scheduler, after GViM and Pegasus.
 *
 * Every step's time is allotted among those who wanted the device, none getting more than it wanted, and each pays for
 * what it used. One in debt is held until that is repaid. The schedulers differ only in who is allotted first. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the order of the --scheduler option. */
enum scheduler { SCHEDULER_CREDIT, SCHEDULER_LEAST_ATTAINED };

/* Times are in microseconds. */
struct sharer {
    /* Set before a step. */
    double weight;
    double busy; /* since the last step, summed over the lease's workers */
    bool waiting;
    /* Set by a step. */
    double used;
    bool held, contended;
    double load, utilisation; /* the parts of the time that it has lately wanted, and used */
    double delayed;           /* all the time that it has wanted and others have had */
    /* The scheduler's own. */
    double wanted, rank, credit, attained, stuck;
    int reprieves;
    double quiet; /* since it last wanted the device */
};

void sharer_init(struct sharer *sharer);

/* Reorders `sharers`. */
void shares_step(enum scheduler scheduler, struct sharer **sharers, size_t count, double elapsed);
