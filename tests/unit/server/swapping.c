/* The server's side of swapping, against simulated workers and with a clock that the test moves. */
#include "base/deadline.h"
#include "base/saturate.h"
#include "server/lease/checkpoints.h"
#include "server/lease/host_room.h"
#include "server/lease/lending.h"
#include "server/lease/swap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/param.h>

#include <cmocka.h>

#define MIB (1ULL << 20)

enum { DEVICE_MIB = 100, SWAP_MIB = 260, STEP_US = 50000, SECOND = 1000000, JOBS = 8 };

/* How much host memory a worker pins or frees in a step. */
#define HOST_STEP (8 * MIB)

/* A lease with one worker. */
struct job {
    struct lease *lease;
    struct account_slot *slot;
    bool is_busy, is_asking;
    struct shortage wanted; /* the allocation that it is making, if any */
    int steps_left;
};

static struct tenant tenant = {.name = "ann", .weight = 1, .priority = PRIORITY_HIGH};
static struct server_config config = {.inventory = {DEVICE_CPU, .count = 1, .devices[0].memory = DEVICE_MIB * MIB},
                                      .tenants = {&tenant, 1},
                                      .swap_size = SWAP_MIB * MIB};
static struct lease_table table;
static struct job jobs[JOBS];
/* Swaps that have found all their host memory there or have not, and steps in which a lease has waited for it. */
static unsigned prepared_swaps, unprepared_swaps, host_waits;
/* How much a worker copies in a step. Then the steps in which one has prefetched, and in which one has dropped that. */
static uint64_t bus_step;
static unsigned prefetches, drops;

static void ignore(void *context)
{
    (void)context;
}

static int set_up(void **state)
{
    (void)state;
    config.swap_size = SWAP_MIB * MIB;
    prepared_swaps = unprepared_swaps = host_waits = prefetches = drops = 0;
    bus_step = DEVICE_MIB * MIB;
    table = (struct lease_table){.config = &config, .on_change = ignore};
    TAILQ_INIT(&table.leases);
    TAILQ_INIT(&table.queue);
    return 0;
}

static bool start_with(struct job *job, struct lease_request request)
{
    *job = (struct job){
        .lease = lease_table_request(&table, &(struct key){.tenant = "ann"}, &request, false, &(struct fit){0})};
    if (job->lease)
        job->slot = &job->lease->account->slots[lease_take_slot(job->lease, REQUEST_CUDA)];
    return job->lease;
}

static bool start(struct job *job, unsigned mebibytes, enum priority priority)
{
    return start_with(job, (struct lease_request){.gpus = 1, .memory = mebibytes * MIB, .priority = priority});
}

static void end(struct job *job)
{
    lease_free_slot(job->lease, 0);
    lease_table_release(job->lease);
    lease_table_forget(job->lease);
    *job = (struct job){0};
}

static int tear_down(void **state)
{
    (void)state;
    for (struct job *job = jobs; job < jobs + JOBS; job++)
        if (job->lease)
            end(job);
    return 0;
}

static void leave(struct swap_slot *swap, uint64_t swappable)
{
    if (!swap->swapped) {
        ++*(swap->host >= swappable ? &prepared_swaps : &unprepared_swaps);
        swap->host = swappable;
    }
    swap->swapped = MIN(swap->swapped + bus_step, swappable);
    swap->moving = swap->swapped < swappable;
}

static void prefetch(const struct swap_terms *terms, struct swap_slot *swap, uint64_t used)
{
    uint64_t goal = MIN(swap->prefetched + bus_step, swap->swapped);
    if (swap->prefetched > terms->prefetch_limit && used > terms->resident_limit) {
        swap->prefetched = 0;
        drops++;
    } else if (goal > swap->prefetched && goal <= terms->prefetch_limit) {
        swap->prefetched = goal;
        prefetches++;
    }
}

static void follow_allowance(const struct account *account, struct swap_slot *swap, uint64_t swappable)
{
    uint64_t held = swap->host, allowance = account->host_allowance, goal = MIN(allowance, swappable);
    if (account->has_ranks)
        swap->host = 0;
    else if (held > allowance && !account->swap.keeps_host)
        swap->host = saturating_sub(held, HOST_STEP);
    else if (held < goal)
        swap->host = MIN(held + HOST_STEP, goal);
}

