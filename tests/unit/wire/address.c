/* A range that is opened holds zeros, whatever was there before. */
#include "wire/address.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { SIZE = 4 * ADDRESS_PAGE, STEP = ADDRESS_PAGE / 2, NEIGHBOUR = 16 };

static void every_range_is_zero_after_every_other(void **state)
{
    (void)state;
    static const uint8_t zeros[SIZE];
    uint8_t *zone = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct span neighbour = {(uint64_t)zone, NEIGHBOUR}, spans[64], *end = spans;
    assert_true(address_open(neighbour));
    zone[NEIGHBOUR - 1] = 9;
    for (size_t stop = STEP; stop <= SIZE; stop += STEP)
        for (size_t start = 0; start < stop; start += STEP)
            *end++ = (struct span){(uint64_t)zone + (start ? start : NEIGHBOUR), stop - (start ? start : NEIGHBOUR)};
    for (const struct span *earlier = spans; earlier < end; earlier++) {
        for (const struct span *later = spans; later < end; later++) {
            assert_true(address_open(*earlier));
            memset((void *)earlier->start, 7, earlier->size);
            address_close(*earlier);
            assert_true(address_open(*later));
            assert_memory_equal((void *)later->start, zeros, later->size);
            address_close(*later);
        }
    }
    assert_int_equal(zone[NEIGHBOUR - 1], 9);
    munmap(zone, SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_range_is_zero_after_every_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
