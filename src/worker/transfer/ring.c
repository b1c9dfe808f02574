#include "worker/transfer/ring.h"

#include "base/pace.h"
#include "worker/core/outbox.h"
#include "worker/transfer/staging.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    FEWEST_SLOTS = 4,
    LARGE_RINGS = 4, /* in each context; further ones have the fewest slots */
    PAGE = 4096,
    DUE_EARLY_US = BLOCK_DUE_US / 2,
};

/* How long a poller spins before it naps. A download often follows a step's kernels, and a nap would delay the step.
 * Direct copies go on for longer, and their senders and receivers need the processors. */
static const int64_t poller_spin_us[ROUTE_COUNT] = {[ROUTE_CLIENT] = 2000, [ROUTE_PEER] = 50};

struct guard {
    struct ring ring; /* lists the blocks that were fetched early, and is among the rings once they are revoked */
    yd_guess guess;
    unsigned count;
    bool revoked;
};

TAILQ_HEAD(rings, ring);

/* The threads that move the blocks of one route. */
struct takers {
    pthread_cond_t wanted;
    int idle, standing_by;
    bool has_poller; /* one of them polls the counters while the others sleep */
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards all but the device's counters */
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static struct rings rings = TAILQ_HEAD_INITIALIZER(rings);
static struct takers takers[ROUTE_COUNT] = {{.wanted = PTHREAD_COND_INITIALIZER}, {.wanted = PTHREAD_COND_INITIALIZER}};

static int64_t last_wait_us;   /* of a short download, from being queued until it was ready */
static atomic_uint take_count; /* read without the lock */

static struct rings guessing = TAILQ_HEAD_INITIALIZER(guessing); /* the guards that are not revoked */
static uint64_t present_epoch;

static struct ring_block *copy_block(struct ring_block model)
{
    struct ring_block *block = malloc(sizeof *block);
    if (!block)
        outbox_exit(-ENOMEM);
    *block = model;
    return block;
}

/* Notes a place whose bytes must be fetched again if the guess is revoked. */
static void note_guessed_locked(struct guard *guard, struct ring_block *block)
{
    block->request.transfer = guard->guess.transfer;
    block->first = 1;
    block->early = false;
    block->guard = NULL;
    STAILQ_INSERT_TAIL(&guard->ring.blocks, block, link);
    guard->count++;
}

/* ---- The bulk lanes' side */

static void wake_locked(enum route route)
{
    if (!takers[route].has_poller)
        pthread_cond_signal(&takers[route].wanted);
}

static bool can_move_locked(const struct ring *ring)
{
    const struct ring_block *block = STAILQ_FIRST(&ring->blocks);
    const struct counters *counters = ring->counters;
    if (block->request.action != BLOCK_FETCH)
        return ring_has_passed(counters->device, block->number);
    uint32_t before = block->number - ring->slot_count;
    if (ring->follows && !ring_has_passed(ring->follows->counters->host, ring->follows_block))
        return false;
    return ring_has_passed(counters->device, before) && ring_has_passed(counters->host, before) &&
           (ring_has_passed(counters->reached, block->first) ||
            (block->early && (!block->guard || block->guard->guess.epoch >= present_epoch)));
}

static struct ring *find_ready_locked(enum route route, bool *any_block)
{
    *any_block = false;
    struct ring *ring;
    TAILQ_FOREACH (ring, &rings, link) {
        if (STAILQ_EMPTY(&ring->blocks) || STAILQ_FIRST(&ring->blocks)->route != route)
            continue;
        *any_block = true;
        if (can_move_locked(ring))
            break;
    }
    return ring;
}

static void take_locked(struct ring *ring, struct bulk_block *taken)
{
    struct ring_block *block = STAILQ_FIRST(&ring->blocks);
    STAILQ_REMOVE_HEAD(&ring->blocks, link);
    ring->taken++;
    take_count++;
    if (block->queued_us)
        last_wait_us = pace_now_us() - block->queued_us;
    bool ends = block->ends_copy && block->request.action == BLOCK_STREAM;
    ring->ends[block->number % ring->slot_count] = ends ? block->request.transfer : 0;
    bool guessed = block->guard && !ring_has_passed(ring->counters->reached, block->first);
    bool ordered = !block->early || (block->guard && !guessed);
    *taken = (struct bulk_block){block->request, ordered, block->bytes, ring, block->number, block->peer};
    if (guessed) {
        block->guard->ring.follows = ring;
        block->guard->ring.follows_block = block->number;
        note_guessed_locked(block->guard, block);
    } else {
        free(block);
    }
    /* The ring goes to the back of the list, so that a long copy does not starve other streams. */
    TAILQ_REMOVE(&rings, ring, link);
    TAILQ_INSERT_TAIL(&rings, ring, link);
}

/* Waking a thread takes longer than sending a short download's block. Programs repeat their steps, so such a download
 * is *due* when it has waited about as long as the last did, and the lanes' threads at both ends then stay awake. */
static struct ring_block *find_due_locked(int64_t *since_us)
{
    struct ring *ring;
    TAILQ_FOREACH (ring, &rings, link) {
        struct ring_block *block = STAILQ_FIRST(&ring->blocks);
        if (!block || !block->queued_us)
            continue;
        *since_us = block->queued_us + MAX(last_wait_us - DUE_EARLY_US, 0);
        if ((uint64_t)(pace_now_us() - *since_us) < BLOCK_DUE_US)
            return block;
    }
    return NULL;
}

/* Spins without the lock, which the poller needs. */
static void stand_by_locked(int64_t since_us)
{
    unsigned before = take_count;
    takers[ROUTE_CLIENT].standing_by++;
    pthread_mutex_unlock(&lock);
    while (take_count == before && pace_spin(since_us, BLOCK_DUE_US))
        continue;
    pthread_mutex_lock(&lock);
    takers[ROUTE_CLIENT].standing_by--;
}

/* Returns null when a download has become due. */
static struct ring *await_ready_locked(enum route route)
{
    static _Thread_local uint64_t announced, stood_by_for;
    struct takers *own = &takers[route];
    struct ring *ring;
    bool any_block, polling = false;
    for (int64_t since = 0, due_since; !(ring = find_ready_locked(route, &any_block));) {
        struct ring_block *due = route == ROUTE_CLIENT ? find_due_locked(&due_since) : NULL;
        if (due && due->lanes_wanted && due->request.transfer != announced) {
            announced = due->request.transfer;
            due->lanes_wanted--;
            pthread_cond_broadcast(&own->wanted);
            break;
        }
        if (any_block && !own->has_poller) {
            own->has_poller = polling = true;
            since = pace_now_us();
        }
        if (polling && any_block) {
            pthread_mutex_unlock(&lock);
            if (!pace_spin(since, poller_spin_us[route]))
                pace_sleep(pace_nap_us(since));
            pthread_mutex_lock(&lock);
            continue;
        }
        own->has_poller &= !polling;
        polling = false;
        if (due && due->request.transfer == announced && stood_by_for != announced) {
            stood_by_for = announced;
            stand_by_locked(due_since);
        } else {
            pthread_cond_wait(&own->wanted, &lock);
        }
    }
    own->has_poller &= !polling;
    return ring;
}

bool ring_take(enum route route, struct bulk_block *taken)
{
    struct takers *own = &takers[route];
    pthread_mutex_lock(&lock);
    own->idle++;
    struct ring *ring = await_ready_locked(route);
    own->idle--;
    if (ring) {
        take_locked(ring, taken);
        bool any_block = false;
        /* A thread that stands by has seen this block go, and will do the same for the next. */
        if (!own->standing_by && find_ready_locked(route, &any_block))
            pthread_cond_broadcast(&own->wanted);
        else if (any_block)
            wake_locked(route);
    }
    pthread_mutex_unlock(&lock);
    return ring != NULL;
}

bool ring_take_next(const struct bulk_block *present, struct bulk_block *next)
{
    pthread_mutex_lock(&lock);
    bool any_block;
    struct ring *ring = takers[ROUTE_CLIENT].idle ? NULL : find_ready_locked(ROUTE_CLIENT, &any_block);
    bool found = ring && STAILQ_FIRST(&ring->blocks)->request.action == present->request.action;
    if (found)
        take_locked(ring, next);
    pthread_mutex_unlock(&lock);
    return found;
}

void ring_return(const struct bulk_block *taken)
{
    struct ring *ring = taken->ring;
    pthread_mutex_lock(&lock);
    ring->moved |= 1U << taken->number % ring->slot_count;
    for (uint32_t bit; ring->moved & (bit = 1U << (ring->counters->host + 1) % ring->slot_count);) {
        ring->moved &= ~bit;
        /* This comes before the stream can go on, and so before any message that shows that it has. */
        uint64_t ended = ring->ends[(ring->counters->host + 1) % ring->slot_count];
        if (ended)
            outbox_put(MESSAGE_SENT, ended, 0, NULL, 0);
        ring->counters->host++;
    }
    if (--ring->taken == 0)
        pthread_cond_broadcast(&returned);
    pthread_mutex_unlock(&lock);
}

/* ---- Creating and destroying rings */

static size_t size_of_slots(uint32_t slot_count)
{
    return slot_count == 1 ? RING_SMALL_SIZE : (size_t)slot_count * RING_SLOT_SIZE;
}

static CUresult create(CUcontext context, uint32_t slot_count, struct ring **out)
{
    struct ring *ring = calloc(1, sizeof *ring);
    if (!ring)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t size = size_of_slots(slot_count);
    CUresult result = staging_allocate(context, size + PAGE, &ring->slots);
    if (result) {
        free(ring);
        return result;
    }
    ring->context = context;
    ring->counters = (struct counters *)(ring->slots + size);
    ring->slot_count = slot_count;
    STAILQ_INIT(&ring->blocks);
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&rings, ring, link);
    pthread_mutex_unlock(&lock);
    *out = ring;
    return CUDA_SUCCESS;
}