/* Does what a worker would do next. A lease with a reservation must never be refused. */
static void act(struct job *job)
{
    struct account *account = job->lease->account;
    struct swap_slot *swap = &job->slot->swap;
    uint64_t used = job->slot->memory[0], fixed = job->wanted.is_fixed ? job->wanted.bytes : 0;
    if (swap->unable) /* stands for work with no break, during which a worker neither leaves nor unpins */
        return;
    if (swap->moving || (account->swap.evicted && used > swap->fixed && !swap->swapped)) {
        leave(swap, used - swap->fixed);
        return;
    }
    if (job->is_asking)
        prefetch(&account->swap, swap, used);
    if (!swap->swapped)
        follow_allowance(account, swap, used - swap->fixed);
    if (account->swap.evicted)
        return;
    if (job->is_asking && swap->answered != swap->question)
        return;
    if (job->is_asking && !swap->granted) {
        assert_true(!job->lease->claims[0].memory && job->wanted.bytes);
        job->wanted.bytes = fixed = 0;
    }
    job->is_asking = false;
    if (!job->is_busy && !job->wanted.bytes)
        return;
    job->lease->active_at = deadline_in(0);
    /* Where the server sets no limit, the driver refuses what the device cannot hold. */
    if (account->terms[0].limit == UINT64_MAX && lending_total(&table, 0).used + job->wanted.bytes > DEVICE_MIB * MIB)
        job->wanted.bytes = fixed = 0;
    uint64_t after = used + job->wanted.bytes;
    if (after <= account->swap.resident_limit && swap->fixed + fixed <= account->swap.fixed_limit &&
        (!job->wanted.bytes || after <= account->terms[0].limit)) {
        job->slot->memory[0] = after;
        swap->fixed += fixed;
        swap->swapped = swap->prefetched = job->wanted.bytes = 0;
        swap->host = account->has_ranks ? 0 : swap->host;
        job->steps_left--;
        return;
    }
    swap->asked_bytes = job->wanted.bytes;
    swap->asked_fixed = job->wanted.is_fixed;
    swap->question++;
    job->is_asking = true;
}

static void age(struct lease *lease)
{
    struct residence *residence = &lease->residence;
    int64_t *times[] = {&lease->active_at,      &residence->granted_at, &residence->turn_began,
                        &residence->evicted_at, &residence->left_at,    &residence->question.asked_at,
                        &residence->chosen_at};
    for (size_t i = 0; i < sizeof times / sizeof *times; i++)
        *times[i] -= *times[i] ? STEP_US : 0;
}

/* A lease may use what it has been granted for spilling from when it no longer waits for that. */
static uint64_t host_in_use(void)
{
    uint64_t sum = 0;
    for (const struct job *job = jobs; job < jobs + JOBS; job++)
        if (job->lease)
            sum += job->slot->swap.host + (job->lease->account->swap.awaits_host ? 0 : job->lease->request.spill);
    return sum;
}

static uint64_t all_prefetched(void)
{
    uint64_t sum = 0;
    for (const struct job *job = jobs; job < jobs + JOBS; job++)
        sum += job->lease ? job->slot->swap.prefetched : 0;
    return sum;
}

static void pass(int microseconds)
{
    for (; microseconds > 0; microseconds -= STEP_US) {
        for (struct job *job = jobs; job < jobs + JOBS; job++) {
            if (!job->lease)
                continue;
            age(job->lease);
            act(job);
            struct footprint total = lending_total(&table, 0);
            assert_true(total.used - total.swapped + all_prefetched() <= DEVICE_MIB * MIB);
            lease_table_review(&table);
            host_room_review(&table);
            host_waits += lease_awaits_host(job->lease);
            assert_in_range(host_in_use(), total.swapped, config.swap_size);
        }
    }
}

static void fill(struct job *job, unsigned mebibytes, enum priority priority)
{
    assert_true(start(job, mebibytes, priority));
    job->wanted.bytes = mebibytes * MIB;
    pass(SECOND);
}

static bool is_out(const struct job *job)
{
    return job->slot->swap.swapped || job->wanted.bytes;
}

