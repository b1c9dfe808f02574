/* The schedulers against a simulated device, and the division of energy. */
#include "server/lease/fit.h"
#include "server/lease/scheduler.h"
#include "server/usage/energy.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { TICK = 50, STEP = 2000, SECOND = 1000000, MOST = 6 };

/* Launches a kernel when it has none left, has thought for `pause`, and is not held. Times are in microseconds. */
struct program {
    double weight, kernel, pause;
    double start;
    const void *tenant;
    enum priority priority;
    double share;
    struct contender contender;
    double left, ready_at, served;
};

/* The device serves all that have work equally. */
static void simulate(enum scheduler scheduler, struct program *programs, size_t count, int duration)
{
    struct contender *contenders[MOST];
    for (size_t i = 0; i < count; i++) {
        contender_init(contenders[i] = &programs[i].contender);
        contenders[i]->weight = programs[i].weight;
        contenders[i]->group = programs[i].tenant;
        contenders[i]->priority = programs[i].priority;
        contenders[i]->share = programs[i].share;
        programs[i].ready_at = programs[i].start;
    }
    for (int now = TICK; now <= duration; now += TICK) {
        int working = 0;
        for (struct program *program = programs; program < programs + count; program++) {
            bool ready = program->left <= 0 && now >= program->ready_at;
            program->contender.waiting = ready && program->contender.held;
            if (ready && !program->contender.held)
                program->left += program->kernel;
            working += program->left > 0;
        }
        for (struct program *program = programs; program < programs + count; program++) {
            if (program->left <= 0)
                continue;
            program->left -= (double)TICK / working;
            program->served += (double)TICK / working / duration;
            program->contender.busy += TICK;
            program->ready_at = now + program->pause;
        }
        if (now % STEP == 0) {
            scheduler_step(scheduler, contenders, count, STEP);
            for (size_t i = 0; i < count; i++)
                contenders[i]->busy = 0;
        }
    }
}

static void shares_hold_whatever_the_kernels(void **state)
{
    (void)state;
    static const double kernels[][2] = {{100, 100}, {10000, 10000}, {100000, 100}, {100, 100000}};
    for (size_t i = 0; i < COUNT(kernels); i++) {
        struct program programs[] = {{.weight = 30, .kernel = kernels[i][0]}, {.weight = 70, .kernel = kernels[i][1]}};
        simulate(SCHEDULER_CREDIT, programs, 2, 10 * SECOND);
        assert_float_equal(programs[0].served, 0.3, 0.015);
        assert_float_equal(programs[1].served, 0.7, 0.015);
    }
}

static void time_goes_to_tenants_first_and_then_to_their_leases(void **state)
{
    (void)state;
    static const char one[] = "one", many[] = "many";
    for (enum scheduler scheduler = SCHEDULER_CREDIT; scheduler <= SCHEDULER_LEAST_ATTAINED; scheduler++) {
        for (int weight = 1; weight <= 3; weight += 2) {
            for (int idle = 0; idle <= 4; idle += 4) {
                struct program programs[MOST] = {{.weight = weight, .kernel = 500, .tenant = one}};
                for (int i = 1; i < MOST; i++)
                    programs[i] =
                        (struct program){.weight = 1, .kernel = 500, .start = i <= idle ? 1e9 : 0, .tenant = many};
                simulate(scheduler, programs, MOST, 5 * SECOND);
                double part = weight / (weight + 1.0);
                assert_float_equal(programs[0].served, part, 0.015);
                for (int i = idle + 1; i < MOST; i++)
                    assert_float_equal(programs[i].served, ((1 - part) / (5 - idle)), 0.015);
            }
        }
    }
}

static void a_higher_priority_gets_all_that_it_wants_and_the_lower_the_rest(void **state)
{
    (void)state;
    for (enum scheduler scheduler = SCHEDULER_CREDIT; scheduler <= SCHEDULER_LEAST_ATTAINED; scheduler++) {
        for (int pause = 0; pause <= 100000; pause += 100000) {
            struct program programs[] = {{.weight = 90, .kernel = 200, .priority = PRIORITY_LOW},
                                         {.weight = 10, .kernel = 100000, .pause = pause}};
            simulate(scheduler, programs, 2, 10 * SECOND);
            assert_float_equal(programs[1].served, (pause ? 0.5 : 1), 0.015);
            assert_float_equal(programs[0].served, (pause ? 0.5 : 0), 0.025);
        }
    }
}

