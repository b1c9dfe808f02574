#include "server/lease/lease.h"

#include "link/core/net.h"

#include <stdlib.h>
#include <string.h>

/* What the server last read from a slot. */
struct seat {
    int64_t read_at;
    uint64_t bytes_sent, bytes_received, round_trips;
    uint64_t busy[ACCOUNT_MAX_DEVICES];
};

bool lease_retake_slot(struct lease *lease, unsigned slot)
{
    struct seat *seat = slot < ACCOUNT_SLOTS && !lease->seats[slot] ? malloc(sizeof *seat) : NULL;
    if (!seat)
        return false;
    const struct account_slot *counts = &lease->account->slots[slot];
    *seat = (struct seat){deadline_in(0), counts->bytes_sent, counts->bytes_received, counts->round_trips, {0}};
    for (unsigned i = 0; i < lease->devices.count; i++)
        seat->busy[i] = account_busy_us(counts, i, seat->read_at);
    lease->seats[slot] = seat;
    if (slot >= lease->seat_count)
        lease->seat_count = slot + 1;
    /* Never lower: the workers of slots that are still to be retaken are running. */
    if (slot >= lease->account->slot_count)
        lease->account->slot_count = slot + 1;
    lease->workers++;
    return true;
}

int lease_take_slot(struct lease *lease)
{
    unsigned slot = 0;
    while (slot < ACCOUNT_SLOTS && lease->seats[slot])
        slot++;
    return lease_retake_slot(lease, slot) ? (int)slot : -1;
}

void lease_clear_vacant_slots(struct lease *lease)
{
    for (unsigned slot = 0; slot < lease->account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        if (!lease->seats[slot])
            memset(&lease->account->slots[slot], 0, sizeof(struct account_slot));
}

/* How far a counter has risen, which is never taken to be more than `most`. */
static uint64_t rise(uint64_t *before, uint64_t now, uint64_t most)
{
    uint64_t step = now > *before ? now - *before : 0;
    step = step < most ? step : most;
    *before += step;
    return step;
}

static void read_slot(struct lease *lease, unsigned number, int64_t now)
{
    const uint64_t most = 1ULL << 40;
    struct seat *seat = lease->seats[number];
    const struct account_slot *slot = &lease->account->slots[number];
    lease_add_usage(lease, (struct usage){
                               .bytes_sent = rise(&seat->bytes_received, slot->bytes_received, most),
                               .bytes_received = rise(&seat->bytes_sent, slot->bytes_sent, most),
                               .round_trips = rise(&seat->round_trips, slot->round_trips, most),
                           });
    for (unsigned i = 0; i < lease->devices.count; i++) {
        struct sharer *sharer = &lease->claims[i].sharer;
        sharer->busy += (double)rise(&seat->busy[i], account_busy_us(slot, i, now), (uint64_t)(now - seat->read_at));
        sharer->waiting = sharer->waiting || slot->waiting[i];
    }
    seat->read_at = now;
}

void lease_free_slot(struct lease *lease, unsigned slot)
{
    read_slot(lease, slot, deadline_in(0));
    memset(&lease->account->slots[slot], 0, sizeof(struct account_slot));
    free(lease->seats[slot]);
    lease->seats[slot] = NULL;
    lease->workers--;
}

void lease_collect(struct lease *lease)
{
    int64_t now = deadline_in(0);
    for (unsigned i = 0; i < lease->devices.count; i++)
        lease->claims[i].sharer.waiting = false;
    for (unsigned slot = 0; slot < lease->seat_count; slot++)
        if (lease->seats[slot])
            read_slot(lease, slot, now);
    if (lease->state == LEASE_ACTIVE) {
        lease_add_usage(lease, (struct usage){.lease_seconds = (double)(now - lease->metered_until) / 1e6});
        lease->metered_until = now;
        lease->ended = lease->started + lease->total.lease_seconds;
    }
}

void usage_add(struct usage *sum, const struct usage *more)
{
    sum->lease_seconds += more->lease_seconds;
    sum->gpu_seconds += more->gpu_seconds;
    sum->joules += more->joules;
    sum->bytes_sent += more->bytes_sent;
    sum->bytes_received += more->bytes_received;
    sum->round_trips += more->round_trips;
}

void lease_add_usage(struct lease *lease, struct usage more)
{
    usage_add(&lease->total, &more);
    usage_add(&lease->unrecorded, &more);
}

uint64_t lease_memory_used(const struct lease *lease, unsigned claim)
{
    const uint64_t most = 1ULL << 50; /* so that sums cannot wrap, whatever a worker writes */
    uint64_t used = lease->account ? account_memory_used(lease->account, claim) : 0;
    return used < most ? used : most;
}

struct claim *lease_claim_on(struct lease *lease, unsigned device)
{
    for (unsigned i = 0; i < lease->devices.count; i++)
        if (lease->claims[i].device == device)
            return &lease->claims[i];
    return NULL;
}
