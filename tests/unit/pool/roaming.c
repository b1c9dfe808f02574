/* The rule by which a job roams. */
#include "pool/roaming.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { SEEDS = 300, STEPS = 2000 };

static const struct device_power gpu = {120, 300}, cpu = {10, 90};
static const double step_seconds = 0.2;

static bool is_near(double value, double expected)
{
    return fabs(value - expected) <= 1e-6 * fabs(expected) + 1e-15;
}

/* Evenly spread over the orders of magnitude. */
static double between(double least, double most)
{
    return least * pow(most / least, drand48());
}

static void a_fit_finds_start_up_and_rate_however_far_apart_the_sizes_are(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        srand48(seed);
        double start = between(1e-6, 1e-4), slope = between(1e-11, 1e-6);
        struct kernel_point points[] = {{32, 0}, {between(1e3, 1e5), 0}, {1e9, 0}};
        for (size_t i = 0; i < 3; i++)
            points[i].seconds = start + slope * points[i].threads;
        struct kernel_fit fit;
        assert_true(roaming_fit(points, 3, &fit));
        assert_true(is_near(fit.start_seconds, start) && is_near(fit.seconds_per_thread, slope));
    }
}

static void any_history_predicts_a_positive_time_that_grows_with_the_work(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        srand48(seed);
        struct kernel_point points[8];
        size_t count = 1 + (size_t)seed % 8;
        for (size_t i = 0; i < count; i++)
            points[i] = (struct kernel_point){between(1, 1e12), between(1e-7, 100)};
        struct kernel_fit fit;
        assert_true(roaming_fit(points, count, &fit));
        double threads = between(1, 1e13), bold = roaming_predict(&fit, threads, false);
        assert_true(isfinite(bold) && bold > 0 && roaming_predict(&fit, 2 * threads, false) >= bold);
        assert_true(roaming_predict(&fit, threads, true) >= bold * (1 - 1e-9));
    }
}

static void a_damaged_history_is_none_and_a_tiny_one_promises_little(void **state)
{
    (void)state;
    struct kernel_fit fit;
    const struct kernel_point points[] = {{0, 1}, {1, 0}, {-1, -1}, {NAN, 1}, {1, INFINITY}, {100, 1e-5}};
    assert_false(roaming_fit(points, 0, &fit) || roaming_fit(points, 5, &fit));
    assert_true(roaming_fit(points, 6, &fit));
    assert_true(is_near(roaming_predict(&fit, 1, true), 1e-5) && is_near(roaming_predict(&fit, 1e8, true), 10));
}

static void a_saving_counts_idle_power_and_no_unfinished_work(void **state)
{
    (void)state;
    assert_true(is_near(roaming_saving(&(struct stretch){.seconds = 1}, gpu, cpu), 110));
    assert_true(is_near(roaming_saving(&(struct stretch){1, 0.5, 0.5, 10, false}, gpu, cpu), 55 + 210 - 1000));
    assert_true(is_near(roaming_saving(&(struct stretch){1, 1, 0, 0, false}, gpu, cpu), 0));
}

/* The steps until the rule says to move, or 0 if it does not. */
static int steps_to_move(struct balance *balance, struct stretch stretch)
{
    for (int step = 1; step <= STEPS; step++)
        if (roaming_weigh(balance, &stretch, gpu, cpu, 1))
            return step;
    return 0;
}

static void a_job_moves_once_the_sum_passes_the_cost_whatever_came_before(void **state)
{
    (void)state;
    const struct stretch idle = {.seconds = step_seconds},
                         heavy = {step_seconds, step_seconds, step_seconds, 50, false};
    struct balance balance = {0};
    assert_int_equal(steps_to_move(&balance, idle), 24); /* 520 J at 22 J a step */
    assert_int_equal(steps_to_move(&balance, heavy), 0);
    assert_int_equal(steps_to_move(&balance, idle), 24);
    roaming_note_setback(&balance);
    assert_int_equal(steps_to_move(&balance, idle), 48);
    for (int i = 0; i < 100; i++)
        roaming_note_setback(&balance);
    assert_int_equal(steps_to_move(&balance, idle), 0);
}

static void a_job_with_no_history_on_the_other_device_stays(void **state)
{
    (void)state;
    struct balance balance = {.joules = 519};
    assert_int_equal(steps_to_move(&balance, (struct stretch){.seconds = 100, .is_unknown = true}), 0);
    assert_true(balance.joules == 0);
}

/* A job whose phases last up to `longest` steps. Checks each move, and returns their number. */
static int simulate(int seed, int longest)
{
    srand48(seed);
    const struct device_power powers[] = {{between(1, 200), between(1, 600)}, {between(1, 200), between(1, 600)}};
    double move_seconds = between(0.5, 5), cost = roaming_move_joules(move_seconds, powers[0], powers[1]);
    double host = 0, kernels[2] = {0}, gains[STEPS];
    struct balance balance = {0};
    int side = 0, moves = 0;
    for (int step = 0, arrived = 0, left = 0; step < STEPS; step++) {
        if (left-- == 0) {
            left = longest == STEPS ? STEPS : (int)(drand48() * longest);
            host = between(1e-3, 1);
            kernels[0] = between(1e-4, 1);
            kernels[1] = between(1e-4, 1);
        }
        gains[step] = 0;
        for (int each = 0; each < 2; each++)
            gains[step] += (each == side ? 1 : -1) *
                           (powers[each].idle_watts * (host + kernels[each]) + powers[each].work_watts * kernels[each]);
        const struct stretch stretch = {host + kernels[side], kernels[side], kernels[side], kernels[!side], false};
        if (!roaming_weigh(&balance, &stretch, powers[side], powers[!side], move_seconds))
            continue;
        /* Since it arrived, there has been a moment at which the move would have paid for itself by now. */
        double sum = 0, best = 0;
        for (int earlier = step; earlier >= arrived; earlier--)
            best = fmax(best, sum += gains[earlier]);
        assert_true(best > cost * (1 - 1e-9));
        arrived = step + 1;
        side = !side;
        moves++;
    }
    return moves;
}

static void a_job_cannot_flap(void **state)
{
    (void)state;
    int steady = 0, changing = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        int moves = simulate(seed, STEPS);
        assert_in_range(moves, 0, 1);
        steady += moves;
        changing += simulate(seed, 1 + seed);
    }
    assert_true(steady > 0 && changing > SEEDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fit_finds_start_up_and_rate_however_far_apart_the_sizes_are),
        cmocka_unit_test(any_history_predicts_a_positive_time_that_grows_with_the_work),
        cmocka_unit_test(a_damaged_history_is_none_and_a_tiny_one_promises_little),
        cmocka_unit_test(a_saving_counts_idle_power_and_no_unfinished_work),
        cmocka_unit_test(a_job_moves_once_the_sum_passes_the_cost_whatever_came_before),
        cmocka_unit_test(a_job_with_no_history_on_the_other_device_stays),
        cmocka_unit_test(a_job_cannot_flap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
