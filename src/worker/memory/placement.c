#include "worker/memory/placement.h"

#include "account/account.h"
#include "base/pace.h"
#include "worker/limits/pool_quota.h"
#include "worker/memory/arena.h"
#include "worker/memory/heat.h"
#include "worker/memory/stash.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    /* While the host has room, blocks leave this part of the reservation free. Small allocations that cannot spill then
     * need no safe point, and those of the lease's other processes can be had at all. */
    HEADROOM_PART = 32,
    MOST_HEADROOM = 256 << 20,
    CREATE_ATTEMPTS = 8,
    UNMAPPING_US = 250000,
    MOST_PAIRS = 32, /* in one exchange, so that a round can end on time */
};

/* A block replaces another only if its heat is this many times as high, and higher by the margin again. Blocks that a
 * sweep names in turn never differ by that much, and one that has left cannot come back without a new lead. */
static const float lead_factor = 1.5F, lead_margin = 2;

static int64_t headroom(const struct spill_room *room)
{
    return (int64_t)round_down(MIN(room->memory / HEADROOM_PART, MOST_HEADROOM), YD_GRANULE);
}

/* ---- New chunks */

/* How much of a new chunk goes on the device, or -1 if the lease has no room for it. */
static int64_t device_part(int64_t size, size_t unit)
{
    struct spill_room room = account_spill_room();
    if (size > room.device + room.host)
        return -1;
    int64_t part = MAX(MAX(room.device - headroom(&room), size - room.host), 0);
    return part >= size ? size : (int64_t)round_down(part, unit);
}

/* Another of the lease's workers may take the room between the look and the charge. */
static struct charge *charge_both_sides(uint64_t size, size_t unit)
{
    for (int attempt = 0; attempt < CREATE_ATTEMPTS; attempt++) {
        account_forget_shortage();
        int64_t part = device_part((int64_t)size, unit);
        if (part < 0 && pool_quota_reclaim())
            continue;
        struct charge *charge = part < 0 ? NULL : quota_charge_swappable(part);
        if (charge && account_charge_spilled(size - part)) {
            charge->spilled = size - part;
            return charge;
        }
        quota_release(charge);
        if (part < 0 || (!charge && account_last_shortage(&(struct shortage){0})))
            return NULL;
    }
    account_forget_shortage();
    return NULL;
}

/* Contexts lie outside the reservation, so the device may be full before that is. The block then spills too. */
static CUresult back(struct physical *physical, size_t index)
{
    struct block *block = &physical->blocks->each[index];
    uint64_t size = blocks_span(physical->blocks, index).size;
    CUresult result = blocks_back(physical->blocks, index);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !block->is_spilled && account_spill_room().host >= (int64_t)size &&
        account_charge_spilled(size)) {
        account_refund_swappable(size);
        physical->charge->bytes -= size;
        physical->charge->spilled += size;
        block->is_spilled = true;
        result = blocks_back(physical->blocks, index);
    }
    if (!result || !block->is_spilled)
        return result;
    account_forget_shortage(); /* swapping others out would only take more of the host's memory */
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult placement_create(struct span span, struct physical *physical)
{
    size_t unit = account_own_block();
    /* What the program has just freed may still be charged. To wait for it is quicker than to make host memory. */
    if (device_part((int64_t)span.size, unit) != (int64_t)span.size)
        arena_await_unmapped_for(UNMAPPING_US);
    *physical = (struct physical){.charge = charge_both_sides(span.size, unit)};
    physical->blocks = physical->charge ? blocks_create(span, unit) : NULL;
    CUresult result = physical->blocks ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t on_device = result ? 0 : physical->charge->bytes;
    for (size_t i = 0; !result && i < physical->blocks->count; i++) {
        physical->blocks->each[i].is_spilled = i * unit >= on_device;
        result = back(physical, i);
    }
    if (result)
        physical_release(physical);
    return result;
}

/* ---- Ranking */

struct candidate {
    const struct physical *physical;
    size_t index;
    struct span span;
    float heat;
};

/* The blocks that could move: the spilled ones hottest first, and the others coldest first. */
struct ranking {
    struct buffer lists[2];
    const struct candidate *hot, *hot_end, *cold, *cold_end;
};

/* Among equals the lower address is the better, as it is when a chunk is made. */
static int coldest_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->heat != b->heat)
        return a->heat < b->heat ? -1 : 1;
    return (a->span.start < b->span.start) - (a->span.start > b->span.start);
}

static int hottest_first(const void *left, const void *right)
{
    return -coldest_first(left, right);
}