static void the_longest_idle_leaves_and_no_other(void **state)
{
    (void)state;
    fill(&jobs[0], 40, PRIORITY_LOW);
    fill(&jobs[1], 40, PRIORITY_HIGH);
    jobs[0].is_busy = true;
    pass(SECOND);
    jobs[0].is_busy = false;
    pass(SECOND);
    fill(&jobs[2], 40, PRIORITY_NORMAL);
    assert_true(!is_out(&jobs[0]) && is_out(&jobs[1]) && !is_out(&jobs[2]));
}

static void of_busy_leases_the_lower_leaves_and_stays_out(void **state)
{
    (void)state;
    fill(&jobs[0], 40, PRIORITY_NORMAL);
    fill(&jobs[1], 40, PRIORITY_LOW);
    jobs[0].is_busy = jobs[1].is_busy = true;
    assert_true(start(&jobs[2], 40, PRIORITY_HIGH));
    jobs[2].wanted.bytes = 40 * MIB;
    jobs[2].is_busy = true;
    pass(10 * SECOND);
    assert_true(!is_out(&jobs[0]) && is_out(&jobs[1]) && !is_out(&jobs[2]));
    assert_int_equal(table.counters.swaps, 1);
}

static void busy_equals_get_long_and_equal_turns(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        fill(&jobs[i], 60, PRIORITY_NORMAL);
    for (int i = 0; i < 3; i++) {
        jobs[i].is_busy = true;
        jobs[i].steps_left = 0;
    }
    pass(60 * SECOND);
    assert_in_range(table.counters.swaps, 20, 35);
    for (int i = 0; i < 3; i++)
        assert_in_range(-jobs[i].steps_left, 15 * SECOND / STEP_US, 23 * SECOND / STEP_US);
}

/* ---- Host memory */

/* Four of the eight fit on the device, and the swap-size holds six. The last four are on the device. */
static void fill_eight(void)
{
    config.swap_size = 150 * MIB;
    for (int i = 0; i < 8; i++)
        fill(&jobs[i], 24, PRIORITY_NORMAL);
}

static void ask(struct job *job)
{
    job->is_busy = true;
    for (int step = 0; step < 100 && is_out(job); step++)
        pass(STEP_US);
    job->is_busy = false;
}

static void a_lease_comes_back_while_another_leaves(void **state)
{
    (void)state;
    fill(&jobs[0], 100, PRIORITY_NORMAL);
    fill(&jobs[1], 100, PRIORITY_NORMAL);
    bus_step = 10 * MIB;
    ask(&jobs[0]);
    assert_true(!is_out(&jobs[0]) && prefetches >= 9 && drops == 0);
}

/* Contexts are only estimated, so the driver may lack the room that a lease gets while another is still leaving. */
static void what_the_driver_refused_during_a_swap_is_tried_again_after_it(void **state)
{
    (void)state;
    fill(&jobs[0], 80, PRIORITY_NORMAL);
    bus_step = 10 * MIB;
    assert_true(start(&jobs[1], 40, PRIORITY_NORMAL));
    jobs[1].wanted.bytes = 40 * MIB;
    ask(&jobs[1]);
    assert_true(!is_out(&jobs[1]) && jobs[0].slot->swap.moving);
    pass(SECOND);
    struct swap_slot *swap = &jobs[1].slot->swap;
    swap->asked_bytes = 0;
    swap->asked_physical = true;
    for (int attempt = 0; attempt < 2; attempt++) {
        swap->question++;
        lease_table_review(&table);
        assert_true(swap->answered == swap->question && swap->granted == (attempt == 0));
    }
}

static unsigned host_mib(int job)
{
    return (unsigned)(jobs[job].slot->swap.host / MIB);
}

static void the_next_two_to_leave_pin_ahead(void **state)
{
    (void)state;
    fill_eight();
    assert_true(host_mib(4) == 24 && host_mib(5) == 24 && host_mib(6) == 0 && host_mib(7) == 0);
    prepared_swaps = unprepared_swaps = 0;
    for (int i = 0; i < 24; i++) {
        ask(&jobs[i % 8]);
        assert_false(is_out(&jobs[i % 8]));
        pass(6 * STEP_US);
    }
    assert_true(prepared_swaps == 24 && unprepared_swaps == 0);
}

