/* The rules by which a request fits a server's devices and its tenant's ceilings. Only fit_weigh changes anything. */
#pragma once

#include "server/lease/table.h"

/* The devices that requests earlier in the queue wait for, a bit each. A later request may not take what an earlier one
 * needs. */
struct precedence {
    uint32_t reserving; /* closed to requests that reserve anything */
    uint32_t exclusive; /* closed to all */
};

void fit_note_waiter(const struct lease_table *table, const struct lease *waiter, struct precedence *ahead);

void fit_find(const struct lease_table *table, const char *tenant_name, const struct lease_request *request,
              const struct precedence *ahead, struct fit *out);

/* Whether a device with that much `memory` has room for a request that reserves `reservation` bytes, or 0 for none. */
bool fit_has_room(uint64_t memory, const struct occupancy *all, const struct lease_request *request,
                  uint64_t reservation);

/* The same for one of the server's devices, where the contexts of the request and of the leases need room too. */
bool fit_has_room_with_contexts(const struct lease_table *table, unsigned device, const struct occupancy *all,
                                const struct lease_request *request, uint64_t reservation);

/* How many devices the request takes when `count` are to be had, or 0 if those are too few. */
unsigned fit_wanted(const struct lease_request *request, unsigned count);

/* The memory that the request reserves on one of its `count` devices, or 0. */
uint64_t fit_reservation(const struct lease_table *table, const struct tenant *tenant,
                         const struct lease_request *request, unsigned device, unsigned count);

/* Sets the groups and weights of the device's leases for the scheduler. A lease that reserves a share stands alone,
 * with that weight. A tenant's other leases form one group, and the groups divide what is not reserved by their
 * tenants' weights, within their ceilings. The least-attained scheduler ignores shares, so there all of a tenant's
 * leases are one group. */
void fit_weigh(struct lease_table *table, unsigned device);
