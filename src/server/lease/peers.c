#include "server/lease/peers.h"

#include "account/peers.h"
#include "base/map.h"

#include <string.h>

/* Devices that are peers have the same series of groups. It comes from a UUID, so that servers differ even if their
 * state folders are copies of one. */
static uint32_t group_at(const struct inventory *inventory, unsigned device, unsigned place)
{
    const char *uuid = inventory->devices[inventory->devices[device].first_peer].uuid;
    return ((uint32_t)hash_bytes(0, uuid, strlen(uuid)) + place) | 1U << 31;
}

/* Ranks that take a lease each, for several devices, choose among them as they would locally. */
static bool chooses_its_device(const struct lease *lease)
{
    return lease->request.implicit && lease->devices.count > 1;
}

static bool is_taken(const struct lease_table *table, struct lease *lease, unsigned place)
{
    const struct lease *other;
    TAILQ_FOREACH (other, &table->leases, entry) {
        if (other == lease || other->state != LEASE_ACTIVE || !other->account ||
            strcmp(other->key.tenant, lease->key.tenant) != 0 ||
            (chooses_its_device(lease) && chooses_its_device(other)))
            continue;
        for (unsigned i = 0; i < other->devices.count; i++) {
            unsigned device = other->claims[i].device;
            if (lease_claim_on(lease, device) &&
                other->account->terms[i].peer_group == group_at(&table->config->inventory, device, place))
                return true;
        }
    }
    return false;
}

void peers_answer(const struct lease_table *table, struct lease *lease)
{
    bool is_wanted = false;
    for (unsigned i = 0; lease->account && i < lease->devices.count; i++)
        is_wanted |= lease->account->terms[i].peer_group == PEERS_WANTED;
    if (!is_wanted || table->is_adopting)
        return;
    unsigned place = 0;
    while (is_taken(table, lease, place))
        place++;
    for (unsigned i = 0; i < lease->devices.count; i++)
        lease->account->terms[i].peer_group = group_at(&table->config->inventory, lease->claims[i].device, place);
}
