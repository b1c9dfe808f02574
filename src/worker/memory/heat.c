#include "worker/memory/heat.h"

#include "account/spill.h"
#include "worker/memory/arena.h"

#include <sys/param.h>

enum {
    SWEEPS_IN_AN_EPOCH = 32,
    BEGINNING_EPOCHS = 2, /* allocators move their arrays, so a beginning is forgotten after this many */
};

_Thread_local bool heat_listens;

static uint64_t epoch, named_in_epoch, named_in_all = 1;
static uint64_t next_launch, next_reach;
static bool is_stirred;

float heat_of(const struct block *block)
{
    uint64_t age = epoch - block->epoch;
    return age < 32 ? block->heat / (float)(1U << age) : 0;
}

static struct blocks *find(CUdeviceptr address)
{
    const struct chunk *chunk = arena_overlaps((struct span){address, 1}) ? arena_around(address) : NULL;
    return chunk ? chunk->physical.blocks : NULL;
}

static size_t index_of(const struct blocks *blocks, CUdeviceptr address)
{
    return (address - blocks->span.start) / blocks->unit;
}

static uint64_t end_of_array(struct blocks *blocks, CUdeviceptr address)
{
    size_t index = index_of(blocks, address);
    blocks->each[index++].begins_until = epoch + BEGINNING_EPOCHS;
    while (index < blocks->count && blocks->each[index].begins_until <= epoch)
        index++;
    return index < blocks->count ? blocks_span(blocks, index).start : span_end(&blocks->span);
}

static void count(uint64_t named, uint64_t named_spilled)
{
    struct spill_slot *slot = account_spill_slot();
    slot->named += named;
    slot->named_spilled += named_spilled;
    is_stirred |= named_spilled != 0;
    named_in_all += named;
    named_in_epoch += named;
    if (named_in_epoch >= SWEEPS_IN_AN_EPOCH * arena_mapped_size()) {
        named_in_epoch = 0;
        epoch++;
    }
}

void heat_name(struct span range)
{
    struct blocks *blocks = find(range.start);
    if (!blocks)
        return;
    uint64_t end = range.size ? range.start + MIN(range.size, span_end(&blocks->span) - range.start)
                              : end_of_array(blocks, range.start);
    uint64_t named_spilled = 0;
    for (size_t i = index_of(blocks, range.start); i <= index_of(blocks, end - 1); i++) {
        struct block *block = &blocks->each[i];
        struct span span = blocks_span(blocks, i);
        uint64_t bytes = MIN(end, span_end(&span)) - MAX(range.start, span.start);
        block->heat = heat_of(block) + (float)bytes / (float)span.size;
        block->epoch = epoch;
        block->used_at = range.size ? block->used_at : named_in_all;
        named_spilled += block->is_spilled ? bytes : 0;
    }
    count(end - range.start, named_spilled);
}

/* A pointer is aligned among the arguments, also inside a struct. A number that only looks like one does no harm. */
static uint64_t word_at(const void *packed, size_t index)
{
    uint64_t word;
    memcpy(&word, (const char *)packed + index * sizeof word, sizeof word);
    return word;
}

void heat_name_arguments(const void *packed, size_t size)
{
    for (size_t i = 0; packed && i < size / sizeof(uint64_t); i++)
        heat_name((struct span){word_at(packed, i), 0});
}

/* ---- The next launch */

bool heat_is_in_use(const struct block *block)
{
    return block->used_at && named_in_all - block->used_at < next_reach;
}

bool heat_is_foreseen(const struct block *block)
{
    return block->launch == next_launch;
}

static bool foresee_array(CUdeviceptr address)
{
    struct blocks *blocks = find(address);
    if (!blocks)
        return false;
    bool is_lacking = false;
    for (size_t i = index_of(blocks, address), last = index_of(blocks, end_of_array(blocks, address) - 1); i <= last;
         i++) {
        blocks->each[i].launch = next_launch;
        is_lacking |= blocks->each[i].is_spilled && heat_is_in_use(&blocks->each[i]);
    }
    return is_lacking;
}

bool heat_foresee(const void *packed, size_t size, uint64_t reach)
{
    next_launch++;
    next_reach = reach;
    bool is_lacking = false;
    for (size_t i = 0; packed && i < size / sizeof(uint64_t); i++)
        is_lacking |= foresee_array(word_at(packed, i));
    return is_lacking;
}

bool heat_take_stir(void)
{
    bool was_stirred = is_stirred;
    is_stirred = false;
    return was_stirred;
}
