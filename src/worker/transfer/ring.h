/* Rings of pinned slots, through which large copies pass block by block. A ring serves one stream at a time. The stream
 * and the bulk lanes' threads each advance a counter in pinned memory, and each waits on the other's. Nothing here
 * gives a stream work; bulk_copy.h does. */
#pragma once

#include "wire/frame.h"
#include "worker/core/job.h"

enum { RING_SLOT_SIZE = 1 << 20, RING_MOST_SLOTS = 32, RING_SMALL_SIZE = 256 << 10 };

/* Blocks are numbered consecutively, and the numbers wrap as cuStreamWaitValue32 expects. `device` and `host` each hold
 * the last block up to which that side has finished all. Each has its own cache line, since different sides write
 * them. */
struct counters {
    _Alignas(128) _Atomic uint32_t device;
    _Alignas(128) _Atomic uint32_t host;
    _Alignas(128) _Atomic uint32_t reached; /* the first block of the copy that the stream has come to */
};

/* Where a block comes from or goes to. Each route has its own threads. */
enum route { ROUTE_CLIENT, ROUTE_PEER, ROUTE_COUNT };

struct ring_block {
    struct block_request request; /* for ROUTE_PEER, its transfer is the number of a direct copy */
    enum route route;
    unsigned peer;
    uint32_t number, first; /* its own, and that of its copy's first block */
    bool early;             /* it may be fetched before the stream has reached its copy */
    bool ends_copy;
    struct guard *guard;   /* if set, only on these terms; it may be gone once the stream has reached the copy */
    uint8_t *bytes;        /* by default, the start of its slot */
    int64_t queued_us;     /* for the first block of a short download, and otherwise 0 */
    unsigned lanes_wanted; /* for that block: how many more lanes are to stand by for its copy */
    STAILQ_ENTRY(ring_block) link;
};

/* Other modules read only the counters, `slot_count` and `last`, and only in the dispatcher. */
struct ring {
    CUcontext context;
    uint64_t stream; /* the client's handle for the stream that it serves, or served last */
    struct counters *counters;
    uint8_t *slots; /* null for the ring of a guard */
    uint32_t slot_count;
    uint32_t last;  /* the number of the last block */
    uint32_t moved; /* a bit for each slot whose block has moved, but not yet all before it */
    unsigned taken;
    uint64_t direct_copy; /* that of its last block, or 0. Such a copy has a stream, and so a ring, to itself. */
    uint64_t ends[RING_MOST_SLOTS]; /* for each slot: the streamed transfer whose last block it holds, or 0 */
    const struct ring *follows;     /* for a guard: its blocks wait until that ring's host has passed `follows_block` */
    uint32_t follows_block;
    STAILQ_HEAD(, ring_block) blocks;
    TAILQ_ENTRY(ring) link;
};

static inline bool ring_has_passed(uint32_t counter, uint32_t number)
{
    return (int32_t)(counter - number) >= 0;
}

static inline uint8_t *ring_slot(const struct ring *ring, uint32_t number)
{
    return ring->slots + (size_t)(number % ring->slot_count) * RING_SLOT_SIZE;
}

/* A stream with a copy under way keeps its ring, which keeps its copies in order. Otherwise it gets the context's
 * largest idle ring, or a new one. A small ring has one slot of RING_SMALL_SIZE, and is only for a stream that will
 * have no larger block. */
CUresult ring_choose(const struct job *job, CUstream stream, bool small, struct ring **out);

/* Offers the lanes a copy of `model`, as the block after the ring's last. */
void ring_add_block(struct ring *ring, struct ring_block model);

/* Whether no ring has a block under way. */
bool ring_all_idle(void);

/* Returns a direct copy that has blocks under way in the context, each only once; or 0. */
uint64_t ring_forget_direct_copy(CUcontext context);

/* See transfer_cancel and transfer_drop_context. */
void ring_cancel(CUcontext context);
void ring_drop_context(CUcontext context);

/* ---- Guards. The client's memory/early.h says when a source that was read early must be read again. A guard lets that
 * be decided until the stream gets to the copy: there the stream sets the guard's `reached` to 1, and then waits until
 * its `host` is 0. That is so from the start. To revoke the early bytes, the guard becomes a ring whose blocks are the
 * places that hold them, numbered up to 0. */

/* `counters` are zeroed and pinned. `bytes` hold the first `size` bytes of the source, if it came with the call. Ends
 * the worker if there is no memory. */
struct guard *ring_begin_guard(CUcontext context, struct counters *counters, yd_guess guess, uint8_t *bytes,
                               size_t size);

/* Call it once the stream has passed the guard, or never will. */
void ring_end_guard(struct guard *guard);

/* Revokes the guesses of all epochs before this one, present and to come, unless their streams have reached them. Any
 * thread may call it, and it never waits. */
void ring_revoke(uint64_t epoch);
uint64_t ring_present_epoch(void);

/* ---- The bulk lanes' side */

/* A block that a bulk lane's thread is moving. */
struct bulk_block {
    struct block_request request; /* the thread fills in `after` */
    bool ordered;                 /* the client must first have the inline downloads that precede it */
    uint8_t *bytes;
    struct ring *ring;
    uint32_t number;
    unsigned peer; /* for ROUTE_PEER */
};

/* Waits until a block of the route is ready to move, and takes it. Returns false instead, once for each thread, when a
 * short download is due: the thread is to tell the client, and to call again. */
bool ring_take(enum route route, struct bulk_block *taken);

/* Takes a ready block of ROUTE_CLIENT that travels in the same direction as `present`, unless an idle lane could take
 * it. Never waits. */
bool ring_take_next(const struct bulk_block *present, struct bulk_block *next);

/* Reports that the block has moved, which lets its stream go on once all earlier blocks have too. */
void ring_return(const struct bulk_block *taken);
