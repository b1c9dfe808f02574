/* Finding and steering a kernels' heap. The numbers are those that NVIDIA's driver 580 has given on an H100. */
#include "worker/addresses/heaps.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/space.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { MAP = 33, FREE = 34, STREAMS_IN_PAGE = 32 };

#define HEAP ((struct span){0x205400000, 0xa00000})
#define CONTEXT ((CUcontext)8)

struct driver driver;
void (*driver_watch_heaps)(uint64_t address, void (*tell)(struct heap_report report));

CUcontext context_enter(CUcontext context)
{
    return context;
}

CUcontext context_entered(void)
{
    return CONTEXT;
}

uint64_t space_heaps(void)
{
    return 0;
}

static CUresult get_limit(size_t *value, CUlimit limit)
{
    (void)limit;
    *value = 8 << 20;
    return CUDA_SUCCESS;
}

static void a_heap_is_the_low_mapping_that_fits_its_limit(void **state)
{
    (void)state;
    driver.cuCtxGetLimit = get_limit;
    heaps_note_request(MAP, (struct span){0x200800000, 0x3800000});
    heaps_note_request(MAP, (struct span){0x7fd402000000, HEAP.size});
    assert_int_equal(heaps_find(CONTEXT).bytes.size, 0);
    heaps_take_news();
    heaps_note_request(MAP, HEAP);
    heaps_note_request(MAP, (struct span){HEAP.start + HEAP.size, HEAPS_PAGE});
    assert_true(heaps_take_news());
    assert_false(heaps_take_news());
    assert_int_equal(heaps_find(CONTEXT).bytes.start, HEAP.start);
    assert_int_equal(heaps_find((CUcontext)16).bytes.size, 0);
    heaps_note_request(FREE, (struct span){HEAP.start, 0});
    assert_int_equal(heaps_find(CONTEXT).bytes.size, 0);
    heaps_note_request(FREE, (struct span){HEAP.start + HEAP.size, HEAPS_PAGE});
}

static void only_pages_of_the_contexts_code_that_are_still_mapped_are_listed(void **state)
{
    (void)state;
    const struct object own = {.serial = 5}, other = {.serial = 6};
    const struct object *loading[] = {&other, &own, &own, NULL};
    const uint64_t first = 0x7f3108600000;
    for (uint64_t i = 0; i < 4; i++) {
        heaps_watch_load(loading[i]);
        heaps_note_request(MAP, (struct span){first + i * HEAPS_PAGE, HEAPS_PAGE});
    }
    heaps_note_request(FREE, (struct span){first, 2ULL * HEAPS_PAGE});
    struct buffer pages = {0};
    heaps_list_pages(&own, &pages);
    assert_int_equal(pages.size, sizeof(uint64_t));
    assert_int_equal(*(uint64_t *)pages.bytes, first + 2ULL * HEAPS_PAGE);
    free(pages.bytes);
}

static void heads_are_told_from_pointers(void **state)
{
    (void)state;
    static uint64_t page[HEAPS_PAGE / 8] = {0x205908180, 0x205908190, 0x2059081a0, 0x205bff90000000a};
    static const uint64_t words[8] = {0xb80, 0x20575ac00000b82, 0, 0x205400000000286};
    struct span heads;
    assert_int_equal(heaps_search_page(HEAP, 0x1000, page, &heads), 0);
    memcpy(page + 16, words, sizeof words);
    assert_int_equal(heaps_search_page(HEAP, 0x1000, page, &heads), 1);
    assert_int_equal(heads.start, 0x1080);
    assert_int_equal(heads.size, sizeof words);
    memcpy(page + HEAPS_PAGE / 8 - 8, words, sizeof words);
    assert_int_equal(heaps_search_page(HEAP, 0x1000, page, &heads), 2);
}

static uint64_t top = 0x205400000;
static size_t streams, events;

static CUresult create_stream(CUstream *stream, unsigned flags, int priority)
{
    (void)flags, (void)priority;
    if (++streams % STREAMS_IN_PAGE == 0)
        heaps_note_request(MAP, (struct span){(top += HEAPS_PAGE) - HEAPS_PAGE, HEAPS_PAGE});
    *stream = (CUstream)8;
    return CUDA_SUCCESS;
}

static CUresult destroy_stream(CUstream stream)
{
    (void)stream;
    streams--;
    return CUDA_SUCCESS;
}

static CUresult create_event(CUevent *event, unsigned flags)
{
    (void)flags;
    *event = (CUevent)++events;
    return CUDA_SUCCESS;
}

static CUresult destroy_event(CUevent event)
{
    (void)event;
    events--;
    return CUDA_SUCCESS;
}

static void the_low_zone_is_filled_up_to_the_heap(void **state)
{
    (void)state;
    driver.cuStreamCreateWithPriority = create_stream;
    driver.cuStreamDestroy_v2 = destroy_stream;
    driver.cuEventCreate = create_event;
    driver.cuEventDestroy_v2 = destroy_event;
    struct buffer fillers = {0};
    heaps_begin_steering(0x205a00000, &fillers);
    assert_int_equal(top, 0x205a00000);
    heaps_end_steering(&fillers);
    assert_int_equal(streams + events, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_heap_is_the_low_mapping_that_fits_its_limit),
        cmocka_unit_test(only_pages_of_the_contexts_code_that_are_still_mapped_are_listed),
        cmocka_unit_test(heads_are_told_from_pointers),
        cmocka_unit_test(the_low_zone_is_filled_up_to_the_heap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
