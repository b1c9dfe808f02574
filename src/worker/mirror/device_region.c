#include "worker/mirror/device_region.h"

#include "account/account.h"
#include "base/log.h"
#include "mirror/region.h"
#include "wire/address.h"
#include "worker/core/driver.h"

#include <stdlib.h>
#include <sys/param.h>

/* Pinned memory takes no device memory locally. So that a program seldom misses what the mirror takes for it, that is
 * at most this part of the lease's memory. */
enum { PINNED_PART = 16 };

enum { ABSENT = 1, CHARGED = 2 };

struct device_region {
    struct span span;
    struct span core; /* empty unless it is paged */
    CUdeviceptr twin; /* managed memory, so that every context reaches it and its absent blocks take no room */
    CUdeviceptr slot; /* for pinned memory, the addresses that the driver has reserved */
    size_t mapped;    /* of those */
    uint64_t charged;
    bool pinned;
    uint8_t blocks[]; /* ABSENT and CHARGED, for each block of the core */
};

static struct spans regions;
static _Atomic uint64_t pinned_bytes;

static uint8_t *block_of(struct device_region *region, uint64_t address)
{
    uint64_t offset = address - region->core.start;
    return offset < region->core.size ? &region->blocks[offset / BLOCK_SIZE] : NULL;
}

static size_t line_bytes(const struct device_region *region)
{
    return round_up(region->span.size, LINE_SIZE);
}

/* ---- Adding and removing */

static bool pinned_fits(uint64_t bytes)
{
    size_t total = 0;
    driver.cuDeviceTotalMem_v2(&total, 0);
    account_adjust_memory(0, &(uint64_t){0}, &total);
    return pinned_bytes + bytes <= total / PINNED_PART;
}

