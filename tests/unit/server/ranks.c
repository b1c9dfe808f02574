/* Holds on a run with two devices: the scheduler and the account, against simulated ranks. Times are in microseconds.
 */
#include "server/lease/lease.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { TICK = 50, STEP = 2000, SECOND = 1000000, KERNEL = 1000, KERNELS = 20, RANKS = 2 };

/* Each step of a rank is some kernels and then a collective, which spins until both ranks have launched it. */
struct rank {
    int launched;
    double left;
};

/* A rival, which always has work, wants the first device. */
struct world {
    struct lease lease;
    struct account_slot *slot;
    struct rank ranks[RANKS];
    struct contender rival;
    bool never_idles; /* the second device also has work that does not end */
    int steps, spun_for_held;
    double rival_time;
};

static bool is_spinning(const struct rank *rank)
{
    return rank->launched > KERNELS;
}

static bool is_busy(const struct world *world, int device)
{
    return world->ranks[device].left > 0 || is_spinning(&world->ranks[device]) || (device == 1 && world->never_idles);
}

static void launch(struct world *world)
{
    for (int i = 0; i < RANKS; i++)
        world->slot->busy[i] = is_busy(world, i);
    for (int i = 0; i < RANKS; i++) {
        struct rank *rank = &world->ranks[i];
        struct claim *claim = &world->lease.claims[i];
        bool is_ready = rank->left <= 0 && !is_spinning(rank), is_held = is_ready && account_is_held(i);
        claim->contender.waiting = is_held && !claim->is_held_along;
        world->lease.keeps_work |= is_held;
        world->spun_for_held += is_held && is_spinning(&world->ranks[!i]);
        if (is_ready && !is_held && ++rank->launched <= KERNELS)
            rank->left = KERNEL;
        world->slot->busy[i] = is_busy(world, i);
    }
}

static void work(struct world *world)
{
    bool rival_works = !world->rival.held;
    world->rival.waiting = !rival_works;
    world->rival.busy += rival_works ? TICK : 0;
    world->rival_time += !rival_works ? 0 : is_busy(world, 0) ? TICK / 2.0 : TICK;
    for (int i = 0; i < RANKS; i++) {
        world->lease.claims[i].contender.busy += is_busy(world, i) ? TICK : 0;
        world->ranks[i].left -= i == 0 && rival_works ? TICK / 2.0 : TICK;
    }
    if (is_spinning(&world->ranks[0]) && is_spinning(&world->ranks[1])) {
        world->ranks[0] = world->ranks[1] = (struct rank){0};
        world->steps++;
    }
}

static void schedule(struct world *world, int now)
{
    struct contender *first = &world->lease.claims[0].contender, *second = &world->lease.claims[1].contender;
    scheduler_step(SCHEDULER_CREDIT, (struct contender *[]){first, &world->rival}, 2, STEP);
    scheduler_step(SCHEDULER_CREDIT, &second, 1, STEP);
    first->busy = second->busy = world->rival.busy = 0;
    world->lease.has_work = is_busy(world, 0) || is_busy(world, 1);
    lease_publish_holds(&world->lease, now);
    world->lease.keeps_work = false;
}

/* The run has a weight of 30 and the rival one of 70. Returns the rival's part of its device. */
static double simulate(struct world *world, enum priority rivals_priority, int duration)
{
    struct lease *lease = &world->lease;
    lease->devices.count = RANKS;
    assert_non_null(lease->account = account_create(&lease->account_fd));
    assert_non_null(world->slot = account_attach(lease->account_fd, 0));
    lease->account->slot_count = 1;
    for (int i = 0; i < RANKS; i++) {
        contender_init(&lease->claims[i].contender);
        lease->claims[i].contender.weight = 30;
    }
    contender_init(&world->rival);
    world->rival.weight = 70;
    world->rival.priority = rivals_priority;
    for (int now = TICK; now <= duration; now += TICK) {
        launch(world);
        work(world);
        if (now % STEP == 0)
            schedule(world, now);
    }
    return world->rival_time / duration;
}

static void shares_hold_and_no_rank_spins_for_a_held_one(void **state)
{
    (void)state;
    static struct world world;
    assert_float_equal(simulate(&world, PRIORITY_NORMAL, 10 * SECOND), 0.7, 0.02);
    assert_int_equal(world.spun_for_held, 0);
    assert_in_range(world.steps, 130, 160);
}

static void a_higher_priority_stops_both_ranks_together(void **state)
{
    (void)state;
    static struct world world;
    assert_true(simulate(&world, PRIORITY_HIGH, SECOND) > 0.97);
    assert_int_equal(world.spun_for_held, 0);
    assert_in_range(world.steps, 0, 1);
}

/* Ranks elsewhere may spin for each of its steps. */
static void only_a_run_with_peers_goes_on_beside_a_higher_priority(void **state)
{
    (void)state;
    static struct world alone, with_peers = {.lease.request.has_peers = true};
    simulate(&alone, PRIORITY_HIGH, 20 * SECOND);
    assert_in_range(alone.steps, 0, 1);
    assert_true(simulate(&with_peers, PRIORITY_HIGH, 20 * SECOND) > 0.97);
    assert_in_range(with_peers.steps, 9, 21);
}

static void a_run_that_is_never_idle_gains_only_a_second(void **state)
{
    (void)state;
    static struct world world = {.never_idles = true};
    assert_float_equal(simulate(&world, PRIORITY_NORMAL, 20 * SECOND), 0.7 - 1.0 / 20, 0.02);
    assert_true(world.steps > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_hold_and_no_rank_spins_for_a_held_one),
        cmocka_unit_test(a_higher_priority_stops_both_ranks_together),
        cmocka_unit_test(only_a_run_with_peers_goes_on_beside_a_higher_priority),
        cmocka_unit_test(a_run_that_is_never_idle_gains_only_a_second),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
