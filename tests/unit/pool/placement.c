/* The placement policies. */
#include "pool/policy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define GPU .device = "big", .available = 1, .possible = 1
#define OLD_GPU .device = "old", .available = 1, .possible = 1
#define CPU .device = "cpu", .cpu = true, .available = 1, .possible = 1
#define RAN(time, busy, energy)                                                                                        \
    .history = {.runs = 1, .seconds = time, .gpu_seconds = busy, .metered_runs = 1, .joules = energy}

enum { MOST = 8 };

/* Gives a digit for each offer: the devices taken from it. */
static const char *plan(struct goal goal, struct offer *offers, size_t count)
{
    static char digits[MOST + 1];
    struct offer *ranked[MOST];
    unsigned takes[MOST];
    for (size_t i = 0; i < count; i++)
        ranked[i] = &offers[i];
    policy_rank(&goal, ranked, count);
    if (!policy_plan(&goal, ranked, count, false, takes))
        return "none";
    for (size_t i = 0; i < count; i++)
        digits[ranked[i] - offers] = (char)('0' + takes[i]);
    digits[count] = '\0';
    return digits;
}

#define EXPECT(digits, policy, gpus, offers)                                                                           \
    assert_string_equal(plan((struct goal){policy, gpus, false}, offers, COUNT(offers)), digits)

static void the_simple_policies_differ(void **state)
{
    (void)state;
    struct offer offers[] = {
        {GPU, .contention = {3, 0.5, 0.5}},
        {GPU, .contention = {1, 0.1, 0.1}},
        {GPU, .contention = {2, 2, 0.7}, .local = true},
        {GPU, .contention = {5, 3, 1}},
        {.device = "big", .possible = 1, .local = true},
    };
    EXPECT("01000", POLICY_SPREAD, 1, offers);
    EXPECT("10000", POLICY_PACK, 1, offers);
    EXPECT("00100", POLICY_LOCAL_FIRST, 1, offers);
    EXPECT("01000", POLICY_TIME, 1, offers);
}

static void devices_come_from_one_server_if_they_can_and_never_of_both_kinds(void **state)
{
    (void)state;
    struct offer offers[] = {{GPU}, {.device = "big", .available = 2, .contention.load = 1}, {CPU}};
    EXPECT("020", POLICY_SPREAD, 2, offers);
    EXPECT("120", POLICY_SPREAD, 3, offers);
    assert_string_equal(plan((struct goal){POLICY_SPREAD, 4, true}, offers, COUNT(offers)), "none");
    offers[0].contention.load = 2;
    EXPECT("020", POLICY_SPREAD, 0, offers);
}

static void the_cpu_is_chosen_only_for_a_job_known_to_run_there(void **state)
{
    (void)state;
    struct offer offers[] = {{CPU}, {GPU, RAN(2, 0.1, 50), .contention = {9, 9, 1}}};
    for (enum policy policy = POLICY_SPREAD; policy <= POLICY_ENERGY; policy++)
        EXPECT("01", policy, 1, offers);
    offers[1].available = 0;
    EXPECT("none", POLICY_TIME, 1, offers);
    EXPECT("none", POLICY_SPREAD, 1, offers);
    offers[0] = (struct offer){CPU, RAN(1, 0.5, 20)};
    EXPECT("10", POLICY_TIME, 1, offers);
    offers[0].history.failed = true;
    EXPECT("none", POLICY_TIME, 1, offers);
}

static void time_and_energy_choose_by_their_own_measures(void **state)
{
    (void)state;
    struct offer offers[] = {{CPU, RAN(3, 2.5, 100), .idle_watts = 10}, {GPU, RAN(2, 0.1, 20), .idle_watts = 100}};
    EXPECT("01", POLICY_TIME, 1, offers);
    EXPECT("10", POLICY_ENERGY, 1, offers);
    assert_float_equal(offers[0].joules, 130, 1e-6);
    assert_float_equal(offers[1].joules, 220, 1e-6);
    offers[1].contention.leases = 1; /* awake anyway */
    EXPECT("01", POLICY_ENERGY, 1, offers);
}

static void energy_wakes_another_gpu_for_a_long_job_but_not_for_a_short_one(void **state)
{
    (void)state;
    struct offer offers[] = {{GPU, RAN(10.3, 10, 3000), .idle_watts = 100, .contention = {1, 1, 1}},
                             {GPU, .idle_watts = 100}};
    EXPECT("01", POLICY_ENERGY, 1, offers);
    assert_float_equal(offers[0].joules, 4000, 1e-6);
    assert_float_equal(offers[1].joules, 4030, 1e-3);
    offers[0].history = (struct offer){RAN(0.31, 0.01, 3)}.history;
    EXPECT("10", POLICY_ENERGY, 1, offers);
}

static void time_counts_load_and_the_link(void **state)
{
    (void)state;
    struct offer offers[] = {{GPU, RAN(10, 8, 0)}, {OLD_GPU, RAN(20, 18, 0)}, {GPU, .latency = 0.001}};
    offers[0].history.round_trips = 15000;
    EXPECT("100", POLICY_TIME, 1, offers);
    offers[0].contention.load = 2;
    EXPECT("010", POLICY_TIME, 1, offers);
    assert_float_equal(offers[0].seconds, 26, 1e-6);
    assert_float_equal(offers[2].seconds, 25, 1e-6); /* from the other server's record of that kind */
}

static void a_gpu_is_tried_before_it_is_judged(void **state)
{
    (void)state;
    struct offer offers[] = {{CPU, RAN(1, 1, 1)}, {GPU}};
    EXPECT("01", POLICY_TIME, 1, offers);
    EXPECT("01", POLICY_ENERGY, 1, offers);
}

static void a_sample_is_enough_once_it_has_room(void **state)
{
    (void)state;
    struct offer cpu = {CPU}, gpu = {GPU, .contention = {1, 1, 1}}, *offers[] = {&cpu, &gpu};
    struct goal goal = {POLICY_SPREAD, 1, false};
    policy_rank(&goal, offers, 1);
    assert_false(policy_is_satisfied(&goal, offers, 1));
    policy_rank(&goal, offers, 2);
    assert_true(policy_is_satisfied(&goal, offers, 2));
    goal.policy = POLICY_PACK;
    assert_false(policy_is_satisfied(&goal, offers, 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_simple_policies_differ),
        cmocka_unit_test(devices_come_from_one_server_if_they_can_and_never_of_both_kinds),
        cmocka_unit_test(the_cpu_is_chosen_only_for_a_job_known_to_run_there),
        cmocka_unit_test(time_and_energy_choose_by_their_own_measures),
        cmocka_unit_test(energy_wakes_another_gpu_for_a_long_job_but_not_for_a_short_one),
        cmocka_unit_test(time_counts_load_and_the_link),
        cmocka_unit_test(a_gpu_is_tried_before_it_is_judged),
        cmocka_unit_test(a_sample_is_enough_once_it_has_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