static void nobody_pins_ahead_on_a_device_with_room(void **state)
{
    (void)state;
    fill(&jobs[0], 60, PRIORITY_NORMAL);
    fill(&jobs[1], 40, PRIORITY_NORMAL);
    assert_int_equal(host_in_use(), 0);
}

static void the_choice_outlasts_a_request_and_then_follows_the_order(void **state)
{
    (void)state;
    fill_eight();
    jobs[4].is_busy = true;
    pass(SECOND);
    assert_true(host_mib(4) == 24 && host_mib(6) == 0);
    pass(10 * SECOND);
    assert_true(host_mib(4) == 0 && host_mib(5) == 24 && host_mib(6) == 24);
}

static void a_swap_takes_back_what_others_have_pinned_ahead(void **state)
{
    (void)state;
    fill_eight();
    jobs[4].is_busy = jobs[5].is_busy = true;
    pass(STEP_US);
    ask(&jobs[0]);
    assert_true(!is_out(&jobs[0]) && is_out(&jobs[6]) && host_waits > 0);
    assert_true(host_mib(4) == 24 && host_mib(5) < 24);
}

static void a_swap_waits_for_memory_that_cannot_be_unpinned_and_no_more_leave(void **state)
{
    (void)state;
    fill_eight();
    jobs[4].is_busy = jobs[5].is_busy = true;
    jobs[4].slot->swap.unable = jobs[5].slot->swap.unable = true;
    jobs[4].lease->request.priority = jobs[5].lease->request.priority = PRIORITY_HIGH;
    jobs[4].lease->active_at = jobs[5].lease->active_at = deadline_in(0);
    uint64_t swaps = table.counters.swaps;
    ask(&jobs[0]);
    assert_true(is_out(&jobs[0]) && lease_awaits_host(jobs[6].lease) && !jobs[7].lease->residence.evicted_at);
    jobs[4].slot->swap.unable = false;
    ask(&jobs[0]);
    assert_true(!is_out(&jobs[0]) && table.counters.swaps == swaps + 1);
}

static void a_new_spill_waits_until_its_host_memory_is_free(void **state)
{
    (void)state;
    config.swap_size = 200 * MIB;
    fill(&jobs[0], 40, PRIORITY_NORMAL);
    assert_null(swap_suspend(jobs[0].lease));
    pass(SECOND);
    ask(&jobs[0]);
    assert_true(start_with(&jobs[1], (struct lease_request){.gpus = 1, .memory = 10 * MIB, .spill = 180 * MIB}));
    assert_true(host_mib(0) == 40 && jobs[1].lease->account->swap.awaits_host);
    pass(SECOND);
    assert_true(host_mib(0) == 0 && !jobs[1].lease->account->swap.awaits_host);
}

/* ---- Checkpoints */

static void review_checkpoints_after(int microseconds)
{
    table.freezes[0].began -= table.freezes[0].began ? microseconds : 0;
    table.may_have_checkpoints = true;
    checkpoints_review(&table, 0);
}

static void restores_take_turns_and_one_that_hangs_is_passed_over(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        fill(&jobs[i], 10, PRIORITY_NORMAL);
    struct checkpoint_slot *first = &jobs[0].slot->checkpoint, *second = &jobs[1].slot->checkpoint;
    const atomic_bool *frozen = &jobs[2].lease->account->terms[0].frozen;
    first->state = second->state = CHECKPOINT_READY;
    jobs[2].slot->swap.moving = true;
    review_checkpoints_after(0);
    review_checkpoints_after(SECOND);
    assert_true(*frozen && first->state == CHECKPOINT_READY);
    jobs[2].slot->swap.moving = false;
    for (int i = 0; i < 3; i++)
        review_checkpoints_after(SECOND);
    assert_true(*frozen && first->state == CHECKPOINT_CLEARED && second->state == CHECKPOINT_READY);
    review_checkpoints_after(30 * SECOND);
    review_checkpoints_after(0);
    review_checkpoints_after(SECOND);
    assert_true(*frozen && first->state == CHECKPOINT_WANTED && second->state == CHECKPOINT_CLEARED);
    second->state = CHECKPOINT_NONE;
    review_checkpoints_after(0);
    assert_false(*frozen);
}

/* ---- Random jobs */

