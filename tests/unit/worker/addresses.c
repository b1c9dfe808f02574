/* Steering and fillers, on a model of how NVIDIA's driver 580 chooses addresses. */
#include "base/spans.h"
#include "worker/addresses/fillers.h"
#include "worker/addresses/steering.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/space.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <cmocka.h>

struct driver driver;
void (*driver_hint_mapping)(struct mapping_hint *hint);
_Thread_local bool driver_probing;

CUcontext context_enter(CUcontext context)
{
    return context;
}

CUstreamCaptureMode context_set_capture_mode(CUstreamCaptureMode mode)
{
    return mode;
}

/* ---- The model. Reservations hold pages, and a page may hold small pieces. The newest reservation is tried first. */

enum { MOST = 1 << 14, SMALL_UNIT = 512, SMALL_LIMIT = 1 << 20 };
static const uint64_t ZONE = 33ULL << 40, LOWEST = 0x302000000;

struct span space_window(void)
{
    return (struct span){ZONE, UINT64_MAX - ZONE};
}

struct span space_mapping_zone(void)
{
    return (struct span){ZONE, 1ULL << 39};
}

struct level {
    struct span each[MOST];
    size_t count;
};

static struct level reservations, pages, shared_pages, pieces;

static void add(struct level *level, struct span span)
{
    assert_true(level->count < MOST);
    level->each[level->count++] = span;
}

static bool take_out(struct level *level, uint64_t start)
{
    for (size_t i = 0; i < level->count; i++) {
        if (level->each[i].start == start) {
            memmove(&level->each[i], &level->each[i + 1], (--level->count - i) * sizeof *level->each);
            return true;
        }
    }
    return false;
}

static const struct span *overlap(const struct level *level, struct span span)
{
    for (const struct span *each = level->each; each < level->each + level->count; each++)
        if (each->start < span_end(&span) && span.start < span_end(each))
            return each;
    return NULL;
}

static uint64_t first_fit(const struct level *outer, struct level *inner, size_t size)
{
    for (size_t i = outer->count; i-- > 0;) {
        struct span span = {outer->each[i].start, size};
        for (const struct span *taken = inner->each; taken < inner->each + inner->count; taken++)
            if (taken->start == span.start)
                span.start = span_end(taken);
        for (const struct span *taken; (taken = overlap(inner, span));)
            span.start = span_end(taken);
        if (span_end(&span) <= span_end(&outer->each[i])) {
            add(inner, span);
            return span.start;
        }
    }
    return 0;
}

static uint64_t take_pages(size_t size)
{
    uint64_t address = first_fit(&reservations, &pages, size);
    if (address)
        return address;
    size_t rounded = round_up(size, STEERING_RESERVATION), mapped = rounded + STEERING_RESERVATION - 4096;
    char *room = mmap(NULL, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *start = (char *)round_up((uint64_t)room, STEERING_RESERVATION);
    munmap(room, (size_t)(start - room));
    munmap(start + rounded, (size_t)(room + mapped - start) - rounded);
    add(&reservations, (struct span){(uint64_t)start, rounded});
    return first_fit(&reservations, &pages, size);
}

static CUresult allocate(CUdeviceptr *address, size_t size, unsigned flags)
{
    (void)flags;
    if (size > SMALL_LIMIT)
        *address = take_pages(round_up(size, STEERING_PAGE));
    while (size <= SMALL_LIMIT && !(*address = first_fit(&shared_pages, &pieces, round_up(size, SMALL_UNIT))))
        add(&shared_pages, (struct span){take_pages(STEERING_PAGE), STEERING_PAGE});
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address)
{
    if (take_out(&pieces, address)) {
        address = round_down(address, STEERING_PAGE);
        if (overlap(&pieces, (struct span){address, STEERING_PAGE}))
            return CUDA_SUCCESS;
        take_out(&shared_pages, address);
    }
    assert_true(take_out(&pages, address));
    const struct span reservation = *overlap(&reservations, (struct span){address, 1});
    if (!overlap(&pages, reservation) && take_out(&reservations, reservation.start))
        munmap((void *)reservation.start, reservation.size);
    return CUDA_SUCCESS;
}

static unsigned reserve_count;

static CUresult reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                        unsigned long long flags)
{
    (void)alignment, (void)flags;
    reserve_count++;
    if (!wanted && (*address = first_fit(&reservations, &pages, size)))
        return CUDA_SUCCESS;
    *address = wanted ? wanted : LOWEST;
    add(&reservations, (struct span){*address, round_up(size, STEERING_RESERVATION)});
    add(&pages, (struct span){*address, size});
    return CUDA_SUCCESS;
}

