#include "worker/core/object.h"

#include "base/map.h"
#include "worker/core/outbox.h"

#include <pthread.h>

#define KINDS(kind) (1U << KIND_##kind)

enum {
    CODE = KINDS(MODULE) | KINDS(LIBRARY) | KINDS(KERNEL) | KINDS(FUNCTION),
    OF_A_STREAM = KINDS(STREAM) | KINDS(EVENT),
    OF_A_CONTEXT =
        OF_A_STREAM | KINDS(MODULE) | KINDS(FUNCTION) | KINDS(ARRAY) | KINDS(MIPMAP) | KINDS(TEXREF) | KINDS(SURFREF),
};

/* For each kind of object that the driver returns without creating it, the kinds of object that can own one. */
static const unsigned holders[KIND_DEVICE] = {
    [KIND_CONTEXT] = KINDS(GREEN),
    [KIND_MODULE] = CODE,
    [KIND_FUNCTION] = CODE,
    [KIND_KERNEL] = CODE,
    [KIND_TEXREF] = CODE,
    [KIND_SURFREF] = CODE,
    [KIND_ARRAY] = KINDS(MIPMAP) | KINDS(ARRAY),
    [KIND_GRAPH] = KINDS(NODE) | KINDS(GRAPH),
};

struct handle_table objects = {.entry_size = sizeof(struct object), .first_index = HANDLE_WORKER_FIRST};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct map by_raw;

_Thread_local struct trace *object_trace;

uint64_t object_next_serial(void)
{
    static _Atomic uint64_t last = 1; /* the worker's own */
    return ++last;
}

uint64_t object_name(const struct object *object, struct trace *trace)
{
    pthread_mutex_lock(&lock);
    uint64_t serial = object->serial;
    for (; object; object = object->owner)
        trace_add(&trace->named, object->serial);
    pthread_mutex_unlock(&lock);
    return serial;
}

const struct object *object_root(const struct object *object)
{
    pthread_mutex_lock(&lock);
    while (object->owner)
        object = object->owner;
    pthread_mutex_unlock(&lock);
    return object;
}

static void end_serial_locked(struct object *object)
{
    if (object_trace)
        trace_add(&object_trace->ended, object->serial);
    object->serial = 0;
}

void object_divide_handles(unsigned server_index, unsigned workers)
{
    objects.index_count = HANDLE_WORKER_FIRST / workers;
    objects.first_index = HANDLE_WORKER_FIRST + server_index * objects.index_count;
}

static uint64_t key_of(enum handle_kind kind, uint64_t raw)
{
    return raw ^ (uint64_t)kind << 56;
}

static struct object *owner_for(enum handle_kind kind, bool created, const struct origin *origin)
{
    struct object *subject = origin->subject;
    if (kind == KIND_NODE && origin->graph)
        return origin->graph;
    if (kind == KIND_NODE)
        return object_kind(subject) == KIND_NODE ? subject->owner : NULL;
    if (created && kind != KIND_KERNEL)
        return kind == KIND_STREAM && object_kind(subject) == KIND_GREEN ? subject : NULL;
    return holders[kind] >> object_kind(subject) & 1 ? subject : NULL;
}

static void adopt_locked(struct object *object, struct object *owner)
{
    for (const struct object *above = owner; above; above = above->owner)
        if (above == object)
            return;
    if (owner && !object->owner && owner->entry.handle) {
        object->owner = owner;
        LIST_INSERT_HEAD(&owner->owned, object, sibling);
    }
}

static void unmap_locked(const struct object *object)
{
    uint64_t key = key_of(object_kind(object), object->raw);
    if (map_get(&by_raw, key) == object->entry.handle)
        map_remove(&by_raw, key);
}

static struct object *fill_locked(struct object *object, uint64_t raw, bool created, const struct origin *origin)
{
    enum handle_kind kind = object_kind(object);
    object->raw = raw;
    object->references = 1;
    if (!object->serial) {
        object->serial = object_next_serial();
        if (object_trace)
            trace_add(&object_trace->made, object->serial);
    }
    adopt_locked(object, owner_for(kind, created, origin));
    if (OF_A_CONTEXT >> kind & 1 && object_kind(object->owner) != KIND_GREEN)
        object->context = origin->context;
    return map_put(&by_raw, key_of(kind, raw), object->entry.handle) ? object : NULL;
}

