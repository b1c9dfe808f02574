/* The table that maps the client's handles to the driver's objects. Every handle from the wire goes through it, so a
 * client cannot make the driver follow a pointer of its choosing. */
#pragma once

#include "base/mapping_hint.h"
#include "wire/call.h"

#include <sys/queue.h>

/* State that the worker keeps for an object, such as a function's layout or an allocation's charge. Such a struct
 * begins with this one, and is destroyed when the object leaves the table. */
struct attachment {
    void (*destroy)(struct attachment *attachment);
};

struct object {
    struct handle_entry entry;
    uint64_t raw;
    CUcontext context;    /* if set, the object ends when this context does */
    struct object *owner; /* if set, the object ends when this one does */
    LIST_HEAD(, object) owned;
    LIST_ENTRY(object) sibling;
    unsigned references;
    atomic_bool ending; /* set while it is being destroyed, when the driver may already have reused `raw` */
    struct attachment *attachment;
    _Atomic uint64_t serial; /* see journal/journal.h. It is 0 for a primary context while that is released. */
    union {
        struct {
            uint64_t context_serial;
            CUfunction function;
        } loaded;      /* for a kernel, where it was last loaded. Only the dispatcher uses it. */
        uint64_t size; /* for an allocation that this process has made */
    };
};

/* What one call has done to the table, for the journal. The buffers hold serials, but for `picked`. */
struct trace {
    struct buffer named, made, ended;
    struct buffer picked;   /* the handles that this worker has picked */
    uint64_t ended_context; /* one of `ended`, or 0 */
    uint64_t handles_hash;  /* of those in the reply */
    struct mapping_hint mapping;
    bool is_repeat; /* only its first time had any effect, so it will add nothing to the journal */
    bool is_replay; /* if set, it picks these handles and no others */
    const uint64_t *forced;
    size_t forced_count;
};

/* The trace of the call that this thread is running, or null. */
extern _Thread_local struct trace *object_trace;

static inline void trace_add(struct buffer *serials, uint64_t serial)
{
    if (serial)
        buffer_append(serials, &serial, sizeof serial);
}

uint64_t object_next_serial(void);

/* Notes that the call names the object, and with it all that own it. Returns its serial. */
uint64_t object_name(const struct object *object, struct trace *trace);

/* Its outermost owner, or itself. */
const struct object *object_root(const struct object *object);

/* What a call says about the objects that it returns, from which their owners are derived. */
struct origin {
    CUcontext context;
    struct object *subject; /* the first object that the call named, streams aside */
    struct object *graph;   /* the last graph */
};

extern struct handle_table objects;

/* A client's workers all pick handles, so each gets its own range of them. Call it before the first object. */
void object_divide_handles(unsigned server_index, unsigned workers);

static inline enum handle_kind object_kind(const struct object *object)
{
    return object ? handle_kind(object->entry.handle) : KIND_NONE;
}

/* Returns null for an unknown handle, or one of another kind. Takes no lock. */
static inline struct object *object_find(uint64_t handle, enum handle_kind kind)
{
    return handle_fits(handle, kind) ? handle_find(&objects, handle) : NULL;
}

/* Enters a new object under the handle that the client has picked for it. Returns null if there is no memory, or
 * another handle has that index. */
struct object *object_bind(uint64_t handle, uint64_t raw, const struct origin *origin);

/* Finds an object that the driver has returned, or enters it under a new handle. Returns null if there is no room. */
struct object *object_for(enum handle_kind kind, uint64_t raw, const struct origin *origin);

/* Adds a reference to the object, if it is in the table. */
void object_retain(enum handle_kind kind, uint64_t raw);

/* Drops a reference. With the last one the object leaves the table, and so does all that it owns. The client is told of
 * the owned objects, and of this one if `tell` is set. */
void object_release(struct object *object, bool tell);

/* Removes the objects that have ended with a context: all of them or, for a green context, only its streams and
 * events. */
void object_end_context(CUcontext context, bool all);

/* As handle_next, for the contexts that exist now. */
const struct object *object_next_context(uint32_t *cursor);
