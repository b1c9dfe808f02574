#include "cli/probe/link_probe.h"

#include "base/log.h"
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

struct meter {
    struct link *link;
    size_t stripes_in_use;
    struct stripe stripes[LANES];
};

/* As client and worker do, this polls for a while before it sleeps. */
static bool receive_eagerly(struct lane *lane, void *buffer, size_t size)
{
    int64_t deadline = deadline_in(SPIN_US);
    ssize_t got;
    while ((got = lane_receive(lane, buffer, size)) == 0 && deadline_left(deadline) > 0)
        sched_yield();
    return got >= 0 && lane_receive_all(lane, (char *)buffer + got, size - (size_t)got) == 0;
}

static bool pour(struct stripe *stripe, uint64_t size, bool sending)
{
    for (size_t step; size > 0; size -= step) {
        step = size < BLOCK_SIZE ? size : BLOCK_SIZE;
        if ((sending ? lane_send_bytes(stripe->lane, stripe->block, step)
                     : lane_receive_all(stripe->lane, stripe->block, step)) < 0)
            return false;
    }
    return true;
}

static void *place_order(void *context)
{
    struct stripe *stripe = context;
    const struct order *order = &stripe->order;
    stripe->done = lane_send_bytes(stripe->lane, order, sizeof *order) == 0 && pour(stripe, order->up, true) &&
                   (order->down <= sizeof *order ? receive_eagerly(stripe->lane, stripe->block, order->down)
                                                 : pour(stripe, order->down, false));
    return NULL;
}

static bool place_orders(void *context)
{
    struct meter *meter = context;
    pthread_t threads[LANES];
    size_t started = 1;
    while (started < meter->stripes_in_use &&
           pthread_create(&threads[started], NULL, place_order, &meter->stripes[started]) == 0)
        started++;
    place_order(&meter->stripes[0]);
    bool done = started == meter->stripes_in_use && meter->stripes[0].done;
    for (size_t i = 1; i < started; i++) {
        pthread_join(threads[i], NULL);
        done = done && meter->stripes[i].done;
    }
    return done;
}

static double time_orders(struct meter *meter, size_t stripes, struct order order)
{
    meter->stripes_in_use = stripes;
    for (size_t i = 0; i < stripes; i++)
        meter->stripes[i].order = order;
    double seconds = timing_median(place_orders, meter);
    if (seconds < 0)
        log_error("lost the link to %s while timing it. See that server's log.", link_server_name(meter->link));
    return seconds;
}

double meter_round_trip(struct meter *meter)
{
    return time_orders(meter, 1, (struct order){.down = sizeof(struct order)});
}

double meter_transfer(struct meter *meter, size_t size, enum direction direction)
{
    size_t blocks = (size + BLOCK_SIZE - 1) / BLOCK_SIZE;
    size_t stripes = blocks < LANES ? blocks : LANES;
    uint64_t share = (size + stripes - 1) / stripes;
    return time_orders(meter, stripes,
                       direction == DIRECTION_UP ? (struct order){.up = share, .down = 1}
                                                 : (struct order){.down = share});
}

/* Untouched pages would all be the kernel's one page of zeros, which reads faster than any real buffer. */
static void stripe_init(struct stripe *stripe)
{
    memset(stripe->block, 0x5a, sizeof stripe->block);
}

struct meter *meter_create(enum link_role role)
{
    struct meter *meter = calloc(1, sizeof *meter);
    if (!meter) {
        log_error("there is no memory left to time the link. Free some and try again.");
        return NULL;
    }
    int status = link_connect(role, &meter->link);
    for (unsigned i = 0; i < LANES && status == 0; i++) {
        stripe_init(&meter->stripes[i]);
        status = link_open_lane(meter->link, i, &meter->stripes[i].lane);
    }
    if (status == 0)
        return meter;
    meter_destroy(meter);
    return NULL;
}

void meter_destroy(struct meter *meter)
{
    if (meter)
        link_destroy(meter->link);
    free(meter);
}

const struct link *meter_link(const struct meter *meter)
{
    return meter->link;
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
        if (!ordered || !pour(stripe, order.up, false) || !pour(stripe, order.down, true))
            _exit(EXIT_SUCCESS);
    }
}

int meter_serve(void)
{
    struct link_grant grant;
    static struct link_port *port;
    static struct stripe stripes[LANES];
    if (link_port_open(LINK_CONTROL_FD, &grant, &port) < 0)
        return EXIT_FAILURE;
    unsigned index;
    struct lane *lane;
    while (link_port_accept(port, &index, &lane) == 0) {
        pthread_t thread;
        if (index >= LANES)
            return EXIT_FAILURE;
        stripes[index].lane = lane;
        if (pthread_create(&thread, NULL, fill_orders, &stripes[index]) != 0)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
