/* The table that maps the client's handles to the driver's objects. Every handle from the wire goes through it, so a
 * client cannot make the driver follow a pointer of its choosing. */
#pragma once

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
};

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
