#include "client/memory/paging.h"

#include "base/log.h"
#include "base/pace.h"
#include "client/rpc/receiver.h"
#include "client/rpc/sender.h"
#include "client/state/session.h"
#include "client/state/stats.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>

enum {
    PAGE = 4096,
    MOST_AHEAD = 16, /* blocks that one fault loads, when the program goes through memory in order */
    /* Each try to evict a block doubles how much of it the device must rewrite before the next. So a program that reads
     * every result seldom pays for one. */
    MOST_EVICTIONS = 12,
};

static struct exchange *exchange;
static pthread_mutex_t *exchange_lock;
static _Atomic uint64_t loads_ended;

/* Guards the list, and keeps a block from being evicted. It is taken after the exchange's lock. A scan that holds that
 * lock can fault too, on a page that the program has dropped with madvise, so such a fault needs only this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spans regions;

bool paging_add(struct region *region)
{
    pthread_mutex_lock(&lock);
    bool added = spans_add(&regions, &region->span);
    pthread_mutex_unlock(&lock);
    return added;
}

void paging_remove(const struct region *region)
{
    pthread_mutex_lock(&lock);
    if (spans_find(&regions, region->span.start, 1) == region)
        spans_remove(&regions, &region->span);
    pthread_mutex_unlock(&lock);
}

static void send_blocks(unsigned type, struct span blocks)
{
    sender_send_aside(exchange->remote, type, blocks.start, &blocks.size, sizeof blocks.size);
}

/* ---- Loading */

/* Returns false if the page's block has yet to be loaded. */
static bool serve_at_once(struct span page)
{
    static const uint8_t zeros[PAGE];
    pthread_mutex_lock(&lock);
    const struct region *region = spans_find(&regions, page.start, 1);
    const struct block *block = region ? region_block(region, page.start) : NULL;
    bool absent = block && block->state != BLOCK_PRESENT;
    if (!absent && (!block || userfault_fill_written(page, zeros) < 0))
        userfault_wake(page);
    pthread_mutex_unlock(&lock);
    return !absent;
}

static bool request_blocks(uint64_t address)
{
    static struct span last;
    struct span blocks = {round_down(address, BLOCK_SIZE), 0};
    size_t wanted = blocks.start == span_end(&last) ? MIN(2 * last.size, (size_t)MOST_AHEAD * BLOCK_SIZE) : BLOCK_SIZE;
    pthread_mutex_lock(exchange_lock);
    struct region *region = mirror_find(&exchange->mirror, address);
    for (struct block *block; region && blocks.size < wanted && (block = region_block(region, span_end(&blocks))) &&
                              block->state == BLOCK_ABSENT;
         blocks.size += BLOCK_SIZE)
        block->state = BLOCK_REQUESTED;
    if (blocks.size)
        send_blocks(SIDE_LOAD_BLOCKS, last = blocks);
    pthread_mutex_unlock(exchange_lock);
    return blocks.size != 0;
}

static bool has_loaded(void *goal)
{
    return loads_ended >= *(const uint64_t *)goal;
}

/* A load has no way to return an error, and must not return zeros. So it faults, as it does locally once a GPU is lost.
 */
static void refuse(struct span page)
{
    log_error("the managed memory at %#lx was on the device, and is lost with the link.", page.start);
    mprotect((void *)page.start, page.size, PROT_NONE);
}

static void *fault_main(void *unused)
{
    uint64_t loads = 0;
    for (uint64_t address; (address = userfault_await_fault());) {
        struct span page = {round_down(address, PAGE), PAGE};
        if (serve_at_once(page))
            continue;
        if (request_blocks(address)) {
            loads++;
            stats_add(STAT_ROUND_TRIPS, 1);
        }
        if (!receiver_wait(exchange->remote, has_loaded, &loads))
            refuse(page);
        userfault_wake(page);
    }
    return unused;
}

bool paging_start(struct exchange *of_server, pthread_mutex_t *its_lock)
{
    if (!exchange) {
        exchange_lock = its_lock;
        exchange = of_server;
        if (pace_start_thread("yonder-paging", fault_main, NULL) != 0)
            exchange = NULL;
    }
    return exchange != NULL;
}

void paging_take(const struct frame *frame)
{
    struct span blocks = {frame->subject, frame->detail};
    bool begins = frame->type == MESSAGE_BLOCKS_BEGIN;
    struct region *region = spans_find(&regions, blocks.start, 1);
    /* The region may have been freed meanwhile, and another may have its address. */
    if (region && region_has_blocks(region->core, blocks) &&
        region_block(region, blocks.start)->state == (begins ? BLOCK_REQUESTED : BLOCK_ARRIVING)) {
        if (begins)
            region_reset_blocks(region, blocks, BLOCK_ARRIVING);
        else if (userfault_fill(blocks, region_twin(region, blocks.start)) < 0)
            session_lose(exchange->remote, -ENOMEM);
        else
            for (uint64_t at = blocks.start; at < span_end(&blocks); at += BLOCK_SIZE)
                region_block(region, at)->state = BLOCK_PRESENT;
    }
    loads_ended += !begins;
}

/* ---- Evicting */

struct eviction {
    struct region *region;
    struct span block;
};

static void scan_evicted(void *user, const uint8_t *bytes)
{
    const struct eviction *eviction = user;
    mirror_scan_copy(&exchange->mirror, eviction->region, eviction->block, bytes);
}

/* The state changes first, so that a thread that faults meanwhile waits for the exchange's lock. */
static bool evict(struct region *region, struct span blocks)
{
    struct block *block = region_block(region, blocks.start);
    block->evictions = MIN(block->evictions + 1, MOST_EVICTIONS);
    if (!userfault_populate(blocks))
        return false;
    pthread_mutex_lock(&lock);
    block->state = BLOCK_ABSENT;
    pthread_mutex_unlock(&lock);
    bool evicted = userfault_evict(blocks.start, scan_evicted, &(struct eviction){region, blocks});
    if (evicted)
        region_reset_blocks(region, blocks, BLOCK_ABSENT);
    else
        block->state = BLOCK_PRESENT;
    return evicted;
}

/* The program's last writes to the blocks must reach the worker before it stops mirroring them. */
void paging_evict(void)
{
    if (!exchange || !exchange->mirror.rewritten)
        return;
    exchange->mirror.rewritten = false;
    struct buffer evicted = {0};
    for (size_t i = 0; i < spans_count(&regions); i++) {
        struct region *region = spans_at(&regions, i);
        for (struct span blocks = {region->core.start, BLOCK_SIZE}; blocks.start < span_end(&region->core);
             blocks.start += BLOCK_SIZE) {
            const struct block *block = region_block(region, blocks.start);
            if (block->state == BLOCK_PRESENT && block->received >= (uint32_t)REWRITTEN_LINES << block->evictions &&
                evict(region, blocks))
                buffer_append(&evicted, &blocks, sizeof blocks);
        }
    }
    if (evicted.size || evicted.failed)
        update_send(exchange, MIRROR_OWNED);
    if (evicted.failed)
        session_lose(exchange->remote, -ENOMEM);
    for (size_t at = 0; at < evicted.size; at += sizeof(struct span))
        send_blocks(SIDE_DROP_BLOCKS, *(const struct span *)(evicted.bytes + at));
    buffer_reset(&evicted, 0);
}
