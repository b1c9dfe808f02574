/* Hints on managed memory. It never moves on this device, so they are only checked and remembered. */
#include "cpu/core/device.h"
#include "cpu/core/region.h"
#include "cpu/stream/stream.h"

#include <stdlib.h>

enum location_kind { LOCATION_NONE, LOCATION_DEVICE, LOCATION_HOST };
enum hint { READ_MOSTLY, PREFERRED, PREFETCHED, ACCESSED_BY_DEVICE, ACCESSED_BY_HOST, HINT_COUNT };

struct pages {
    uint8_t (*hints)[HINT_COUNT];
    size_t count;
};

static CUresult find_pages(CUdeviceptr address, size_t size, struct pages *pages)
{
    struct region *region = region_find(address);
    REQUIRE(size && region && region->managed);
    TRY(region_check_range(address, size, false));
    size_t page = region_page_size(), origin = region->base / page;
    if (!region->advice)
        region->advice = calloc(region->size / page + 2, HINT_COUNT);
    if (!region->advice)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pages->hints = region->advice;
    pages->hints += address / page - origin;
    pages->count = (address + size - 1) / page - address / page + 1;
    return CUDA_SUCCESS;
}

static CUresult set_hint(CUdeviceptr address, size_t size, enum hint hint, uint8_t value)
{
    struct pages pages;
    TRY(find_pages(address, size, &pages));
    for (size_t i = 0; i < pages.count; i++)
        pages.hints[i][hint] = value;
    return CUDA_SUCCESS;
}

/* The hint's value if all the pages have the same, and otherwise 0. */
static uint8_t common_hint(const struct pages *pages, enum hint hint)
{
    for (size_t i = 1; i < pages->count; i++)
        if (pages->hints[i][hint] != pages->hints[0][hint])
            return 0;
    return pages->hints[0][hint];
}

static CUresult kind_of(CUmemLocation location, enum location_kind *kind)
{
    bool host = location.type >= CU_MEM_LOCATION_TYPE_HOST && location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
    *kind = host ? LOCATION_HOST : LOCATION_DEVICE;
    return host ? CUDA_SUCCESS : device_check_location(&location);
}

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUmemLocation location)
{
    CONTEXT_ENTER();
    enum location_kind kind;
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
        return set_hint(address, size, READ_MOSTLY, advice == CU_MEM_ADVISE_SET_READ_MOSTLY);
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
        TRY(kind_of(location, &kind));
        return set_hint(address, size, PREFERRED, kind);
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
        return set_hint(address, size, PREFERRED, LOCATION_NONE);
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
        TRY(kind_of(location, &kind));
        return set_hint(address, size, kind == LOCATION_HOST ? ACCESSED_BY_HOST : ACCESSED_BY_DEVICE,
                        advice == CU_MEM_ADVISE_SET_ACCESSED_BY);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUmemLocation location, unsigned flags, CUstream stream)
{
    STREAM_ENTER_WORK(stream);
    REQUIRE(flags == 0);
    enum location_kind kind;
    TRY(kind_of(location, &kind));
    return set_hint(address, size, PREFETCHED, kind);
}

CUresult cuStreamAttachMemAsync(CUstream stream, CUdeviceptr address, size_t size, unsigned flags)
{
    STREAM_ENTER_WORK(stream);
    const struct region *region = region_find(address);
    REQUIRE(region && region->managed && region->base == address && (size == 0 || size == region->size));
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
            (flags == CU_MEM_ATTACH_SINGLE && !stream_is_legacy(stream)));
    return capture_forbid(stream);
}

static void list_accessors(const struct pages *pages, int *devices, size_t capacity)
{
    size_t count = 0;
    if (common_hint(pages, ACCESSED_BY_DEVICE))
        devices[count++] = 0;
    if (common_hint(pages, ACCESSED_BY_HOST) && count < capacity)
        devices[count++] = CU_DEVICE_CPU;
    while (count < capacity)
        devices[count++] = CU_DEVICE_INVALID;
}

CUresult cuMemRangeGetAttribute(void *data, size_t data_size, CUmem_range_attribute attribute, CUdeviceptr address,
                                size_t size)
{
    static const int ids[] = {CU_DEVICE_INVALID, 0, CU_DEVICE_CPU};
    static const int types[] = {CU_MEM_LOCATION_TYPE_INVALID, CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_LOCATION_TYPE_HOST};
    static const int truth[] = {0, 1};
    static const struct {
        enum hint hint;
        const int *answers;
    } queries[] = {
        [CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY] = {READ_MOSTLY, truth},
        [CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION] = {PREFERRED, ids},
        [CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID] = {PREFERRED, ids},
        [CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE] = {PREFERRED, types},
        [CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION] = {PREFETCHED, ids},
        [CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID] = {PREFETCHED, ids},
        [CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE] = {PREFETCHED, types},
    };
    CONTEXT_ENTER();
    REQUIRE(data && data_size && data_size % sizeof(int) == 0);
    struct pages pages;
    TRY(find_pages(address, size, &pages));
    if (attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
        list_accessors(&pages, data, data_size / sizeof(int));
        return CUDA_SUCCESS;
    }
    REQUIRE(data_size == sizeof(int) && attribute < sizeof queries / sizeof *queries && queries[attribute].answers);
    *(int *)data = queries[attribute].answers[common_hint(&pages, queries[attribute].hint)];
    return CUDA_SUCCESS;
}

CUresult cuMemRangeGetAttributes(void **data, size_t *data_sizes, CUmem_range_attribute *attributes, size_t count,
                                 CUdeviceptr address, size_t size)
{
    REQUIRE(data && data_sizes && attributes && count);
    for (size_t i = 0; i < count; i++)
        TRY(cuMemRangeGetAttribute(data[i], data_sizes[i], attributes[i], address, size));
    return CUDA_SUCCESS;
}