static void a_share_holds_against_a_higher_priority(void **state)
{
    (void)state;
    for (int share = 10; share <= 90; share += 20) {
        struct program programs[] = {{.weight = share, .share = share / 100.0, .kernel = 500, .priority = PRIORITY_LOW},
                                     {.weight = 100 - share, .kernel = 500, .priority = PRIORITY_HIGH},
                                     {.weight = 100 - share, .kernel = 500}};
        simulate(SCHEDULER_CREDIT, programs, 3, 10 * SECOND);
        assert_float_equal(programs[0].served, (share / 100.0), 0.015);
        assert_float_equal(programs[1].served, (1 - share / 100.0), 0.015);
    }
}

static void overshoot_is_repaid(void **state)
{
    (void)state;
    struct program programs[] = {{.weight = 10, .kernel = SECOND}, {.weight = 90, .kernel = 1000}};
    simulate(SCHEDULER_CREDIT, programs, 2, 20 * SECOND);
    assert_float_equal(programs[0].served, 0.1, 0.01);
}

static void what_one_leaves_goes_to_the_others_by_weight(void **state)
{
    (void)state;
    struct program programs[] = {
        {.weight = 10, .kernel = 500}, {.weight = 20, .kernel = 500}, {.weight = 70, .kernel = 5000, .pause = 45000}};
    simulate(SCHEDULER_CREDIT, programs, 3, 10 * SECOND);
    assert_float_equal((programs[0].served + programs[1].served + programs[2].served), 1, 0.05);
    assert_float_equal((programs[1].served / programs[0].served), 2, 0.1);
    assert_float_equal(programs[2].served, 0.095, 0.01);
}

static void a_lone_lease_is_never_held(void **state)
{
    (void)state;
    struct program programs[] = {{.weight = 1, .kernel = 500}, {.weight = 99, .start = INFINITY}};
    simulate(SCHEDULER_CREDIT, programs, 2, 2 * SECOND);
    assert_float_equal(programs[0].served, 1, 1e-6);
    assert_false(programs[0].contender.contended);
}

static void least_attained_lets_a_newcomer_run_alone(void **state)
{
    (void)state;
    struct program programs[] = {{.weight = 50, .kernel = 500}, {.weight = 50, .kernel = 500, .start = 8 * SECOND}};
    simulate(SCHEDULER_LEAST_ATTAINED, programs, 2, 10 * SECOND);
    assert_float_equal(programs[1].served, 0.2, 0.005);
    programs[0].served = programs[1].served = programs[1].start = 0;
    simulate(SCHEDULER_LEAST_ATTAINED, programs, 2, 10 * SECOND);
    assert_float_equal(programs[1].served, 0.5, 0.02);
}

static void work_that_never_ends_does_not_hold_its_lease_for_ever(void **state)
{
    (void)state;
    struct contender stuck, rival, *contenders[] = {&stuck, &rival};
    contender_init(&stuck);
    contender_init(&rival);
    rival.weight = 9;
    int held = 0, longest = 0;
    for (int now = 0; now < 8 * SECOND; now += STEP) {
        stuck.busy = rival.busy = STEP;
        stuck.waiting = stuck.held;
        scheduler_step(SCHEDULER_CREDIT, contenders, 2, STEP);
        held = stuck.held ? held + STEP : 0;
        longest = held > longest ? held : longest;
    }
    assert_in_range(longest, 3 * SECOND, 4 * SECOND);
}

