/* The name of a function or kernel, and the layout of its arguments. The worker is asked once. */
#pragma once

#include "client/state/object.h"

struct function {
    atomic_bool described; /* set last, once the next four fields hold */
    const char *name;
    const yd_parameter *layout;
    unsigned count;
    size_t size;            /* of the packed arguments */
    atomic_int cluster[3];  /* as its last checked launch reported */
    atomic_bool everywhere; /* of a kernel: the run's other servers have been told of it */
};

OBJECT_STATE(function_state, struct function)

/* Records a description that came with another answer. Its memory must last as long as the function. */
void function_note(struct object *object, const char *name, const yd_parameter *layout, unsigned count);

struct function *function_describe(struct object *object);

/* Null if the handle, or the context, is not valid. */
static inline struct function *function_find(CUfunction handle)
{
    struct object *object = object_find(handle, KIND_FUNCTION);
    struct function *function = function_state(object);
    return !function || function->described ? function : function_describe(object);
}