static bool is_idle(const struct ring *ring)
{
    return ring->counters->device == ring->last && ring->counters->host == ring->last;
}

CUresult ring_choose(const struct job *job, CUstream stream, bool small, struct ring **out)
{
    CUcontext context = job_stream_context(job, stream);
    uint64_t handle = job->stream ? job->stream->entry.handle : 0;
    struct ring *best = NULL, *ring;
    unsigned count = 0;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (ring, &rings, link) {
        if (ring->context != context || !ring->slots || (ring->slot_count == 1) != small)
            continue;
        count++;
        bool idle = is_idle(ring);
        if (!idle && ring->stream == handle)
            break;
        if (idle && (!best || ring->slot_count > best->slot_count))
            best = ring;
    }
    pthread_mutex_unlock(&lock);
    *out = ring ? ring : best;
    uint32_t slot_count = small ? 1 : count < LARGE_RINGS ? RING_MOST_SLOTS : FEWEST_SLOTS;
    CUresult result = *out ? CUDA_SUCCESS : create(context, slot_count, out);
    if (!result)
        (*out)->stream = handle;
    return result;
}

void ring_add_block(struct ring *ring, struct ring_block model)
{
    struct ring_block *block = copy_block(model);
    pthread_mutex_lock(&lock);
    block->number = ++ring->last;
    block->bytes = model.bytes ? model.bytes : ring_slot(ring, block->number);
    STAILQ_INSERT_TAIL(&ring->blocks, block, link);
    ring->direct_copy = block->route == ROUTE_PEER ? block->request.transfer : 0;
    wake_locked(block->route);
    pthread_mutex_unlock(&lock);
}