static void what_a_ceiling_keeps_from_a_tenant_goes_to_the_rest(void **state)
{
    (void)state;
    static struct tenant tenants[] = {{.name = "tiny", .share = 10, .weight = 1},
                                      {.name = "small", .share = 11, .weight = 1},
                                      {.name = "free", .weight = 1},
                                      {.name = "heavy", .weight = 3}};
    static const struct server_config config = {.tenants = {tenants, COUNT(tenants)}};
    static struct lease leases[] = {{.key.tenant = "tiny"},  {.key.tenant = "tiny"},
                                    {.key.tenant = "small"}, {.key.tenant = "free"},
                                    {.key.tenant = "heavy"}, {.key.tenant = "free", .request.share = 30}};
    const double weights[COUNT(leases)] = {10, 10, 11, 12.25, 36.75, 30};
    static struct lease_table table = {.config = &config, .leases = TAILQ_HEAD_INITIALIZER(table.leases)};
    for (struct lease *lease = leases; lease < leases + COUNT(leases); lease++) {
        lease->table = &table;
        lease->state = LEASE_ACTIVE;
        lease->devices.count = 1;
        TAILQ_INSERT_TAIL(&table.leases, lease, entry);
    }
    fit_weigh(&table, 0);
    for (size_t i = 0; i < COUNT(leases); i++)
        assert_float_equal(leases[i].claims[0].contender.weight, weights[i], 1e-6);
    assert_ptr_equal(leases[0].claims[0].contender.group, leases[1].claims[0].contender.group);
    assert_null(leases[5].claims[0].contender.group);
}

static void energy_above_the_learnt_idle_is_work(void **state)
{
    (void)state;
    struct energy energy = {0};
    assert_float_equal(energy_divide(&energy, 300, 1, false, -1), 0, 1e-6); /* may be the tail of earlier work */
    assert_float_equal(energy_divide(&energy, 100, 1, false, -1), 0, 1e-6);
    assert_float_equal(energy_divide(&energy, 700, 2, true, -1), 500, 1e-6);
    assert_float_equal(energy_divide(&energy, 90, 1, true, -1), 0, 1e-6);
    assert_float_equal(energy_divide(&energy, 90, 1, true, 50), 40, 1e-6);
    assert_float_equal((energy.joules - energy.idle_joules), 540, 1e-6);
}

/* With no text, removes the file. */
static void put(const char *folder, int zone, const char *name, const char *text)
{
    char path[128];
    snprintf(path, sizeof path, "%s/intel-rapl:%d", folder, zone);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "%s/intel-rapl:%d/%s", folder, zone, name);
    if (!text) {
        assert_int_equal(remove(path), 0);
        return;
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static void rapl_adds_packages_and_survives_a_wrap(void **state)
{
    (void)state;
    char folder[] = "/tmp/yonder-rapl-XXXXXX";
    struct rapl rapl = {.folder = mkdtemp(folder)};
    assert_true(rapl_read(&rapl) < 0);
    static const char *const zones[][3] = {
        {"package-0", "1000000", "3000000"}, {"psys", "0", "8000000"}, {"package-1", "9000000", "500000"}};
    double joules = 0;
    for (int reading = 1; reading <= 2; reading++) {
        for (int zone = 0; zone < 3; zone++) {
            put(folder, zone, "name", zones[zone][0]);
            put(folder, zone, "max_energy_range_uj", "10000000");
            put(folder, zone, "energy_uj", zones[zone][reading]);
        }
        joules = rapl_read(&rapl);
    }
    static const char *const names[] = {"name", "max_energy_range_uj", "energy_uj", ""};
    for (int i = 0; i < 12; i++)
        put(folder, i / 4, names[i % 4], NULL);
    rmdir(folder);
    assert_float_equal(joules, 3.5, 1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_hold_whatever_the_kernels),
        cmocka_unit_test(time_goes_to_tenants_first_and_then_to_their_leases),
        cmocka_unit_test(a_higher_priority_gets_all_that_it_wants_and_the_lower_the_rest),
        cmocka_unit_test(a_share_holds_against_a_higher_priority),
        cmocka_unit_test(overshoot_is_repaid),
        cmocka_unit_test(what_one_leaves_goes_to_the_others_by_weight),
        cmocka_unit_test(a_lone_lease_is_never_held),
        cmocka_unit_test(least_attained_lets_a_newcomer_run_alone),
        cmocka_unit_test(work_that_never_ends_does_not_hold_its_lease_for_ever),
        cmocka_unit_test(what_a_ceiling_keeps_from_a_tenant_goes_to_the_rest),
        cmocka_unit_test(energy_above_the_learnt_idle_is_work),
        cmocka_unit_test(rapl_adds_packages_and_survives_a_wrap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
