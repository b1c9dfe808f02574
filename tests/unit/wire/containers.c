/* The hash map, the set of spans and the table of handles. */
#include "base/map.h"
#include "base/spans.h"
#include "wire/handle.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

static void a_map_agrees_with_an_array(void **state)
{
    (void)state;
    enum { KEYS = 700 };
    uint64_t model[KEYS] = {0};
    struct map map = {0};
    for (uint64_t step = 1; step < 50000; step++) {
        uint64_t random = hash_mix(0, step), key = 1 + random % (KEYS - 1);
        model[key] = random >> 32 & 1 ? step : 0;
        if (model[key])
            assert_true(map_put(&map, key << 12, step));
        else
            map_remove(&map, key << 12);
        for (key = 1; step % 500 == 0 && key < KEYS; key++)
            assert_int_equal(map_get(&map, key << 12), model[key]);
    }
    map_fini(&map);
}

static void spans_touch_but_do_not_overlap(void **state)
{
    (void)state;
    struct spans spans = {0};
    struct span high = {300, 100}, low = {100, 100}, middle = {200, 50};
    assert_true(spans_add(&spans, &high) && spans_add(&spans, &low) && spans_add(&spans, &middle));
    assert_false(spans_add(&spans, &(struct span){249, 2}));
    assert_ptr_equal(spans_find(&spans, 199, 1000), &low);
    assert_null(spans_find(&spans, 250, 50));
    struct span gap = spans_gap(&spans, (struct span){150, 1000});
    assert_true(gap.start == 250 && gap.size == 50);
    assert_int_equal(spans_gap(&spans, (struct span){100, 150}).size, 0);
    spans_remove(&spans, &low);
    assert_ptr_equal(spans_find(&spans, 0, 1000), &middle);
    buffer_reset(&spans.members, 0);
}

static uint64_t handle_of(const void *entry)
{
    assert_non_null(entry);
    return ((const struct handle_entry *)entry)->handle;
}

static void a_stale_handle_finds_nothing(void **state)
{
    (void)state;
    static struct handle_table table = {.entry_size = sizeof(struct handle_entry), .index_count = 1};
    void *entry = handle_pick(&table, KIND_EVENT);
    uint64_t stale = handle_of(entry);
    assert_null(handle_pick(&table, KIND_EVENT));
    handle_release(&table, entry);
    uint64_t live = handle_of(handle_pick(&table, KIND_EVENT));
    assert_int_equal(handle_index(live), handle_index(stale));
    assert_null(handle_find(&table, stale));
    assert_non_null(handle_find(&table, live));
    assert_false(handle_fits(live, KIND_STREAM));
}

static void only_the_other_ends_handles_can_be_claimed(void **state)
{
    (void)state;
    static struct handle_table one = {.entry_size = sizeof(struct handle_entry), .index_count = 8};
    static struct handle_table other = {.entry_size = sizeof(struct handle_entry), .first_index = 8, .index_count = 8};
    void *entry = handle_pick(&one, KIND_STREAM);
    uint64_t handle = handle_of(entry);
    assert_non_null(handle_claim(&other, handle));
    assert_null(handle_claim(&other, handle));
    handle_release(&one, entry);
    assert_null(handle_claim(&one, handle));
    assert_null(handle_claim(&other, 16));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array),
        cmocka_unit_test(spans_touch_but_do_not_overlap),
        cmocka_unit_test(a_stale_handle_finds_nothing),
        cmocka_unit_test(only_the_other_ends_handles_can_be_claimed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