static const struct candidate *sort(const struct buffer *list, int (*order)(const void *, const void *),
                                    const struct candidate **end)
{
    static const struct candidate none;
    if (!list->size)
        return *end = &none;
    qsort(list->bytes, list->size / sizeof none, sizeof none, order);
    *end = (const struct candidate *)(list->bytes + list->size);
    return (const struct candidate *)list->bytes;
}

static bool may_move(const struct block *block, enum placement_aim aim)
{
    if (aim == PLACEMENT_BY_HEAT)
        return true;
    return block->is_spilled ? heat_is_foreseen(block) && heat_is_in_use(block)
                             : !heat_is_foreseen(block) && !heat_is_in_use(block);
}

/* A chunk that has been exported stays as it lies, since another process has mapped its blocks. */
static void ranking_init(struct ranking *ranking, enum placement_aim aim)
{
    *ranking = (struct ranking){0};
    const struct chunk *chunk;
    for (size_t position = 0; (chunk = arena_chunk_at(position)); position++) {
        const struct physical *physical = &chunk->physical;
        if (!physical->blocks || !physical->charge || !physical->charge->is_swappable)
            continue;
        for (size_t i = 0; i < physical->blocks->count; i++) {
            const struct block *block = &physical->blocks->each[i];
            float heat = aim == PLACEMENT_FOR_LAUNCH && block->is_spilled ? INFINITY : heat_of(block);
            const struct candidate candidate = {physical, i, blocks_span(physical->blocks, i), heat};
            if (may_move(block, aim))
                buffer_append(&ranking->lists[block->is_spilled], &candidate, sizeof candidate);
        }
    }
    ranking->cold = sort(&ranking->lists[false], coldest_first, &ranking->cold_end);
    ranking->hot = sort(&ranking->lists[true], hottest_first, &ranking->hot_end);
}

static void ranking_fini(struct ranking *ranking)
{
    buffer_reset(&ranking->lists[false], 0);
    buffer_reset(&ranking->lists[true], 0);
}

/* ---- Moving */

struct mover {
    CUstream stream;
    int64_t began_us;
    /* Bytes of the device that are charged and in no block. The charge is kept from a block that leaves for one that
     * comes, or the server could lend that room to another lease between the two. */
    uint64_t credit;
};

/* The stream does not synchronise with the legacy stream, so a capture that the client has begun stays valid. */
static bool mover_init(struct mover *mover)
{
    arena_await_unmapped();
    *mover = (struct mover){.began_us = pace_now_us()};
    return stash_enter_context() && !driver.cuStreamCreateWithPriority(&mover->stream, CU_STREAM_NON_BLOCKING, 0);
}

static void mover_fini(struct mover *mover)
{
    static int64_t moving_us;
    driver.cuStreamDestroy_v2(mover->stream);
    account_refund_swappable(mover->credit);
    moving_us += pace_now_us() - mover->began_us;
    account_spill_slot()->moving_ms = (uint32_t)(moving_us / 1000);
}

static bool move(const struct mover *mover, const struct candidate *candidate)
{
    bool listened = heat_listens;
    heat_listens = false;
    bool moved = blocks_move(candidate->physical->blocks, candidate->index, arena_scratch(), mover->stream);
    heat_listens = listened;
    account_spill_slot()->moved += moved ? candidate->span.size : 0;
    return moved;
}

static void note_spilled(const struct candidate *candidate, int64_t change)
{
    candidate->physical->charge->bytes -= change;
    candidate->physical->charge->spilled += change;
}

static bool move_out(struct mover *mover, const struct candidate *candidate)
{
    uint64_t size = candidate->span.size;
    if (!account_charge_spilled(size))
        return false;
    if (!move(mover, candidate)) {
        account_refund_spilled(size);
        return false;
    }
    note_spilled(candidate, (int64_t)size);
    mover->credit += size;
    return true;
}

static bool move_in(struct mover *mover, const struct candidate *candidate)
{
    uint64_t size = candidate->span.size;
    if (mover->credit < size && account_charge_swappable(size - mover->credit))
        mover->credit = size;
    if (mover->credit < size || !move(mover, candidate))
        return false;
    mover->credit -= size;
    note_spilled(candidate, -(int64_t)size);
    account_refund_spilled(size);
    return true;
}

/* The host's room for blocks that leave the device, which includes the two blocks beyond the lease's spill. */
static int64_t room_in_transit(const struct spill_room *room)
{
    return room->host + 2 * (int64_t)account_own_block();
}