struct object *object_bind(uint64_t handle, uint64_t raw, const struct origin *origin)
{
    pthread_mutex_lock(&lock);
    struct object *object = handle_find(&objects, handle);
    if (object)
        unmap_locked(object);
    else
        object = handle_claim(&objects, handle);
    if (object)
        object = fill_locked(object, raw, true, origin);
    pthread_mutex_unlock(&lock);
    return object;
}

static bool is_ending(const struct object *object)
{
    while (object && !object->ending)
        object = object->owner;
    return object != NULL;
}

static struct object *pick_locked(enum handle_kind kind)
{
    struct trace *trace = object_trace;
    size_t count = trace ? trace->picked.size / sizeof(uint64_t) : 0;
    struct object *object = NULL;
    if (!trace || !trace->is_replay)
        object = handle_pick(&objects, kind);
    else if (count < trace->forced_count && handle_kind(trace->forced[count]) == kind)
        object = handle_pick_again(&objects, trace->forced[count]);
    if (trace && object)
        trace_add(&trace->picked, object->entry.handle);
    return object;
}

struct object *object_for(enum handle_kind kind, uint64_t raw, const struct origin *origin)
{
    pthread_mutex_lock(&lock);
    struct object *object = object_find(map_get(&by_raw, key_of(kind, raw)), kind);
    if (!object && kind == KIND_FUNCTION)
        object = object_find(map_get(&by_raw, key_of(KIND_KERNEL, raw)), kind);
    if (object && !is_ending(object)) {
        if (handle_index(object->entry.handle) >= HANDLE_WORKER_FIRST)
            adopt_locked(object, owner_for(kind, false, origin));
    } else if ((object = pick_locked(kind))) {
        object = fill_locked(object, raw, false, origin);
    }
    pthread_mutex_unlock(&lock);
    return object;
}

void object_retain(enum handle_kind kind, uint64_t raw)
{
    pthread_mutex_lock(&lock);
    struct object *object = object_find(map_get(&by_raw, key_of(kind, raw)), kind);
    if (object)
        object->references++;
    pthread_mutex_unlock(&lock);
}

static void end_locked(struct object *object, bool tell)
{
    while (!LIST_EMPTY(&object->owned))
        end_locked(LIST_FIRST(&object->owned), true);
    if (object->owner)
        LIST_REMOVE(object, sibling);
    if (object->attachment)
        object->attachment->destroy(object->attachment);
    unmap_locked(object);
    end_serial_locked(object);
    uint64_t handle = object->entry.handle;
    handle_release(&objects, object);
    if (tell)
        outbox_put(MESSAGE_FORGET, handle, 0, NULL, 0);
}

void object_release(struct object *object, bool tell)
{
    pthread_mutex_lock(&lock);
    object->ending = false;
    if (object->entry.handle && --object->references == 0)
        end_locked(object, tell);
    pthread_mutex_unlock(&lock);
}

void object_end_context(CUcontext context, bool all)
{
    pthread_mutex_lock(&lock);
    struct object *ended =
        all ? object_find(map_get(&by_raw, key_of(KIND_CONTEXT, (uint64_t)context)), KIND_CONTEXT) : NULL;
    if (ended && object_trace)
        object_trace->ended_context = ended->serial;
    if (ended)
        end_serial_locked(ended);
    uint32_t cursor = 0;
    for (struct object *object; (object = handle_next(&objects, &cursor));) {
        if (object->context != context)
            continue;
        object->context = NULL;
        if (all || OF_A_STREAM >> object_kind(object) & 1)
            end_locked(object, true);
    }
    pthread_mutex_unlock(&lock);
}

const struct object *object_next_context(uint32_t *cursor)
{
    const struct object *object;
    while ((object = handle_next(&objects, cursor)) && (object_kind(object) != KIND_CONTEXT || !object->serial))
        continue;
    return object;
}