/* The driver reserves only addresses that the process has not mapped, so the slot is unmapped first. */
static CUresult map_slot(struct device_region *region)
{
    struct span slot = address_slot(region->span);
    size_t size = round_up(region->span.size, BLOCK_SIZE);
    const CUmemLocation device = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
    CUmemGenericAllocationHandle memory;
    munmap((void *)slot.start, slot.size);
    CUresult result = driver.cuMemAddressReserve(&region->slot, size, 0, region->span.start, 0);
    if (!result && region->slot != region->span.start) {
        log_info("the driver reserved %#llx when asked for %#lx.", region->slot, region->span.start);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result || (result = driver.cuMemCreate(&memory, size, &properties, 0)))
        return result;
    result = driver.cuMemMap(region->slot, size, 0, memory, 0);
    region->mapped = result ? 0 : size;
    driver.cuMemRelease(memory);
    const CUmemAccessDesc access = {device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return result ? result : driver.cuMemSetAccess(region->slot, size, &access, 1);
}

void device_region_destroy(struct device_region *region)
{
    if (!region)
        return;
    if (region->mapped)
        driver.cuMemUnmap(region->slot, region->mapped);
    if (region->slot)
        driver.cuMemAddressFree(region->slot, round_up(region->span.size, BLOCK_SIZE));
    if (region->pinned) {
        address_reserve(address_slot(region->span));
        pinned_bytes -= region->charged;
    }
    if (region->twin)
        driver.cuMemFree_v2(region->twin);
    account_refund(0, region->charged);
    free(region);
}

struct device_region *device_region_create(struct span span, enum device_region_kind kind)
{
    struct span core = kind == DEVICE_REGION_PAGED ? region_core(span) : (struct span){0};
    bool pinned = kind == DEVICE_REGION_PINNED;
    uint64_t bytes = pinned ? 2 * round_up(span.size, BLOCK_SIZE) : span.size - core.size;
    struct device_region *region = span.start % LINE_SIZE ? NULL : malloc(sizeof *region + core.size / BLOCK_SIZE);
    if (!region || (pinned && !pinned_fits(bytes)) || !account_charge(0, bytes)) {
        free(region);
        return NULL;
    }
    *region = (struct device_region){.span = span, .core = core, .pinned = pinned, .charged = bytes};
    memset(region->blocks, ABSENT, core.size / BLOCK_SIZE);
    pinned_bytes += pinned ? bytes : 0;
    CUresult result = pinned ? map_slot(region) : CUDA_SUCCESS;
    if (!result)
        result = driver.cuMemAllocManaged(&region->twin, line_bytes(region), CU_MEM_ATTACH_GLOBAL);
    if (!result)
        return region;
    log_info("the memory at %#lx cannot be mirrored on the GPU (error %d), and is compared more slowly.", span.start,
             result);
    device_region_destroy(region);
    return NULL;
}

bool device_region_insert(struct engine *engine, struct device_region *region)
{
    uint64_t start = region->span.start, size = line_bytes(region);
    uint64_t head = region->core.size ? region->core.start - start : 0, tail = head + region->core.size;
    return !engine_clear(engine, region->twin, head) && !engine_clear(engine, region->twin + tail, size - tail) &&
           !engine_clear(engine, start, region->pinned ? size : 0) && spans_add(&regions, &region->span);
}

struct device_region *device_region_take(uint64_t address)
{
    struct device_region *region = spans_find(&regions, address, 1);
    if (region)
        spans_remove(&regions, &region->span);
    return region;
}

bool device_regions_exist(void)
{
    return spans_count(&regions) != 0;
}

/* A page fault has no way to fail, so a block's twin is charged even beyond the lease's limit. */
CUresult device_region_set_present(struct engine *engine, struct span blocks, bool present)
{
    struct device_region *region = spans_find(&regions, blocks.start, 1);
    if (!region || !region_has_blocks(region->core, blocks))
        return CUDA_SUCCESS;
    for (uint64_t at = blocks.start; at < span_end(&blocks); at += BLOCK_SIZE) {
        uint8_t *block = block_of(region, at);
        if (present && !(*block & CHARGED)) {
            account_overdraw(0, BLOCK_SIZE);
            region->charged += BLOCK_SIZE;
        }
        *block = present ? CHARGED : *block | ABSENT;
    }
    return present ? engine_clear(engine, region->twin + (blocks.start - region->span.start), blocks.size)
                   : CUDA_SUCCESS;
}

bool device_region_is_present(uint64_t block)
{
    struct device_region *region = spans_find(&regions, block, 1);
    const uint8_t *state = region ? block_of(region, block) : NULL;
    return state && !(*state & ABSENT);
}

/* ---- Scanning */

static void add_run(struct buffer *runs, const struct device_region *region, uint64_t start, uint64_t end)
{
    struct run run = {start, region->twin + (start - region->span.start), end - start};
    struct run *last = runs->size ? (struct run *)(runs->bytes + runs->size) - 1 : NULL;
    if (last && last->address + last->size == run.address && last->twin + last->size == run.twin)
        last->size += run.size;
    else
        buffer_append(runs, &run, sizeof run);
}

static void list_runs(struct span span, struct buffer *runs)
{
    for (size_t i = 0; i < spans_count(&regions); i++) {
        struct device_region *region = spans_at(&regions, i);
        uint64_t end = MIN(region->span.start + line_bytes(region), round_up(span_end(&span), LINE_SIZE));
        for (uint64_t at = MAX(region->span.start, span.start), next; at < end; at = next) {
            const uint8_t *block = block_of(region, at);
            next = region->core.size ? MIN(round_up(at + 1, BLOCK_SIZE), end) : end;
            if (!block || !(*block & ABSENT))
                add_run(runs, region, at, next);
        }
    }
}

/* A device that writes faster than the lines are sent would keep this going for ever, so it stops when it has had
 * time to find every line once. */
static CUresult scan_runs(struct engine *engine, const struct run *runs, unsigned run_count,
                          const struct meanwhile *meanwhile, void (*take)(const struct line *lines, size_t count))
{
    uint64_t left = 0;
    for (unsigned i = 0; i < run_count; i++)
        left += runs[i].size / LINE_SIZE;
    for (size_t count;; left -= count) {
        const struct line *lines;
        CUresult result = engine_compare(engine, runs, run_count, meanwhile, &lines, &count);
        if (count)
            take(lines, count);
        if (result || count < ENGINE_MOST_LINES || count > left)
            return result;
    }
}

CUresult device_regions_scan(struct engine *engine, struct span span, const struct meanwhile *meanwhile,
                             void (*take)(const struct line *lines, size_t count))
{
    static struct buffer list;
    list.size = 0;
    list_runs(span, &list);
    const struct run *runs = (const struct run *)list.bytes;
    size_t count = list.size / sizeof *runs;

    CUresult result = list.failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
    for (; !result && count > ENGINE_MOST_RUNS; count -= ENGINE_MOST_RUNS, runs += ENGINE_MOST_RUNS)
        result = scan_runs(engine, runs, ENGINE_MOST_RUNS, NULL, take);
    return result || (!count && !meanwhile) ? result : scan_runs(engine, runs, count, meanwhile, take);
}

/* ---- Applying */

static struct device_region *region_of(const struct line *line)
{
    struct device_region *region = spans_find(&regions, line_address(line), 1);
    const uint8_t *block = region ? block_of(region, line_address(line)) : NULL;
    return block && *block & ABSENT ? NULL : region;
}

bool device_regions_touched(const struct line *lines, size_t count)
{
    for (size_t i = 0; device_regions_exist() && i < count; i++)
        if (region_of(&lines[i]))
            return true;
    return false;
}

void device_regions_patch(struct patches *patches, const struct line *line)
{
    const struct device_region *region = region_of(line);
    uint64_t address = line_address(line);
    if (region)
        patches_add(patches, line, region_mask(region->span, address), region->twin + (address - region->span.start),
                    NULL);
}