/* Returns how many of the coldest blocks must leave for the hottest, or -1 if it is to stay where it is. */
static int count_victims(const struct ranking *ranking, uint64_t credit)
{
    const struct candidate *hot = ranking->hot;
    if (hot == ranking->hot_end || hot->heat < lead_margin)
        return -1;
    struct spill_room room = account_spill_room();
    int64_t spare = MAX(MIN(room.device - headroom(&room), room.resident), 0) + (int64_t)credit, leaving = 0;
    const struct candidate *cold = ranking->cold;
    for (; spare + leaving < (int64_t)hot->span.size; leaving += (int64_t)cold++->span.size)
        if (cold == ranking->cold_end || hot->heat < lead_factor * cold->heat + lead_margin)
            return -1;
    return leaving <= room_in_transit(&room) ? (int)(cold - ranking->cold) : -1;
}

bool placement_could_improve(enum placement_aim aim)
{
    struct ranking ranking;
    ranking_init(&ranking, aim);
    bool could = count_victims(&ranking, 0) >= 0;
    ranking_fini(&ranking);
    return could;
}

/* How many of the hottest blocks are each to replace one of the coldest, where all have the same size. */
static size_t count_pairs(struct ranking rest, uint64_t credit)
{
    size_t count = 0;
    for (const struct candidate *first = rest.hot; count < MOST_PAIRS && count_victims(&rest, credit) == 1;
         rest.hot++, rest.cold++, count++)
        if (rest.hot->span.size != first->span.size || rest.cold->span.size != first->span.size)
            break;
    return count;
}

/* The lease's charges end as they began, but for the one block of host memory that is on the way. */
static bool exchange_pairs(const struct mover *mover, struct ranking *ranking, size_t count)
{
    struct block_pair pairs[MOST_PAIRS];
    for (size_t i = 0; i < count; i++)
        pairs[i] = (struct block_pair){{ranking->hot[i].physical->blocks, ranking->hot[i].index},
                                       {ranking->cold[i].physical->blocks, ranking->cold[i].index}};
    uint64_t size = ranking->hot->span.size;
    if (!account_charge_spilled(size))
        return false;
    bool listened = heat_listens;
    heat_listens = false;
    bool moved = blocks_exchange(pairs, count, arena_scratch(), mover->stream);
    heat_listens = listened;
    account_refund_spilled(size);
    for (size_t i = 0; moved && i < count; i++) {
        note_spilled(ranking->hot++, -(int64_t)size);
        note_spilled(ranking->cold++, (int64_t)size);
        account_spill_slot()->moved += 2 * size;
    }
    return moved;
}

static bool exchange(struct mover *mover, struct ranking *ranking)
{
    size_t pairs = count_pairs(*ranking, mover->credit);
    if (pairs)
        return exchange_pairs(mover, ranking, pairs);
    int victims = count_victims(ranking, mover->credit);
    for (; victims > 0; victims--)
        if (!move_out(mover, ranking->cold++))
            return false;
    return victims == 0 && move_in(mover, ranking->hot++);
}

void placement_improve(enum placement_aim aim, int64_t deadline_us)
{
    struct mover mover;
    if (!mover_init(&mover))
        return;
    struct ranking ranking;
    ranking_init(&ranking, aim);
    while (exchange(&mover, &ranking) && pace_now_us() < deadline_us)
        continue;
    ranking_fini(&ranking);
    mover_fini(&mover);
}

/* ---- Room for what cannot spill */

/* A chunk that is being unmapped is still charged, and no longer ranked. */
bool placement_could_clear(uint64_t bytes)
{
    arena_await_unmapped();
    struct spill_room room = account_spill_room();
    int64_t reachable = room.device;
    struct ranking ranking;
    ranking_init(&ranking, PLACEMENT_BY_HEAT);
    for (; ranking.cold < ranking.cold_end; ranking.cold++)
        reachable += (int64_t)ranking.cold->span.size;
    ranking_fini(&ranking);
    return bytes <= room.memory && (int64_t)bytes <= MIN(reachable, room.device + room.host);
}

bool placement_clear(uint64_t bytes)
{
    struct mover mover;
    if (!mover_init(&mover))
        return false;
    int64_t lack = (int64_t)bytes - account_spill_room().device;
    struct ranking ranking;
    ranking_init(&ranking, PLACEMENT_BY_HEAT);
    while ((int64_t)mover.credit < lack && ranking.cold < ranking.cold_end && move_out(&mover, ranking.cold++))
        continue;
    bool is_clear = (int64_t)mover.credit >= lack;
    ranking_fini(&ranking);
    mover_fini(&mover);
    return is_clear;
}
