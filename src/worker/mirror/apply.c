#include "worker/mirror/apply.h"

#include "worker/core/activity.h"
#include "worker/mirror/access.h"
#include "worker/mirror/device_region.h"

enum { MOST_PAUSED_LINES = 16 << 10 }; /* what can be stored within one pause */

/* A part of an update. */
struct part {
    struct mirror *mirror;
    const struct line *lines;
    size_t count;
    struct outcome *outcome;
};

static void note(struct outcome *outcome, CUresult result, uint64_t conflict)
{
    outcome->result = outcome->result ? outcome->result : result;
    outcome->conflict = outcome->conflict ? outcome->conflict : conflict;
}

/* Adds the line's bytes in host memory to the patches, and returns whether any of that memory is managed. Kernels
 * cannot see pageable memory, so that is stored at once. */
static bool patch_host_line(struct mirror *mirror, struct patches *patches, const struct line *line)
{
    bool managed = false;
    uint64_t address = line_address(line), end = address + LINE_SIZE;
    struct region *region;
    for (uint64_t at = address; at < end && (region = spans_find(&mirror->regions, at, end - at));
         at = span_end(&region->span)) {
        const struct block *block = region_block(region, address);
        if (region->flags & REGION_BORROWED) {
            struct line own = *line;
            own.changed &= region_mask(region->span, address);
            uint64_t conflict = mirror_apply(mirror, &own, 1);
            patches->conflict = conflict ? conflict : patches->conflict;
        } else if (!block || block->state == BLOCK_PRESENT) {
            patches_add(patches, line, region_mask(region->span, address), 0, region_twin(region, address));
            mirror_apply_to_twin(region, line);
            managed |= region->flags & REGION_MIGRATES;
        }
    }
    return managed;
}

/* On a GPU one kernel stores every line, in host memory too: the processor might not get its turn before the pause is
 * over. So that no page fault draws that kernel out either, another first fetches managed pages that a scan has moved
 * to the host. */
static CUresult apply_paused(struct engine *engine, void *argument)
{
    const struct part *part = argument;
    if (!engine) {
        note(part->outcome, CUDA_SUCCESS, mirror_apply(part->mirror, part->lines, part->count));
        return CUDA_SUCCESS;
    }
    struct patches patches = {.engine = engine};
    bool managed = false;
    for (size_t i = 0; i < part->count; i++) {
        device_regions_patch(&patches, &part->lines[i]);
        managed |= patch_host_line(part->mirror, &patches, &part->lines[i]);
    }
    if (managed)
        patches_touch(&patches);
    patches_store(&patches);
    note(part->outcome, patches.result, patches.conflict);
    return CUDA_SUCCESS;
}

/* For when no kernel could see them half stored. `idle` says that the caller has the lock of an idle device. */
static void apply_plainly(struct part part, bool idle)
{
    struct patches patches = {.conflict = mirror_apply(part.mirror, part.lines, part.count)};
    if (device_regions_touched(part.lines, part.count) && !(patches.result = access_engine(idle, &patches.engine))) {
        for (size_t i = 0; i < part.count; i++)
            device_regions_patch(&patches, &part.lines[i]);
        patches_store(&patches);
    }
    note(part.outcome, patches.result, patches.conflict);
}

/* A pause stops kernels, but not a stream that waits for a word and then copies. So the words that streams wait for,
 * which come last, are stored only when all others have been. */
static void apply_while_busy(struct mirror *mirror, struct lines *lines, struct outcome *outcome)
{
    size_t end = lines->count;
    while (end && lines->items[end - 1].address & LINE_RELEASES)
        end--;
    struct lines data = {lines->items, end, end, false};
    size_t first = end > MOST_PAUSED_LINES ? lines_put_flags_last(&data) : 0;
    note(outcome, data.failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, 0);
    apply_plainly((struct part){mirror, lines->items, first, outcome}, false);
    note(outcome, access_paused(apply_paused, &(struct part){mirror, lines->items + first, end - first, outcome}), 0);
    apply_plainly((struct part){mirror, lines->items + end, lines->count - end, outcome}, false);
}

struct outcome apply_update(struct mirror *mirror, struct lines *lines, bool unobserved)
{
    struct outcome outcome = {0};
    const struct part whole = {mirror, lines->items, lines->count, &outcome};
    bool plain = unobserved || lines_are_one_word(lines);
    bool idle =
        (!plain || device_regions_touched(lines->items, lines->count)) && access_lock_if_idle(ACCESS_PATIENCE_US);
    if (plain || idle)
        apply_plainly(whole, idle);
    else
        apply_while_busy(mirror, lines, &outcome);
    if (idle)
        activity_unlock();
    return outcome;
}
