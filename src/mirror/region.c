#include "mirror/region.h"

#include <stdlib.h>
#include <sys/mman.h>

/* A smaller twin comes from malloc, since a process may have only some 65,000 mappings. */
enum { MAPPED_TWIN = 256 << 10, PAGE = 4096 };

struct span region_core(struct span span)
{
    uint64_t first = round_up(span.start, BLOCK_SIZE), end = round_down(span_end(&span), BLOCK_SIZE);
    return (struct span){first, end > first ? end - first : 0};
}

/* A mapped twin has the same offset in a page as its region, so that blocks of it can be dropped. */
static uint8_t *create_twin(struct span lines)
{
    if (lines.size < MAPPED_TWIN)
        return calloc(1, lines.size);
    size_t offset = lines.start % PAGE;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint8_t *pages = mmap(NULL, offset + lines.size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return pages == MAP_FAILED ? NULL : pages + offset;
}

void region_destroy(struct region *region)
{
    if (region->flags & REGION_TRACKED)
        userfault_unwatch(region->core);
    size_t offset = region->lines.start % PAGE;
    if (region->lines.size < MAPPED_TWIN)
        free(region->twin);
    else if (region->twin)
        munmap(region->twin - offset, offset + region->lines.size);
    free(region->blocks);
    free(region);
}

/* A region that cannot be tracked is compared in full, which is only slower. */
static bool start_tracking(struct region *region)
{
    bool paged = region->flags & REGION_PAGED;
    if (!region->core.size || userfault_watch(region->core, paged) < 0) {
        region->flags &= ~REGION_TRACKED;
        return !paged;
    }
    /* The child of a fork would read zeros where pages are absent. It faults instead, as it does locally. */
    if (paged)
        return madvise((void *)region->core.start, region->core.size, MADV_DONTFORK) == 0;
    if (region->flags & REGION_UNSEEN)
        userfault_protect(region->core);
    return true;
}

struct region *region_create(struct span span, unsigned flags)
{
    struct region *region = calloc(1, sizeof *region);
    if (!region)
        return NULL;
    uint64_t first = round_down(span.start, LINE_SIZE);
    *region = (struct region){span, {first, round_up(span_end(&span), LINE_SIZE) - first}, .flags = flags};
    if (flags & REGION_PADDED)
        region->core = region_core((struct span){span.start, round_up(span.size, BLOCK_SIZE)});
    else if (flags & (REGION_TRACKED | REGION_PAGED))
        region->core = region_core(span);
    size_t count = region->core.size / BLOCK_SIZE;
    region->blocks = count ? calloc(count, sizeof *region->blocks) : NULL;
    region->twin = create_twin(region->lines);
    if (!region->twin || (count && !region->blocks) || (flags & REGION_TRACKED && !start_tracking(region))) {
        region_destroy(region);
        return NULL;
    }
    for (size_t i = 0; flags & REGION_PAGED && i < count; i++)
        region->blocks[i].state = BLOCK_ABSENT;
    return region;
}

void region_reset_blocks(struct region *region, struct span blocks, enum block_state state)
{
    madvise(region_twin(region, blocks.start), blocks.size, MADV_DONTNEED);
    for (uint64_t at = blocks.start; at < span_end(&blocks); at += BLOCK_SIZE) {
        struct block *block = region_block(region, at);
        block->state = state;
        block->received = block->idle_pages = 0;
    }
}