static void change_at_random(struct job *job, unsigned *seed)
{
    uint64_t reserved = job->lease->claims[0].memory, used = job->slot->memory[0];
    uint64_t most = (reserved ? reserved : DEVICE_MIB * MIB / 2) - used;
    if (job->slot->swap.unable)
        job->slot->swap.unable = rand_r(seed) % 20;
    if (job->is_asking || job->wanted.bytes)
        return;
    int choice = rand_r(seed) % 20;
    if (choice < 4 && most)
        job->wanted = (struct shortage){.bytes = (rand_r(seed) % (most / MIB) + 1) * MIB, .is_fixed = choice == 0};
    else if (choice == 4 && !job->slot->swap.swapped)
        job->slot->memory[0] = job->slot->swap.fixed;
    else if (choice == 5)
        swap_suspend(job->lease);
    else if (choice < 9)
        job->is_busy = !job->is_busy;
    else if (choice == 9 && !job->slot->swap.swapped && rand_r(seed) % 4 == 0)
        job->slot->swap.unable = true;
}

/* Whatever jobs do, the device and the host hold it all, and every job that was admitted gets to its end. */
static void random_jobs_all_end(void **state)
{
    (void)state;
    for (unsigned first = 1; first <= 60; first++) {
        unsigned seed = first;
        int running = 1;
        config.swap_size = (SWAP_MIB - first % 4 * 40) * MIB;
        bus_step = (first % 3 ? 8 : DEVICE_MIB) * MIB;
        for (int step = 0; running || step < 500; step++) {
            assert_in_range(step, 0, 20000);
            running = 0;
            for (struct job *job = jobs; job < jobs + JOBS; job++) {
                unsigned mebibytes = rand_r(&seed) % 4 ? rand_r(&seed) % 70 + 5 : 0;
                const struct lease_request request = {.gpus = 1,
                                                      .memory = mebibytes * MIB,
                                                      .priority = rand_r(&seed) % 3 - 1,
                                                      .spill = mebibytes % 8 == 1 ? 30 * MIB : 0};
                if (!job->lease && step < 500 && start_with(job, request))
                    job->steps_left = rand_r(&seed) % 100 + 1;
                else if (job->lease && job->steps_left <= 0)
                    end(job);
                else if (job->lease)
                    change_at_random(job, &seed);
                running += job->lease != NULL;
            }
            pass(STEP_US);
        }
    }
    assert_true(table.counters.swaps > 1000);
    assert_true(prepared_swaps > 100 && unprepared_swaps > 100 && prefetches > 100 && drops > 10);
}

/* Full leases, and the least swap-size that admits them, so that swaps must often take memory back. */
static void random_requests_stay_within_a_tight_swap_size(void **state)
{
    for (unsigned first = 1; first <= 20; first++) {
        unsigned seed = first;
        config.swap_size = 0;
        bus_step = (first % 3 ? 8 : DEVICE_MIB) * MIB;
        for (struct job *job = jobs; job < jobs + JOBS; job++) {
            unsigned mebibytes = rand_r(&seed) % 30 + 10;
            while (!start(job, mebibytes, PRIORITY_NORMAL))
                config.swap_size += MIB;
            job->wanted.bytes = mebibytes * MIB;
            pass(SECOND);
        }
        for (int request = 0; request < 40; request++) {
            struct job *job = &jobs[rand_r(&seed) % JOBS], *other = &jobs[rand_r(&seed) % JOBS];
            other->lease->active_at = deadline_in(0);
            ask(job);
            assert_false(is_out(job));
            pass(rand_r(&seed) % 8 * STEP_US);
        }
        tear_down(state);
    }
    assert_true(prepared_swaps > 100 && unprepared_swaps > 100 && host_waits > 100);
}

/* ---- Ranks */

static void connect_rank(struct job *job)
{
    job->lease->account->has_ranks = true;
    job->slot->swap.host = 0;
    lease_table_review(&table);
}

static void a_rank_on_an_overcommitted_device_takes_turns_but_lends_no_more(void **state)
{
    (void)state;
    fill(&jobs[0], 60, PRIORITY_NORMAL);
    fill(&jobs[1], 60, PRIORITY_NORMAL);
    connect_rank(&jobs[1]);
    assert_false(start(&jobs[2], 41, PRIORITY_NORMAL));
    ask(&jobs[0]);
    assert_true(!is_out(&jobs[0]) && is_out(&jobs[1]));
}

