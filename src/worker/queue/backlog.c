#include "worker/queue/backlog.h"

#include "base/map.h"
#include "worker/core/commands.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/limits/throttle.h"
#include "worker/queue/claims.h"
#include "worker/queue/depth.h"

#include <errno.h>
#include <stdlib.h>

enum {
    /* Locally a thread blocks at about a thousand calls. Here it never does sooner, whatever they cost in the queue. */
    CROWDED_CALLS = 2048,
    CROWDED_BYTES = 32 << 20,
    MOST_BYTES = 256 << 20,
};

/* A claim of a call in the backlog. */
struct hold {
    struct claim claim;
    uint64_t number;       /* its call's */
    struct holds *holders; /* null if it keeps no later call back */
    TAILQ_ENTRY(hold) link;
};

/* The holds on one key, in the order of their calls: first the shared ones, and then the exclusive. */
struct holds {
    TAILQ_HEAD(, hold) lists[2];
};

struct entry {
    uint64_t number; /* counts the calls in the order of their arrival */
    struct queue *queue;
    enum claim_scope scope;
    CUdevice device; /* for SCOPE_DEVICE */
    bool is_work;
    struct frame *frame; /* lies behind the holds */
    struct job *rest;
    size_t size, hold_count;
    TAILQ_ENTRY(entry) link;
    struct hold holds[];
};

struct queue {
    uint64_t stream; /* see job_stream_handle */
    CUcontext context;
    CUdevice device;
    TAILQ_HEAD(, entry) entries;
    size_t calls, bytes;
    bool crowded; /* the client has been told so */
    LIST_ENTRY(queue) link;
};

/* A stream's calls run in order. Those with no stream are in the other two queues, and run in any order. */
static LIST_HEAD(, queue) streams;
static struct queue awaited = {.entries = TAILQ_HEAD_INITIALIZER(awaited.entries)};
static struct queue posted = {.entries = TAILQ_HEAD_INITIALIZER(posted.entries)};

static struct map holds_by_key;
static struct claims claims; /* of the call that is being looked at */
static uint64_t last_number;
static size_t total_calls, total_bytes;
static struct entry *running;
static bool changed; /* an entry may have become able to run */

static void *checked(void *memory)
{
    if (!memory)
        outbox_exit(-ENOMEM);
    return memory;
}

/* ---- Order */

static bool is_held_before(const struct holds *holds, bool exclusive, uint64_t number)
{
    const struct hold *first = holds ? TAILQ_FIRST(&holds->lists[exclusive]) : NULL;
    return first && first->number < number;
}

static bool conflicts(struct claim claim, uint64_t number)
{
    const struct holds *holds = (void *)map_get(&holds_by_key, claim.key);
    return is_held_before(holds, true, number) || (claim.exclusive && is_held_before(holds, false, number));
}

static bool begins_before(const struct queue *queue, uint64_t number)
{
    return !TAILQ_EMPTY(&queue->entries) && TAILQ_FIRST(&queue->entries)->number < number;
}

static bool scope_is_clear(enum claim_scope scope, CUdevice device, uint64_t number)
{
    if (scope == SCOPE_OWN)
        return true;
    const struct queue *queue;
    LIST_FOREACH (queue, &streams, link)
        if ((scope == SCOPE_ALL || queue->device == device) && begins_before(queue, number))
            return false;
    return scope != SCOPE_ALL || !begins_before(&posted, number);
}

static bool has_room(uint64_t stream)
{
    return !depth_is_full(object_find(stream, handle_kind(stream) == KIND_STREAM ? KIND_STREAM : KIND_CONTEXT));
}

/* Whether the call is work that the server holds back. */
static bool is_held_back(const struct frame *frame, uint64_t stream, CUcontext context)
{
    if (!(wire_calls[frame->type].flags & CALL_METERED))
        return false;
    const struct object *object = object_find(stream, KIND_STREAM);
    return throttle_keeps(context, object ? (CUstream)object->raw : NULL);
}

static bool can_run(const struct entry *entry)
{
    if (entry->is_work && !has_room(entry->queue->stream))
        return false;
    if (is_held_back(entry->frame, entry->queue->stream, entry->queue->context))
        return false;
    for (size_t i = 0; i < entry->hold_count; i++)
        if (conflicts(entry->holds[i].claim, entry->number))
            return false;
    return scope_is_clear(entry->scope, entry->device, entry->number);
}