static CUresult unreserve(CUdeviceptr address, size_t size)
{
    (void)size;
    return release(address);
}

static void restart(void)
{
    steering_unplug();
    driver = (struct driver){.cuMemAllocManaged = allocate,
                             .cuMemFree_v2 = release,
                             .cuMemAddressReserve = reserve,
                             .cuMemAddressFree = unreserve};
    for (size_t i = 0; i < reservations.count; i++)
        munmap((void *)reservations.each[i].start, reservations.each[i].size);
    reservations.count = pages.count = shared_pages.count = pieces.count = 0;
}

/* ---- Tests */

static uint64_t allocate_steered(struct mapping_hint *hint, size_t size, bool plugs)
{
    struct steering steering;
    CUdeviceptr address;
    steering_begin(&steering, hint, plugs);
    allocate(&address, size, 0);
    steering_end(&steering);
    return address;
}

static void a_plugged_call_gets_its_address_whatever_came_before(void **state)
{
    (void)state;
    for (size_t earlier = 0; earlier < 40; earlier++) {
        restart();
        for (size_t i = 0; i < earlier; i++)
            take_pages((i % 3 + 1) * STEERING_PAGE);
        uint64_t address = allocate_steered(&(struct mapping_hint){.address = ZONE}, 3 << 20, true);
        assert_int_equal(address, ZONE);
        steering_unplug();
        assert_int_equal(pages.count, earlier + 1);
    }
}

static void each_page_is_plugged_only_once(void **state)
{
    (void)state;
    enum { CALLS = 80, PAGES = STEERING_RESERVATION / STEERING_PAGE };
    restart();
    reserve_count = 0;
    for (uint64_t at = ZONE; at < ZONE + 2UL * CALLS * STEERING_RESERVATION; at += 2UL * STEERING_RESERVATION)
        assert_int_equal(allocate_steered(&(struct mapping_hint){.address = at}, STEERING_PAGE, true), at);
    assert_in_range(reserve_count, CALLS, CALLS * PAGES);
}

static void a_reservation_lies_at_the_hint_unless_another_address_is_wanted(void **state)
{
    (void)state;
    restart();
    take_pages(STEERING_PAGE);
    struct mapping_hint hint = {.address = ZONE};
    struct steering steering;
    CUdeviceptr chosen, wanted;
    steering_begin(&steering, &hint, false);
    steering_reserve(&wanted, STEERING_PAGE, 0, LOWEST, 0);
    steering_reserve(&chosen, STEERING_PAGE, 0, 0, 0);
    steering_end(&steering);
    assert_int_equal(wanted, LOWEST);
    assert_int_equal(chosen, ZONE);
    assert_true(hint.size >= STEERING_RESERVATION);
}

static uint64_t replay(struct span wanted)
{
    struct trace trace = {0};
    struct job job = {.frame.type = OP_cuMemAllocManaged, .trace = &trace, .request.arguments[1] = wanted.size};
    struct fillers fillers;
    fillers_create(&fillers, &job, wanted.start);
    uint64_t address = allocate_steered(&trace.mapping, wanted.size, false);
    fillers_destroy(&fillers);
    return address;
}

static void the_allocations_that_are_left_get_their_addresses_again(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 40; seed++) {
        /* The model is slow to fill whole pages with small pieces. */
        const size_t sizes[] = {4, 600, 5000, seed ? 9000 : SMALL_LIMIT, 3 << 20, 9 << 20, 32 << 20, 64 << 20};
        static struct level live;
        unsigned random = seed;
        uint64_t next = ZONE;
        restart();
        live.count = 0;
        for (int step = 0; step < 24; step++) {
            struct mapping_hint hint = {.address = next};
            size_t size = sizes[rand_r(&random) % 8];
            add(&live, (struct span){allocate_steered(&hint, size, false), size});
            next = hint.address + hint.size;
            uint64_t victim = live.each[(size_t)rand_r(&random) % live.count].start;
            if (rand_r(&random) % 2 && take_out(&live, victim))
                release(victim);
        }
        restart();
        for (size_t i = 0; i < live.count; i++)
            assert_int_equal(replay(live.each[i]), live.each[i].start);
        assert_int_equal(pages.count - shared_pages.count + pieces.count, live.count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plugged_call_gets_its_address_whatever_came_before),
        cmocka_unit_test(each_page_is_plugged_only_once),
        cmocka_unit_test(a_reservation_lies_at_the_hint_unless_another_address_is_wanted),
        cmocka_unit_test(the_allocations_that_are_left_get_their_addresses_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
