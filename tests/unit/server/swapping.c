/* The server's side of swapping, against simulated workers and with a clock that the test moves. */
#include "base/deadline.h"
#include "server/lease/checkpoints.h"
#include "server/lease/lending.h"
#include "server/lease/swap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define MIB (1ULL << 20)

enum { DEVICE_MIB = 100, SWAP_MIB = 260, STEP_US = 50000, SECOND = 1000000, JOBS = 6 };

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

static void ignore(void *context)
{
    (void)context;
}

static int set_up(void **state)
{
    (void)state;
    table = (struct lease_table){.config = &config, .on_change = ignore};
    TAILQ_INIT(&table.leases);
    TAILQ_INIT(&table.queue);
    return 0;
}

static bool start(struct job *job, unsigned mebibytes, enum priority priority)
{
    const struct lease_request request = {.gpus = 1, .memory = mebibytes * MIB, .priority = priority};
    *job = (struct job){
        .lease = lease_table_request(&table, &(struct key){.tenant = "ann"}, &request, false, &(struct fit){0})};
    if (job->lease)
        job->slot = &job->lease->account->slots[lease_take_slot(job->lease, REQUEST_CUDA)];
    return job->lease;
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

/* Does what a worker would do next. A lease with a reservation must never be refused. */
static void act(struct job *job)
{
    struct account *account = job->lease->account;
    struct swap_slot *swap = &job->slot->swap;
    uint64_t used = job->slot->memory[0], fixed = job->wanted.is_fixed ? job->wanted.bytes : 0;
    if (account->swap.evicted) {
        swap->swapped = used - swap->fixed;
        return;
    }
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
        swap->swapped = job->wanted.bytes = 0;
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
                        &residence->evicted_at, &residence->left_at,    &residence->question.asked_at};
    for (size_t i = 0; i < sizeof times / sizeof *times; i++)
        *times[i] -= *times[i] ? STEP_US : 0;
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
            assert_true(total.used - total.swapped <= DEVICE_MIB * MIB);
            assert_true(total.swapped <= SWAP_MIB * MIB);
            lease_table_review(&table);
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

static void change_at_random(struct job *job, unsigned *seed)
{
    uint64_t reserved = job->lease->claims[0].memory, used = job->slot->memory[0];
    uint64_t most = (reserved ? reserved : DEVICE_MIB * MIB / 2) - used;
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
}

/* Whatever jobs do, the device and the host hold it all, and every job that was admitted gets to its end. */
static void random_jobs_all_end(void **state)
{
    (void)state;
    for (unsigned first = 1; first <= 60; first++) {
        unsigned seed = first;
        int running = 1;
        for (int step = 0; running || step < 500; step++) {
            assert_in_range(step, 0, 20000);
            running = 0;
            for (struct job *job = jobs; job < jobs + JOBS; job++) {
                unsigned mebibytes = rand_r(&seed) % 4 ? rand_r(&seed) % 70 + 5 : 0;
                if (!job->lease && step < 500 && start(job, mebibytes, rand_r(&seed) % 3 - 1))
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
}

int main(void)
{
    setenv("YONDER_LOG", "error", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_longest_idle_leaves_and_no_other, set_up, tear_down),
        cmocka_unit_test_setup_teardown(of_busy_leases_the_lower_leaves_and_stays_out, set_up, tear_down),
        cmocka_unit_test_setup_teardown(busy_equals_get_long_and_equal_turns, set_up, tear_down),
        cmocka_unit_test_setup_teardown(restores_take_turns_and_one_that_hangs_is_passed_over, set_up, tear_down),
        cmocka_unit_test_setup_teardown(random_jobs_all_end, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
