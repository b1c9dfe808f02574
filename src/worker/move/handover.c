#include "worker/move/handover.h"

#include "base/log.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/journal/recorder.h"
#include "worker/journal/resources.h"
#include "worker/memory/physical.h"
#include "worker/mirror/coherence.h"
#include "worker/move/heap.h"
#include "worker/sync/event_times.h"
#include "worker/sync/gate.h"
#include "worker/sync/side_lane.h"
#include "worker/transfer/ring.h"

#include <stdlib.h>

enum part { PART_OBJECTS, PART_PRESENT_BLOCKS, PART_EVENTS, PART_GENERATIONS, PARTS };

/* The parts follow it in their order. The client relies on each of these counts going on from where it is. */
struct state {
    uint64_t part_sizes[PARTS];
    uint64_t messages, updates, guess_epoch, reserve;
    struct coherence_counts mirror;
    struct recorder_counts journal;
    uint32_t gates[YD_GATES];
};

struct listed_object {
    uint64_t handle, references, fingerprint;
};

/* Something that would differ if the handle had come to mean another object. */
static uint64_t fingerprint_of(const struct object *object)
{
    const char *name = NULL;
    size_t count = 0;
    CUgraphNodeType type = 0;
    unsigned flags = 0;
    driver_probing = true;
    if (object_kind(object) == KIND_FUNCTION) {
        driver.cuFuncGetName(&name, (CUfunction)object->raw);
    } else if (object_kind(object) == KIND_KERNEL) {
        driver.cuKernelGetName(&name, (CUkernel)object->raw);
    } else if (object_kind(object) == KIND_GRAPH) {
        driver.cuGraphGetNodes((CUgraph)object->raw, NULL, &count);
    } else if (object_kind(object) == KIND_NODE) {
        driver.cuGraphNodeGetType((CUgraphNode)object->raw, &type);
        driver.cuGraphNodeGetDependencies_v2((CUgraphNode)object->raw, NULL, NULL, &count);
    } else if (object_kind(object) == KIND_CONTEXT) {
        context_enter((CUcontext)object->raw);
        driver.cuCtxGetFlags(&flags);
        flags &= ~(CU_CTX_MAP_HOST | CU_CTX_LMEM_RESIZE_TO_MAX); /* always in force, but only some drivers show them */
        count = heap_is_made(object);
    }
    driver_probing = false;
    return name ? hash_bytes(0, name, strlen(name)) : count << 32 | type | flags;
}

static void list_objects(struct buffer *out)
{
    uint32_t cursor = 0;
    for (const struct object *object; (object = handle_next(&objects, &cursor));) {
        if (!object->serial)
            continue;
        const struct listed_object listed = {object->entry.handle, object->references, fingerprint_of(object)};
        buffer_append(out, &listed, sizeof listed);
    }
}

static void list_present_blocks(struct buffer *out)
{
    struct buffer list = {0};
    recorder_list_memory(&list);
    const struct resource *resources = (const struct resource *)list.bytes;
    for (size_t i = 0; i < list.size / sizeof *resources; i++)
        if (resources[i].kind == RESOURCE_MIRROR && resources[i].detail == MIRROR_PAGED)
            coherence_list_present(resources[i].span, out);
    out->failed |= list.failed;
    free(list.bytes);
}

const char *handover_write(struct buffer *out)
{
    if (!buffer_extend(out, sizeof(struct state)))
        return "its worker ran out of host memory";
    uint64_t ends[PARTS];
    list_objects(out);
    ends[PART_OBJECTS] = out->size;
    list_present_blocks(out);
    ends[PART_PRESENT_BLOCKS] = out->size;
    CUresult result = event_times_list(out);
    ends[PART_EVENTS] = out->size;
    handle_list_generations(&objects, out);
    ends[PART_GENERATIONS] = out->size;
    if (result || out->failed)
        return "its worker cannot list its events and objects";

    struct state *state = (struct state *)out->bytes;
    for (enum part part = 0; part < PARTS; part++)
        state->part_sizes[part] = ends[part] - (part ? ends[part - 1] : sizeof *state);
    state->messages = outbox_flush();
    state->updates = side_lane_updates();
    state->guess_epoch = ring_present_epoch();
    state->reserve = physical_reserve_size();
    state->journal = recorder_counts();
    for (unsigned word = 0; word < YD_GATES; word++)
        state->gates[word] = gate_last_opened(word);
    coherence_hand_over(&state->mirror);
    return NULL;
}

static bool has_same_objects(const struct listed_object *listed, size_t count)
{
    struct buffer list = {0};
    list_objects(&list);
    const struct listed_object *own = (const struct listed_object *)list.bytes, none = {0};
    size_t own_count = list.size / sizeof *own, same = 0;
    while (same < count && same < own_count && memcmp(&own[same], &listed[same], sizeof *own) == 0)
        same++;
    bool is_same = !list.failed && same == count && same == own_count;
    const struct listed_object *here = same < own_count ? &own[same] : &none,
                               *there = same < count ? &listed[same] : &none;
    if (!is_same)
        log_info("a moving process had object %#lx, with %lu references and the fingerprint %#lx. Here it has %#lx, "
                 "with %lu and %#lx.",
                 there->handle, there->references, there->fingerprint, here->handle, here->references,
                 here->fingerprint);
    free(list.bytes);
    return is_same;
}

const char *handover_read(const struct buffer *bytes)
{
    const struct state *state = (const struct state *)bytes->bytes;
    const void *parts[PARTS];
    size_t at = sizeof *state;
    for (enum part part = 0; part < PARTS; at += state->part_sizes[part++]) {
        if (at > bytes->size || at % sizeof(uint64_t) || state->part_sizes[part] > bytes->size - at)
            return "its state has arrived damaged";
        parts[part] = bytes->bytes + at;
    }
    const uint64_t *sizes = state->part_sizes;
    if (!has_same_objects(parts[PART_OBJECTS], sizes[PART_OBJECTS] / sizeof(struct listed_object)) ||
        !handle_take_over(&objects, parts[PART_GENERATIONS], sizes[PART_GENERATIONS] / sizeof(uint32_t)))
        return "the target has not rebuilt the same objects";
    /* The client posts allocations that the reserve covers. */
    if (physical_reserve_size() < state->reserve)
        physical_fill_reserve(state->reserve * YD_SLACK_SHARE);
    if (physical_reserve_size() < state->reserve)
        return "the target has no room for its memory";
    if (coherence_take_over(state->mirror, parts[PART_PRESENT_BLOCKS], sizes[PART_PRESENT_BLOCKS] / sizeof(uint64_t)))
        return "the target cannot mirror its host memory";
    if (event_times_take_over(parts[PART_EVENTS], sizes[PART_EVENTS] / sizeof(struct carried_event)))
        return "the target cannot record its events";
    for (unsigned word = 0; word < YD_GATES; word++)
        if (state->gates[word])
            gate_open(state->gates[word]);
    side_lane_take_over(state->updates);
    ring_revoke(state->guess_epoch);
    recorder_take_over(state->journal);
    outbox_mute(state->messages);
    return NULL;
}
