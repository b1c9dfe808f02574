/* One end of a mirror. */
#include "mirror/mirror.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { SIZE = 1 << 20, MOST_LINES = 64 };

static struct mirror_line sent[MOST_LINES];
static size_t sent_count;
static uint8_t *memory;
static struct mirror mirror;

static void keep(struct mirror *from, const struct mirror_line *lines, size_t count)
{
    (void)from;
    assert_true(sent_count + count <= MOST_LINES);
    memcpy(sent + sent_count, lines, count * sizeof *lines);
    sent_count += count;
}

static size_t collect(void)
{
    sent_count = 0;
    mirror_collect(&mirror, MIRROR_ALL);
    return sent_count;
}

static int set_up(void **state)
{
    (void)state;
    mirror.send = keep;
    memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED;
}

static int tear_down(void **state)
{
    (void)state;
    return !mirror_remove(&mirror, (uint64_t)memory + 10).size || munmap(memory, SIZE);
}

static void only_changed_bytes_within_the_region_go(void **state)
{
    (void)state;
    assert_int_equal(mirror_add(&mirror, (uint64_t)memory + 10, 20, 0), 0);
    memory[9] = memory[10] = memory[29] = memory[30] = 1;
    assert_int_equal(collect(), 1);
    assert_int_equal(sent[0].changed, 1 << 10 | 1 << 29);
    assert_int_equal(collect(), 0);
}

static void the_other_end_neither_undoes_a_neighbour_nor_hears_an_echo(void **state)
{
    (void)state;
    assert_int_equal(mirror_add(&mirror, (uint64_t)memory + 1, 100, 0), 0);
    memory[2] = 7;
    mirror_apply(&mirror, &(struct mirror_line){(uint64_t)memory, 1 << 0 | 1 << 3, {5, 5, 5, 5}}, 1);
    assert_memory_equal(memory, "\0\0\7\5", 4);
    assert_int_equal(collect(), 1);
    assert_int_equal(sent[0].changed, 1 << 2);
}

static void any_bytes_of_a_word_land_and_no_others(void **state)
{
    (void)state;
    assert_int_equal(mirror_add(&mirror, (uint64_t)memory, 64, 0), 0);
    for (unsigned bytes = 1; bytes < 256; bytes++) {
        struct mirror_line line = {(uint64_t)memory, bytes << 8, "........abcdefgh"};
        memset(memory, '-', 64);
        mirror_apply(&mirror, &line, 1);
        for (unsigned i = 0; i < 64; i++)
            assert_int_equal(memory[i], line.changed >> i & 1 ? line.bytes[i] : '-');
    }
}

static void a_flag_goes_after_its_data(void **state)
{
    (void)state;
    assert_int_equal(mirror_add(&mirror, (uint64_t)memory, 4096, 0), 0);
    memset(memory + 1024, 9, 256);
    memory[0] = 1;
    assert_int_equal(collect(), 5);
    assert_int_equal(sent[4].address, (uint64_t)memory);
}

static void a_large_region_sees_what_the_kernel_writes(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(mirror_add(&mirror, (uint64_t)memory, SIZE, MIRROR_CPU_WRITES), 0);
    assert_int_equal(collect(), 0);
    assert_true(pipe(ends) == 0 && write(ends[1], "x", 1) == 1 && read(ends[0], memory + SIZE / 2, 1) == 1);
    assert_int_equal(collect(), 1);
    assert_int_equal(sent[0].address, (uint64_t)memory + SIZE / 2);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_changed_bytes_within_the_region_go, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_other_end_neither_undoes_a_neighbour_nor_hears_an_echo, set_up, tear_down),
        cmocka_unit_test_setup_teardown(any_bytes_of_a_word_land_and_no_others, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_flag_goes_after_its_data, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_large_region_sees_what_the_kernel_writes, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