static void cancel_locked(struct ring *ring)
{
    uint64_t told = 0;
    for (struct ring_block *block; (block = STAILQ_FIRST(&ring->blocks)); free(block)) {
        STAILQ_REMOVE_HEAD(&ring->blocks, link);
        if (block->route == ROUTE_CLIENT && block->request.transfer != told)
            outbox_put(MESSAGE_CANCELLED, block->request.transfer, 0, NULL, 0);
        told = block->request.transfer;
    }
    while (ring->taken)
        pthread_cond_wait(&returned, &lock);
    ring->moved = 0;
    ring->counters->host = ring->counters->device = ring->counters->reached = ring->last;
}

static struct ring *find_locked(CUcontext context, bool busy)
{
    struct ring *ring = TAILQ_FIRST(&rings);
    while (ring && (ring->context != context || (busy && is_idle(ring))))
        ring = TAILQ_NEXT(ring, link);
    return ring;
}

uint64_t ring_forget_direct_copy(CUcontext context)
{
    uint64_t copy = 0;
    pthread_mutex_lock(&lock);
    for (struct ring *ring = TAILQ_FIRST(&rings); ring && !copy; ring = TAILQ_NEXT(ring, link)) {
        if (ring->context == context && !is_idle(ring)) {
            copy = ring->direct_copy;
            ring->direct_copy = 0;
        }
    }
    pthread_mutex_unlock(&lock);
    return copy;
}

