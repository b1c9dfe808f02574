#include "cli/probe/link_probe.h"

#include "account/listener.h"
#include "base/log.h"
#include "cli/probe/reach_probe.h"
#include "cli/support/timing.h"
#include "link/core/lane.h"
#include "link/core/net.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LANES = 8, BLOCK_SIZE = 2 << 20, SPIN_US = 2000 };

/* The client sends this and `up` bytes. The worker answers with `down` bytes, of which there is at least one. */
struct order {
    uint64_t up, down;
    char padding[48]; /* to the size of a small call */
};

struct stripe {
    struct lane *lane;
    struct order order;
    bool done;
    char block[BLOCK_SIZE];
};

struct link_probe {
    struct link *link;
    size_t stripes_in_use;
    struct stripe stripes[LANES];
};

/* Polls for a while before it sleeps, as client and worker do, so that the round trip that is measured is the one that
 * they see. */
static bool receive_eagerly(struct lane *lane, void *buffer, size_t size)
{
    int64_t deadline = deadline_in(SPIN_US);
    ssize_t got;
    while ((got = lane_receive(lane, buffer, size)) == 0 && deadline_left(deadline) > 0)
        sched_yield();
    return got >= 0 && lane_receive_all(lane, (char *)buffer + got, size - (size_t)got) == 0;
}

static bool move_filler(struct stripe *stripe, uint64_t size, bool sending)
{
    for (size_t step; size > 0; size -= step) {
        step = size < BLOCK_SIZE ? size : BLOCK_SIZE;
        if ((sending ? lane_send_bytes(stripe->lane, stripe->block, step)
                     : lane_receive_all(stripe->lane, stripe->block, step)) < 0)
            return false;
    }
    return true;
}

static void *send_order(void *context)
{
    struct stripe *stripe = context;
    const struct order *order = &stripe->order;
    stripe->done = lane_send_bytes(stripe->lane, order, sizeof *order) == 0 && move_filler(stripe, order->up, true) &&
                   (order->down <= sizeof *order ? receive_eagerly(stripe->lane, stripe->block, order->down)
                                                 : move_filler(stripe, order->down, false));
    return NULL;
}

static bool send_orders(void *context)
{
    struct link_probe *probe = context;
    pthread_t threads[LANES];
    size_t started = 1;
    while (started < probe->stripes_in_use &&
           pthread_create(&threads[started], NULL, send_order, &probe->stripes[started]) == 0)
        started++;
    send_order(&probe->stripes[0]);
    bool done = started == probe->stripes_in_use && probe->stripes[0].done;
    for (size_t i = 1; i < started; i++) {
        pthread_join(threads[i], NULL);
        done = done && probe->stripes[i].done;
    }
    return done;
}

static double time_orders(struct link_probe *probe, size_t stripes, struct order order)
{
    probe->stripes_in_use = stripes;
    for (size_t i = 0; i < stripes; i++)
        probe->stripes[i].order = order;
    double seconds = timing_median(send_orders, probe);
    if (seconds < 0)
        log_error("lost the link to %s while timing it. See that server's log.", link_server_name(probe->link));
    return seconds;
}

double link_probe_round_trip(struct link_probe *probe)
{
    return time_orders(probe, 1, (struct order){.down = sizeof(struct order)});
}

double link_probe_transfer(struct link_probe *probe, size_t size, enum direction direction)
{
    size_t blocks = (size + BLOCK_SIZE - 1) / BLOCK_SIZE;
    size_t stripes = blocks < LANES ? blocks : LANES;
    uint64_t part = (size + stripes - 1) / stripes;
    return time_orders(probe, stripes,
                       direction == DIRECTION_UP ? (struct order){.up = part, .down = 1}
                                                 : (struct order){.down = part});
}

/* Fills the block. Untouched pages would all map the kernel's one page of zeros, which reads faster than any real
 * buffer. */
static void stripe_init(struct stripe *stripe)
{
    memset(stripe->block, 0x5a, sizeof stripe->block);
}

struct link_probe *link_probe_create(enum link_role role)
{
    struct link_probe *probe = calloc(1, sizeof *probe);
    if (!probe) {
        log_error("there is no memory left to time the link. Free some and try again.");
        return NULL;
    }
    int status = link_connect(role, &probe->link);
    for (unsigned i = 0; i < LANES && status == 0; i++) {
        stripe_init(&probe->stripes[i]);
        status = link_open_lane(probe->link, i, &probe->stripes[i].lane);
    }
    if (status == 0)
        return probe;
    link_probe_destroy(probe);
    return NULL;
}

void link_probe_destroy(struct link_probe *probe)
{
    if (probe)
        link_destroy(probe->link);
    free(probe);
}

const struct link *link_probe_link(const struct link_probe *probe)
{
    return probe->link;
}

static void *fill_orders(void *context)
{
    struct stripe *stripe = context;
    struct order order = {0};
    stripe_init(stripe);
    for (;;) {
        /* Polling after a large order would take a processor from the other stripes. */
        bool small = order.up + order.down < BLOCK_SIZE;
        bool ordered = small ? receive_eagerly(stripe->lane, &order, sizeof order)
                             : lane_receive_all(stripe->lane, &order, sizeof order) == 0;
        if (!ordered || !move_filler(stripe, order.up, false) || !move_filler(stripe, order.down, true))
            _exit(EXIT_SUCCESS);
    }
}

int link_probe_serve(void)
{
    struct link_grant grant;
    static struct link_listener *listener;
    static struct stripe stripes[LANES];
    if (account_open_listener(LINK_CONTROL_FD, &grant, &listener) < 0)
        return EXIT_FAILURE;
    unsigned index;
    struct lane *lane;
    while (link_listener_accept(listener, &index, &lane) == 0) {
        pthread_t thread;
        if (index == REACH_LANE)
            reach_probe_serve(listener, lane);
        if (index >= LANES)
            return EXIT_FAILURE;
        stripes[index].lane = lane;
        if (pthread_create(&thread, NULL, fill_orders, &stripes[index]) != 0)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
