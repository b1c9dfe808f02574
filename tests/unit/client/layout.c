/* The layouts of NCCL's pinned memory that client/nccl/layout.h lists, and some that it refuses. Sizes are in pages. */
#include "client/nccl/layout.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

enum { PAGE = 4096, BLOCK = 100, ELSEWHERE = 1000, REFUSED = -1 };

static const struct example {
    int size;
    struct {
        int start, size;
        enum stamp_kind kind;
    } buffers[3];
    int flags;
} examples[] = {
    {12, {{0, 1, STAMPS_NARROW}, {1, 5, STAMPS_WIDE}, {6, 4, STAMPS_NONE}}, 10},
    {13, {{12, 1, STAMPS_NARROW}, {1, 5, STAMPS_WIDE}, {6, 4, STAMPS_NONE}}, 10},
    {2, {{ELSEWHERE, 8, STAMPS_NONE}}, 0},
    {3, {{0, 1, STAMPS_NARROW}, {ELSEWHERE, 8, STAMPS_NONE}}, 1},
    {3, {{2, 1, STAMPS_NARROW}, {ELSEWHERE, 8, STAMPS_NONE}}, 0},

    {0, {{ELSEWHERE, 8, STAMPS_NONE}}, REFUSED},
    {3, {{ELSEWHERE, 8, STAMPS_NONE}}, REFUSED},
    {2, {{-1, 2, STAMPS_NONE}}, REFUSED},
    {13, {{0, 1, STAMPS_NARROW}, {1, 5, STAMPS_WIDE}, {6, 4, STAMPS_NONE}}, REFUSED},
    {11, {{0, 1, STAMPS_NARROW}, {1, 5, STAMPS_WIDE}, {6, 4, STAMPS_NONE}}, REFUSED},
    {12, {{1, 5, STAMPS_NARROW}, {0, 1, STAMPS_WIDE}, {6, 4, STAMPS_NONE}}, REFUSED},
};

static int find_flags(const struct example *example)
{
    struct layout layout = {.block = {(uint64_t)BLOCK * PAGE, (uint64_t)example->size * PAGE}};
    for (size_t i = 0; i < 3 && example->buffers[i].size; i++) {
        enum stamp_kind kind;
        const struct span buffer = {(uint64_t)(BLOCK + example->buffers[i].start) * PAGE,
                                    (uint64_t)example->buffers[i].size * PAGE};
        if (!layout_add(&layout, buffer, &kind))
            return REFUSED;
        assert_int_equal(kind, example->buffers[i].kind);
    }
    return layout_is_complete(&layout) ? (int)(layout.flags / PAGE) - BLOCK : REFUSED;
}

static void the_flags_are_found_or_the_layout_is_refused(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++)
        if (find_flags(&examples[i]) != examples[i].flags)
            fail_msg("example %zu gives %d", i, find_flags(&examples[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_flags_are_found_or_the_layout_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
