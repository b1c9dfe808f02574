/* NCCL's flags and stamps, between two copies of its memory. */
#include "mirror/flags.h"
#include "mirror/stamps.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

enum { PAGE_WORDS = FLAGS_PAGE_SIZE / sizeof(uint64_t), SLOT_WORDS = 64, BUFFER_WORDS = STAMPS_SLOTS * SLOT_WORDS };

static void counters_come_after_the_words_that_they_announce(void **state)
{
    (void)state;
    static uint64_t near[2 * PAGE_WORDS], far[2 * PAGE_WORDS];
    struct flags from = {.address = (uint64_t)near}, to = {.address = (uint64_t)far};
    struct flag_change changes[FLAGS_WORDS];
    near[0] = 1;
    near[PAGE_WORDS] = 2;
    near[PAGE_WORDS + 17] = UINT64_MAX;
    assert_int_equal(flags_scan(&from, changes), 3);
    assert_int_equal(changes[0].word, FLAGS_PAGE_WORDS + 17);
    assert_true(flags_apply(&to, changes, 3 * sizeof *changes));
    assert_memory_equal(near, far, sizeof near);
    assert_int_equal(flags_scan(&from, changes) + flags_scan(&to, changes), 0);
}

static void both_ends_may_write_one_word(void **state)
{
    (void)state;
    static uint64_t near[2 * PAGE_WORDS], far[2 * PAGE_WORDS];
    struct flags one = {.address = (uint64_t)near}, other = {.address = (uint64_t)far};
    struct flag_change there[FLAGS_WORDS], back[FLAGS_WORDS];
    near[16] = 7;
    far[16] = 9ULL << 32;
    assert_int_equal(flags_scan(&one, there), 1);
    assert_true(flags_apply(&other, there, sizeof *there));
    assert_int_equal(flags_scan(&other, back), 1);
    assert_int_equal(back[0].halves, FLAG_HIGH);
    assert_true(flags_apply(&one, back, sizeof *back));
    assert_true(near[16] == (9ULL << 32 | 7) && far[16] == near[16]);
}

static size_t carry(struct stamps *from, const struct stamps *to)
{
    struct stamp_run runs[STAMPS_SLOTS];
    size_t count = stamps_scan(from, runs);
    assert_true(stamps_apply(to, runs, count * sizeof *runs));
    return count;
}

static void stamps_cross_without_their_data_and_never_early(void **state)
{
    (void)state;
    static uint64_t near[BUFFER_WORDS], far[BUFFER_WORDS];
    uint64_t *slot = near + SLOT_WORDS, *copy = far + SLOT_WORDS;
    struct stamps from, to;
    stamps_init(&from, (struct span){(uint64_t)near, sizeof near}, STAMPS_NARROW);
    stamps_init(&to, (struct span){(uint64_t)far, sizeof far}, STAMPS_NARROW);
    assert_int_equal(carry(&from, &to), 0);
    slot[0] = slot[1] = slot[3] = 2ULL << 32 | 99;
    assert_int_equal(carry(&from, &to), 1);
    assert_true(copy[0] == 2ULL << 32 && copy[1] == copy[0] && !copy[2]);
    slot[2] = slot[0];
    assert_int_equal(carry(&from, &to), 1);
    assert_true(copy[3] == copy[0] && !copy[4]);
    slot[0] = 10ULL << 32;
    assert_int_equal(carry(&from, &to), 1);
    assert_true(copy[0] == slot[0] && copy[1] == 2ULL << 32);
}

static void a_run_ends_with_its_slot(void **state)
{
    (void)state;
    static uint64_t memory[BUFFER_WORDS];
    struct stamps stamps;
    struct stamp_run runs[STAMPS_SLOTS];
    stamps_init(&stamps, (struct span){(uint64_t)memory, sizeof memory}, STAMPS_WIDE);
    for (size_t i = 0; i < BUFFER_WORDS; i++)
        memory[i] = 5;
    assert_int_equal(stamps_scan(&stamps, runs), STAMPS_SLOTS);
    assert_int_equal(runs[STAMPS_SLOTS - 1].end, BUFFER_WORDS / 16);
    runs[0].end = BUFFER_WORDS / 16 + 1;
    assert_false(stamps_apply(&stamps, runs, sizeof *runs));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counters_come_after_the_words_that_they_announce),
        cmocka_unit_test(both_ends_may_write_one_word),
        cmocka_unit_test(stamps_cross_without_their_data_and_never_early),
        cmocka_unit_test(a_run_ends_with_its_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