void ring_cancel(CUcontext context)
{
    pthread_mutex_lock(&lock);
    for (struct ring *ring; (ring = find_locked(context, true));)
        cancel_locked(ring);
    pthread_mutex_unlock(&lock);
}

void ring_drop_context(CUcontext context)
{
    for (struct ring *ring;; free(ring)) {
        pthread_mutex_lock(&lock);
        if ((ring = find_locked(context, false)))
            TAILQ_REMOVE(&rings, ring, link);
        pthread_mutex_unlock(&lock);
        if (!ring)
            return;
        staging_free(ring->slots, size_of_slots(ring->slot_count) + PAGE);
    }
}

/* ---- Guards */

/* The stream writes `reached` and then reads `host`, and this does the reverse. So either the stream is held, or it is
 * seen here to have arrived, and then nothing that was submitted later can have let it. */
static void revoke_locked(struct guard *guard)
{
    struct ring *ring = &guard->ring;
    uint32_t number = -guard->count;
    ring->counters->host = number;
    if (ring->counters->reached) {
        ring->counters->host = 0;
        return;
    }
    struct ring_block *block;
    STAILQ_FOREACH(block, &ring->blocks, link)
    block->number = ++number;
    guard->revoked = true;
    TAILQ_REMOVE(&guessing, ring, link);
    TAILQ_INSERT_TAIL(&rings, ring, link);
    wake_locked(ROUTE_CLIENT);
}

struct guard *ring_begin_guard(CUcontext context, struct counters *counters, yd_guess guess, uint8_t *bytes,
                               size_t size)
{
    struct guard *guard = malloc(sizeof *guard);
    if (!guard)
        outbox_exit(-ENOMEM);
    *guard = (struct guard){{.context = context, .counters = counters, .slot_count = RING_MOST_SLOTS}, .guess = guess};
    STAILQ_INIT(&guard->ring.blocks);
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&guessing, &guard->ring, link);
    if (size)
        note_guessed_locked(guard,
                            copy_block((struct ring_block){{.size = size, .action = BLOCK_FETCH}, .bytes = bytes}));
    if (guess.epoch < present_epoch)
        revoke_locked(guard);
    pthread_mutex_unlock(&lock);
    return guard;
}

void ring_end_guard(struct guard *guard)
{
    pthread_mutex_lock(&lock);
    TAILQ_REMOVE(guard->revoked ? &rings : &guessing, &guard->ring, link);
    pthread_mutex_unlock(&lock);
    for (struct ring_block *block; (block = STAILQ_FIRST(&guard->ring.blocks)); free(block))
        STAILQ_REMOVE_HEAD(&guard->ring.blocks, link);
    free(guard);
}

void ring_revoke(uint64_t epoch)
{
    pthread_mutex_lock(&lock);
    present_epoch = epoch > present_epoch ? epoch : present_epoch;
    for (struct ring *ring = TAILQ_FIRST(&guessing), *next; ring; ring = next) {
        next = TAILQ_NEXT(ring, link);
        if (((struct guard *)ring)->guess.epoch < present_epoch)
            revoke_locked((struct guard *)ring);
    }
    pthread_mutex_unlock(&lock);
}

uint64_t ring_present_epoch(void)
{
    pthread_mutex_lock(&lock);
    uint64_t epoch = present_epoch;
    pthread_mutex_unlock(&lock);
    return epoch;
}

bool ring_all_idle(void)
{
    pthread_mutex_lock(&lock);
    const struct ring *ring = TAILQ_FIRST(&rings);
    while (ring && STAILQ_EMPTY(&ring->blocks) && !ring->taken)
        ring = TAILQ_NEXT(ring, link);
    pthread_mutex_unlock(&lock);
    return !ring;
}