/* ---- Adding and removing */

static struct queue *find_queue(uint64_t stream)
{
    struct queue *queue = LIST_FIRST(&streams);
    while (queue && queue->stream != stream)
        queue = LIST_NEXT(queue, link);
    return queue;
}

static struct queue *queue_for(const struct frame *frame)
{
    if (!claims.stream)
        return frame->detail ? &awaited : &posted;
    struct queue *queue = find_queue(claims.stream);
    if (!queue) {
        queue = checked(malloc(sizeof *queue));
        *queue = (struct queue){
            .stream = claims.stream, .context = claims.context, .device = context_device(claims.context)};
        TAILQ_INIT(&queue->entries);
        LIST_INSERT_HEAD(&streams, queue, link);
    }
    return queue;
}

static void tell_crowded(struct queue *queue, bool crowded)
{
    if (!queue->stream || queue->crowded == crowded)
        return;
    queue->crowded = crowded;
    outbox_put(MESSAGE_CROWDED, queue->stream, crowded, NULL, 0);
    outbox_flush();
}

static void take_hold(struct hold *hold)
{
    struct holds *holds = (void *)map_get(&holds_by_key, hold->claim.key);
    if (!holds) {
        holds = checked(malloc(sizeof *holds));
        TAILQ_INIT(&holds->lists[0]);
        TAILQ_INIT(&holds->lists[1]);
        if (!map_put(&holds_by_key, hold->claim.key, (uint64_t)holds))
            outbox_exit(-ENOMEM);
    }
    hold->holders = holds;
    TAILQ_INSERT_TAIL(&holds->lists[hold->claim.exclusive], hold, link);
}

static void release_hold(struct hold *hold)
{
    struct holds *holds = hold->holders;
    if (!holds)
        return;
    TAILQ_REMOVE(&holds->lists[hold->claim.exclusive], hold, link);
    if (TAILQ_EMPTY(&holds->lists[0]) && TAILQ_EMPTY(&holds->lists[1])) {
        map_remove(&holds_by_key, hold->claim.key);
        free(holds);
    }
}

/* Appends an entry with the present `claims`, and with a copy of the frame and `size` bytes behind it. A call that is
 * no work and has not returned orders nothing after it. Of such a call's claims only the shared ones are held, which
 * keeps the objects that it names as they are. */
static struct entry *append(const struct frame *frame, size_t size)
{
    size_t count = claims.list.size / sizeof(struct claim),
           frame_at = sizeof(struct entry) + count * sizeof(struct hold);
    struct entry *entry = checked(malloc(frame_at + sizeof *frame + size));
    *entry = (struct entry){
        .number = ++last_number,
        .queue = queue_for(frame),
        .scope = claims.scope,
        .device = claims.scope == SCOPE_DEVICE ? context_device(claims.context) : CU_DEVICE_INVALID,
        .is_work = wire_calls[frame->type].flags & CALL_WORK,
        .frame = memcpy((char *)entry + frame_at, frame, sizeof *frame + size),
        .size = frame_at + size,
        .hold_count = count,
    };
    for (size_t i = 0; i < count; i++) {
        struct hold *hold = &entry->holds[i];
        *hold = (struct hold){.claim = ((struct claim *)claims.list.bytes)[i], .number = entry->number};
        if (entry->is_work || !frame->detail || !hold->claim.exclusive)
            take_hold(hold);
    }
    struct queue *queue = entry->queue;
    TAILQ_INSERT_TAIL(&queue->entries, entry, link);
    queue->calls++;
    queue->bytes += entry->size;
    total_calls++;
    total_bytes += entry->size;
    commands_note_backlog(true);
    if (queue->calls >= CROWDED_CALLS || queue->bytes >= CROWDED_BYTES)
        tell_crowded(queue, true);
    return entry;
}

static void remove_entry(struct entry *entry)
{
    struct queue *queue = entry->queue;
    for (size_t i = 0; i < entry->hold_count; i++)
        release_hold(&entry->holds[i]);
    TAILQ_REMOVE(&queue->entries, entry, link);
    queue->calls--;
    queue->bytes -= entry->size;
    total_calls--;
    total_bytes -= entry->size;
    free(entry->rest);
    free(entry);
    if (queue->stream && !queue->calls) {
        tell_crowded(queue, false);
        LIST_REMOVE(queue, link);
        free(queue);
    }
}

