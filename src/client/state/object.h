/* The client's record of each handle. Look-ups take no lock, and a record's memory is never freed, so a thread that
 * races with a destroy reads stale values but does not crash. */
#pragma once

#include "client/state/remote.h"
#include "wire/call.h"

enum { OBJECT_STATE_SIZE = 352 };

struct object {
    struct handle_entry entry;
    struct settings *_Atomic settings;                    /* functions of one name share theirs */
    struct kept *kept;                                    /* see object_keep */
    struct remote *remote;                                /* the server that has it; libraries and kernels are on all */
    uint64_t state[OBJECT_STATE_SIZE / sizeof(uint64_t)]; /* its family's own struct, zero at first */
};

/* Defines `TYPE *NAME(struct object *)`, which gives a family's struct in an object, or null for null. */
#define OBJECT_STATE(NAME, TYPE)                                                                                       \
    _Static_assert(sizeof(TYPE) <= OBJECT_STATE_SIZE, "raise OBJECT_STATE_SIZE");                                      \
    static inline __typeof__(TYPE) *NAME(struct object *object)                                                        \
    {                                                                                                                  \
        return object ? (void *)object->state : NULL;                                                                  \
    }

/* The object that holds a family's struct. */
static inline struct object *object_of(const void *state)
{
    return (struct object *)((const char *)state - offsetof(struct object, state));
}

extern struct handle_table objects;

static inline struct object *object_find(const void *handle, enum handle_kind kind)
{
    return handle_fits((uint64_t)handle, kind) ? handle_find(&objects, (uint64_t)handle) : NULL;
}

static inline void *object_handle(const struct object *object)
{
    return (void *)object->entry.handle;
}

struct object *object_create(enum handle_kind kind, struct remote *remote);

/* Creates the object for a handle that a worker has picked, unless it exists. */
void object_adopt(uint64_t handle, struct remote *remote);

/* Does nothing for a stale handle. */
void object_destroy(const void *handle);

/* Returns a copy that lasts as long as the object, or for ever if that is null. Equal bytes give the same copy. */
void *object_keep(struct object *object, const void *bytes, size_t size);