static void only_a_rank_that_does_not_fit_beside_the_others_is_a_misfit(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        fill(&jobs[i], 50, PRIORITY_NORMAL);
    for (int i = 0; i < 3; i++) {
        connect_rank(&jobs[i]);
        assert_int_equal(jobs[i].lease->residence.is_misfit, i == 2);
    }
}

/* The worst that peers can do: each rank on the device spins for as long as another waits for memory. */
static void spin_for_peers(void)
{
    bool is_awaited = false;
    for (const struct job *job = jobs; job < jobs + JOBS; job++)
        is_awaited |= job->lease && job->lease->account->has_ranks && job->is_asking;
    for (struct job *job = jobs; job < jobs + JOBS; job++)
        if (job->lease && job->lease->account->has_ranks)
            job->slot->swap.unable = is_awaited && !job->is_asking && !job->slot->swap.swapped;
}

static void check_ranks_fit(void)
{
    unsigned count = 0;
    for (const struct job *job = jobs; job < jobs + JOBS; job++)
        count += job->lease && job->lease->residence.is_rank;
    assert_true(count < 2 || lending_ranks_fit(&table, 0, 0));
}

static void random_ranks_all_end(void **state)
{
    (void)state;
    unsigned misfits = 0, turns_of_ranks = 0;
    for (unsigned first = 1; first <= 60; first++) {
        unsigned seed = first;
        config.swap_size = (SWAP_MIB - first % 4 * 40) * MIB;
        bus_step = (first % 3 ? 8 : DEVICE_MIB) * MIB;
        for (int step = 0, running = 1; running || step < 500; step++) {
            assert_in_range(step, 0, 20000);
            running = 0;
            for (struct job *job = jobs; job < jobs + JOBS; job++) {
                unsigned mebibytes = rand_r(&seed) % 4 ? rand_r(&seed) % 50 + 5 : 0;
                if (!job->lease && step < 500 && start(job, mebibytes, PRIORITY_NORMAL))
                    job->steps_left = rand_r(&seed) % 100 + 1;
                if (!job->lease)
                    continue;
                change_at_random(job, &seed);
                if (!job->is_asking && !job->slot->swap.swapped && rand_r(&seed) % 60 == 0)
                    connect_rank(job);
                misfits += job->lease->residence.is_misfit;
                turns_of_ranks += job->lease->account->has_ranks && job->slot->swap.swapped;
                if (job->steps_left <= 0 || job->lease->residence.is_misfit)
                    end(job);
                running++;
            }
            check_ranks_fit();
            spin_for_peers();
            pass(STEP_US);
        }
    }
    assert_true(misfits > 10 && turns_of_ranks > 1000);
}

int main(void)
{
    setenv("YONDER_LOG", "error", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_longest_idle_leaves_and_no_other, set_up, tear_down),
        cmocka_unit_test_setup_teardown(of_busy_leases_the_lower_leaves_and_stays_out, set_up, tear_down),
        cmocka_unit_test_setup_teardown(busy_equals_get_long_and_equal_turns, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_lease_comes_back_while_another_leaves, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_the_driver_refused_during_a_swap_is_tried_again_after_it, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_next_two_to_leave_pin_ahead, set_up, tear_down),
        cmocka_unit_test_setup_teardown(nobody_pins_ahead_on_a_device_with_room, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_choice_outlasts_a_request_and_then_follows_the_order, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_swap_takes_back_what_others_have_pinned_ahead, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_swap_waits_for_memory_that_cannot_be_unpinned_and_no_more_leave, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_new_spill_waits_until_its_host_memory_is_free, set_up, tear_down),
        cmocka_unit_test_setup_teardown(restores_take_turns_and_one_that_hangs_is_passed_over, set_up, tear_down),
        cmocka_unit_test_setup_teardown(random_jobs_all_end, set_up, tear_down),
        cmocka_unit_test_setup_teardown(random_requests_stay_within_a_tight_swap_size, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_rank_on_an_overcommitted_device_takes_turns_but_lends_no_more, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(only_a_rank_that_does_not_fit_beside_the_others_is_a_misfit, set_up, tear_down),
        cmocka_unit_test_setup_teardown(random_ranks_all_end, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