/* ---- Calls that arrive */

static bool must_wait(const struct frame *frame)
{
    if (claims.stream &&
        (find_queue(claims.stream) || (wire_calls[frame->type].flags & CALL_WORK && !has_room(claims.stream))))
        return true;
    if (claims.stream && is_held_back(frame, claims.stream, claims.context))
        return true;
    const struct claim *list = (const struct claim *)claims.list.bytes;
    for (size_t i = 0; i < claims.list.size / sizeof *list; i++)
        if (conflicts(list[i], UINT64_MAX))
            return true;
    CUdevice device = claims.scope == SCOPE_DEVICE ? context_device(claims.context) : CU_DEVICE_INVALID;
    return !scope_is_clear(claims.scope, device, UINT64_MAX);
}

static bool is_to_be_recorded(uint64_t event)
{
    return object_find(event, KIND_EVENT) && conflicts((struct claim){claims_key_of_event(event), false}, UINT64_MAX);
}

/* Whether the call asks about work that is still in the backlog. A query must not wait for that. */
static bool asks_too_soon(const struct frame *frame)
{
    const uint64_t *arguments = (const uint64_t *)(frame + 1);
    if (!frame->detail || frame->flags & FRAME_STRICT)
        return false;
    if (frame->type == OP_cuEventElapsedTime_v2)
        return is_to_be_recorded(arguments[1]) || is_to_be_recorded(arguments[2]);
    if (frame->type == OP_cuEventQuery)
        return is_to_be_recorded(arguments[0]);
    return (frame->type == OP_cuStreamQuery || frame->type == OP_ydQueryStream) &&
           (handle_is_constant(arguments[0], KIND_STREAM) || object_find(arguments[0], KIND_STREAM));
}

bool backlog_take(struct frame *frame)
{
    claims_of_frame(&claims, frame);
    if (!must_wait(frame))
        return false;
    if (!asks_too_soon(frame)) {
        append(frame, frame->size);
        return true;
    }
    outbox_put(MESSAGE_REPLY, frame->detail, CUDA_ERROR_NOT_READY, NULL, 0);
    outbox_flush();
    /* This one has promised to push the stream's completion, so it still runs in its turn, with no reply. */
    if (frame->type == OP_ydQueryStream)
        append(frame, frame->size)->frame->detail = 0;
    return true;
}

void backlog_pause(const struct job *job)
{
    struct entry *entry = running;
    if (!entry) {
        struct frame frame = job->frame;
        frame.detail = 0;
        claims_of_rest(&claims, job);
        entry = append(&frame, 0);
    }
    if (!entry->rest) {
        entry->rest = checked(aligned_alloc(_Alignof(struct job), sizeof *job));
        *entry->rest = *job;
    }
    entry->rest->frame.detail = 0;
    running = NULL;
    changed = true;
}

/* ---- Calls whose turn has come */

static struct entry *find_in(const struct queue *queue)
{
    struct entry *entry = TAILQ_FIRST(&queue->entries);
    while (entry && !can_run(entry))
        entry = queue->stream ? NULL : TAILQ_NEXT(entry, link);
    return entry;
}

/* Waits go first, so that they do not wait for later work as well. */
static struct entry *find_runnable(void)
{
    struct entry *entry = find_in(&awaited);
    for (const struct queue *queue = LIST_FIRST(&streams); queue && !entry; queue = LIST_NEXT(queue, link))
        entry = find_in(queue);
    return entry ? entry : find_in(&posted);
}

bool backlog_next(struct backlog_call *call)
{
    changed = throttle_poll() || changed || depth_poll();
    running = changed ? find_runnable() : NULL;
    changed = running != NULL;
    if (!running)
        return false;
    commands_note_backlog(total_calls > 1);
    *call = (struct backlog_call){running->rest ? NULL : running->frame, running->rest};
    return true;
}

void backlog_finish(void)
{
    if (running)
        remove_entry(running);
    running = NULL;
    commands_note_backlog(total_calls != 0);
}

bool backlog_is_active(void)
{
    return total_calls || depth_any_full();
}

bool backlog_is_overflowing(void)
{
    return total_bytes > MOST_BYTES;
}
