/* One end of a mirror. */
#include "mirror/mirror.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cmocka.h>

enum { SIZE = 2 * BLOCK_SIZE, PAGE = 4096 };

static uint8_t *mapping, *memory;
static struct mirror mirror;

static void keep(struct mirror *unused)
{
    (void)unused;
}

static size_t scan(void)
{
    lines_clear(&mirror.found);
    mirror_scan(&mirror, MIRROR_ALL);
    return mirror.found.count;
}

static struct region *add(size_t offset, size_t size, unsigned flags)
{
    struct region *region = mirror_add(&mirror, (struct span){(uint64_t)memory + offset, size}, flags);
    assert_non_null(region);
    return region;
}

static int set_up(void **state)
{
    (void)state;
    mirror.send_part = keep;
    mapping = mmap(NULL, SIZE + BLOCK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memory = (uint8_t *)round_up((uint64_t)mapping, BLOCK_SIZE);
    return mapping == MAP_FAILED;
}

static int tear_down(void **state)
{
    (void)state;
    mirror_remove(&mirror, (uint64_t)memory + 10);
    return spans_count(&mirror.regions) || munmap(mapping, SIZE + BLOCK_SIZE);
}

static void only_changed_bytes_within_the_region_go(void **state)
{
    (void)state;
    add(10, 20, 0);
    memory[9] = memory[10] = memory[29] = memory[30] = 1;
    assert_int_equal(scan(), 1);
    assert_int_equal(mirror.found.items[0].changed, 1 << 10 | 1 << 29);
    assert_int_equal(scan(), 0);
}

static void the_other_end_neither_undoes_a_neighbour_nor_hears_an_echo(void **state)
{
    (void)state;
    add(1, 100, 0);
    memory[2] = 7;
    assert_int_equal(mirror_apply(&mirror, &(struct line){(uint64_t)memory, 1 << 0 | 1 << 3, {5, 5, 5, 5}}, 1), 0);
    assert_memory_equal(memory, "\0\0\7\5", 4);
    assert_int_equal(scan(), 1);
    assert_int_equal(mirror.found.items[0].changed, 1 << 2);
}

static void a_byte_that_both_ends_changed_is_a_conflict(void **state)
{
    (void)state;
    add(0, 64, 0);
    memory[19] = 1;
    struct line same = {(uint64_t)memory, 1 << 19, {[19] = 1}};
    assert_int_equal(mirror_apply(&mirror, &same, 1), (uint64_t)memory + 19);
}

static void any_bytes_of_a_word_land_and_no_others(void **state)
{
    (void)state;
    add(0, 64, 0);
    for (unsigned bytes = 1; bytes < 256; bytes++) {
        struct line line = {(uint64_t)memory, bytes << 8, "........abcdefgh"};
        memset(memory, '-', 64);
        mirror_apply(&mirror, &line, 1);
        for (unsigned i = 0; i < 64; i++)
            assert_int_equal(memory[i], line.changed >> i & 1 ? line.bytes[i] : '-');
    }
}

static void one_word_is_told_from_more(void **state)
{
    (void)state;
    struct line line = {.changed = 0x8100};
    assert_true(lines_are_one_word(&(struct lines){&line, 1, 1, false}));
    line.changed = 0x180;
    assert_false(lines_are_one_word(&(struct lines){&line, 1, 1, false}));
}

static void a_flag_can_be_put_after_its_data(void **state)
{
    (void)state;
    add(0, PAGE, 0);
    memset(memory + 1024, 9, 256);
    memory[0] = 1;
    assert_int_equal(scan(), 5);
    assert_int_equal(lines_put_flags_last(&mirror.found), 2);
    assert_int_equal(mirror.found.items[2].address, (uint64_t)memory);
}

static void foreign_memory_may_have_holes(void **state)
{
    (void)state;
    add(0, 3UL * PAGE, REGION_FOREIGN);
    memory[0] = memory[2L * PAGE] = 1;
    assert_int_equal(munmap(memory + PAGE, PAGE), 0);
    assert_int_equal(scan(), 2);
    assert_int_equal(mirror_apply(&mirror, &(struct line){(uint64_t)memory + PAGE, 1, {1}}, 1), 0);
}

/* ---- Tracking */

static void count_pages(void *count, struct span run)
{
    *(size_t *)count += run.size / PAGE;
}

static size_t written_pages(size_t offset)
{
    size_t count = 0;
    assert_int_equal(userfault_visit_written((struct span){(uint64_t)memory + offset, BLOCK_SIZE}, count_pages, &count),
                     0);
    return count;
}

static void a_tracked_region_sees_what_a_system_call_writes(void **state)
{
    (void)state;
    if (!userfault_level())
        skip();
    int ends[2];
    add(0, SIZE, REGION_TRACKED | REGION_UNSEEN);
    assert_int_equal(scan(), 0);
    assert_true(pipe(ends) == 0 && write(ends[1], "x", 1) == 1 && read(ends[0], memory + SIZE / 2, 1) == 1);
    assert_int_equal(written_pages(0) + written_pages(BLOCK_SIZE), 1);
    assert_int_equal(scan(), 1);
    assert_int_equal(mirror.found.items[0].address, (uint64_t)memory + SIZE / 2);
    close(ends[0]);
    close(ends[1]);
}

/* vmsplice takes a plain reference to a page, as direct I/O on NFS does. */
static void a_block_is_protected_only_once_no_page_of_it_is_referenced(void **state)
{
    (void)state;
    if (!userfault_level())
        skip();
    int ends[2];
    memset(memory, 1, SIZE);
    add(0, SIZE, REGION_TRACKED);
    if (!userfault_protect_if_unreferenced((uint64_t)memory))
        skip();
    assert_int_equal(pipe(ends), 0);
    /* Once for small pages, and once for a huge one. */
    for (int huge = 0; huge < 2; huge++) {
        if (huge)
            assert_true(userfault_populate((struct span){(uint64_t)memory + BLOCK_SIZE, BLOCK_SIZE}) &&
                        madvise(memory + BLOCK_SIZE, BLOCK_SIZE, 25 /* MADV_COLLAPSE */) == 0);
        assert_int_equal(vmsplice(ends[1], &(struct iovec){memory + BLOCK_SIZE + 5L * PAGE, 1}, 1, 0), 1);
        assert_false(userfault_protect_if_unreferenced((uint64_t)memory + BLOCK_SIZE));
        assert_int_equal(written_pages(BLOCK_SIZE), BLOCK_SIZE / PAGE);
        assert_int_equal(read(ends[0], &(char){0}, 1), 1);
    }
    for (int i = 0; i < 10; i++)
        scan();
    assert_int_equal(written_pages(BLOCK_SIZE), 0);
    close(ends[0]);
    close(ends[1]);
}

static void pages_of_zeros_are_protected_too(void **state)
{
    (void)state;
    if (!userfault_level())
        skip();
    memset(memory, 1, BLOCK_SIZE);
    add(0, SIZE, REGION_TRACKED);
    if (!userfault_protect_if_unreferenced((uint64_t)memory))
        skip();
    assert_true(userfault_protect_if_unreferenced((uint64_t)memory + BLOCK_SIZE));
    memory[BLOCK_SIZE + 3 * PAGE] = 1;
    assert_int_equal(written_pages(BLOCK_SIZE), 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_changed_bytes_within_the_region_go),
        TEST(the_other_end_neither_undoes_a_neighbour_nor_hears_an_echo),
        TEST(a_byte_that_both_ends_changed_is_a_conflict),
        TEST(any_bytes_of_a_word_land_and_no_others),
        TEST(one_word_is_told_from_more),
        TEST(a_flag_can_be_put_after_its_data),
        TEST(foreign_memory_may_have_holes),
        TEST(a_tracked_region_sees_what_a_system_call_writes),
        TEST(a_block_is_protected_only_once_no_page_of_it_is_referenced),
        TEST(pages_of_zeros_are_protected_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
