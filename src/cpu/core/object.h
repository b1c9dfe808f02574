/* The table of live handles. A handle is the address of an object, and the table says whether an address that the
 * program passes is still one. */
#pragma once

#include "cpu/core/driver.h"

#include <sys/queue.h>

enum object_kind {
    OBJECT_CONTEXT = 1,
    OBJECT_STREAM,
    OBJECT_EVENT,
    OBJECT_ARRAY,
    OBJECT_MIPMAP,
    OBJECT_TEXTURE,
    OBJECT_POOL,
    OBJECT_PHYSICAL,
    OBJECT_MODULE,
    OBJECT_FUNCTION,
    OBJECT_LIBRARY,
    OBJECT_KERNEL,
    OBJECT_LINKER,
    OBJECT_GRAPH,
    OBJECT_NODE,
    OBJECT_EXEC,
    OBJECT_USER,
};

/* The first member of everything that has a handle. The handle is its address. */
struct object {
    enum object_kind kind;
    LIST_ENTRY(object) in_table;
    LIST_ENTRY(object) in_context;
    void (*destroy)(void *self); /* null unless a context owns the object */
};

void object_register(struct object *object, enum object_kind kind);

/* Makes the handle invalid, and takes the object off the list of the context that owns it. */
void object_unregister(struct object *object);

/* Whether `handle` is a live object of that kind. Any value is safe to pass: it is compared, never dereferenced. */
bool object_is(const void *handle, enum object_kind kind);
