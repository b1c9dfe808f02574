#include "worker/transfer/bulk_lane.h"

#include "base/pace.h"
#include "worker/core/outbox.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/ring.h"

#include <sys/param.h>

enum {
    FEWEST_ASKED = 2,
    LONG_LINK_US = 500,
    LANE_BYTES_PER_US = 2000, /* about what one core encrypts and sends */
    SAMPLES = 4,
    POLL_US = 50,
};

/* The blocks that a lane has asked for and that have yet to be answered, oldest first. */
struct window {
    struct lane *lane;
    struct bulk_block blocks[RING_MOST_SLOTS];
    unsigned first, count;
    size_t bytes;
};

static atomic_uint lane_count, all_asked;

/* How long the last few fetches on an idle lane waited for their first byte. */
static _Atomic int64_t delays_us[SAMPLES];
static atomic_uint delay_count;

/* The round trip of the link. It is the least sample, since a busy processor only ever adds to one. */
static int64_t delay_us(void)
{
    int64_t least = delays_us[0];
    for (unsigned i = 1; i < MIN(delay_count, SAMPLES); i++)
        least = MIN(least, delays_us[i]);
    return least;
}

static void check(int error)
{
    if (error)
        outbox_exit(error);
}

static void ask(struct lane *lane, struct bulk_block *taken)
{
    struct block_request *request = &taken->request;
    if (taken->ordered) {
        inline_copy_sweep();
        request->after = outbox_flush();
    }
    struct iovec parts[] = {{request, sizeof *request}, {taken->bytes, request->size}};
    check(lane_send(lane, parts, request->action == BLOCK_FETCH ? 1 : 2));
}

static void add(struct window *window, struct bulk_block *taken)
{
    ask(window->lane, taken);
    window->blocks[(window->first + window->count++) % RING_MOST_SLOTS] = *taken;
    window->bytes += taken->request.size;
    all_asked++;
}

/* A lane keeps its rate times the link's delay under way, but no more than its share of all blocks. */
static bool has_room(const struct window *window, int64_t delay)
{
    return window->count < FEWEST_ASKED ||
           (delay > LONG_LINK_US && window->count < RING_MOST_SLOTS && window->count * lane_count <= all_asked &&
            window->bytes < (size_t)delay * LANE_BYTES_PER_US + RING_SLOT_SIZE);
}

/* Asks for more blocks until the oldest is about to be answered. On a long link, a block that became ready during that
 * wait would otherwise lose a round trip. Only blocks that travel in the same direction overlap: otherwise both ends
 * could be blocked in sending, with neither reading. */
static void fill(struct window *window)
{
    int64_t delay = delay_us(), since = pace_now_us();
    do {
        for (struct bulk_block next; has_room(window, delay) && ring_take_next(&window->blocks[window->first], &next);)
            add(window, &next);
    } while (delay > LONG_LINK_US && !lane_wait(window->lane, MAX(pace_nap_us(since), POLL_US)));
}

/* `asked_us` is 0 unless the wait for this answer is a sample of the link's delay. */
static void finish_oldest(struct window *window, int64_t asked_us)
{
    const struct bulk_block *taken = &window->blocks[window->first];
    uint8_t known;
    check(lane_receive_all(window->lane, &known, 1));
    if (asked_us)
        delays_us[delay_count++ % SAMPLES] = pace_now_us() - asked_us;
    if (taken->request.action == BLOCK_FETCH && known)
        check(lane_receive_all(window->lane, taken->bytes, taken->request.size));
    /* If the client has cancelled the copy, the slot still holds another copy's bytes, which must not reach the target.
     */
    if (taken->request.action == BLOCK_FETCH && !known)
        memset(taken->bytes, 0, taken->request.size);
    ring_return(taken);
    window->bytes -= taken->request.size;
    window->first = (window->first + 1) % RING_MOST_SLOTS;
    window->count--;
    all_asked--;
}

static void *bulk_main(void *lane)
{
    struct window window = {.lane = lane};
    lane_count++;
    for (struct bulk_block taken;;) {
        if (!ring_take(ROUTE_CLIENT, &taken)) {
            check(lane_send_bytes(lane, &(struct block_request){.action = BLOCK_DUE}, sizeof(struct block_request)));
            continue;
        }
        if (taken.request.action == BLOCK_STREAM) {
            ask(lane, &taken);
            ring_return(&taken);
            continue;
        }
        add(&window, &taken);
        for (int64_t asked_us = taken.request.action == BLOCK_FETCH ? pace_now_us() : 0; window.count; asked_us = 0) {
            fill(&window);
            finish_oldest(&window, asked_us);
        }
    }
    return NULL;
}

int bulk_lane_start(struct lane *lane)
{
    return pace_start_thread("bulk", bulk_main, lane);
}
