#include "client/nccl/layout.h"

#include "mirror/flags.h"
#include "wire/network.h"

static bool add_first(struct layout *layout, struct span buffer, bool is_inside)
{
    const struct span block = layout->block;
    uint64_t used = FLAGS_SIZE + (is_inside ? buffer.size : 0);
    if (block.size < used || (block.size | buffer.size) % sizeof(uint64_t))
        return false;
    bool is_last = is_inside && span_end(&buffer) == span_end(&block);
    uint64_t start = is_inside && block.size > used ? block.start + buffer.size : block.start;
    layout->flags = (is_last ? buffer.start : span_end(&block)) - FLAGS_SIZE;
    layout->room = (struct span){start, block.size > used ? layout->flags - start : 0};
    return is_inside ? (is_last || buffer.start == block.start) && start <= layout->flags : block.size == used;
}

static bool add_next(struct layout *layout, struct span buffer, bool is_inside)
{
    if (!is_inside)
        return !layout->room.size;
    if (buffer.start != layout->room.start || buffer.size > layout->room.size)
        return false;
    layout->room = (struct span){span_end(&buffer), layout->room.size - buffer.size};
    return true;
}

bool layout_add(struct layout *layout, struct span buffer, enum stamp_kind *kind)
{
    static const enum stamp_kind kinds[NETWORK_BUFFERS] = {STAMPS_NARROW, STAMPS_WIDE, STAMPS_NONE};
    bool is_inside = span_overlaps(buffer, layout->block);
    if (layout->count == NETWORK_BUFFERS || !(layout->count ? add_next : add_first)(layout, buffer, is_inside))
        return false;
    *kind = is_inside ? kinds[layout->count] : STAMPS_NONE;
    layout->count++;
    return true;
}
