/* Contexts: what they own, their sticky error, and each thread's stack of current ones. */
#pragma once

#include "cpu/core/object.h"
#include "cpu/core/pointers.h"
#include "ptx/run/heap.h"

#include <stdatomic.h>

/* A context's memory is never freed, because a thread may keep a destroyed context current and must then get an
 * error. */
struct CUctx_st {
    struct object object;
    bool active;
    uint64_t id;
    unsigned flags;
    _Atomic CUresult error; /* sticky: once set, it stays until the context is destroyed */
    atomic_bool failed;     /* set with `error`; running kernels and waits poll it, and stop */
    size_t limits[CU_LIMIT_MAX];
    struct heap heap;
    CUfunc_cache cache_config;
    CUstream legacy_stream;
    struct pointers streams; /* all of them: the legacy one too, and destroyed ones that are still busy */
    struct task *barrier;    /* from cuCtxWaitEvent; streams that are created later must wait for it too */
    LIST_HEAD(, object) owned;
};

/* DRIVER_ENTER for a function that needs a working current context. Declares `context`. */
#define CONTEXT_ENTER()                                                                                                \
    DRIVER_ENTER();                                                                                                    \
    CUcontext context;                                                                                                 \
    TRY(context_get(NULL, &context))

/* Checks `handle`, or takes the current context if it is null. Returns the sticky error if there is one. */
CUresult context_get(CUcontext handle, CUcontext *context);

/* Checks the current context as context_get does, but succeeds if the thread has none. */
CUresult context_check_if_any(void);

/* The current context if it is alive, or NULL. */
CUcontext context_current(void);

/* Registers an object that the context destroys with itself. `destroy` must unregister it. */
void context_adopt(CUcontext context, struct object *object, enum object_kind kind, void (*destroy)(void *self));

/* Makes `result` the sticky error, unless it is success or the context has one already. */
void context_fail(CUcontext context, CUresult result);

/* Like context_get, but a sticky error is no failure. */
CUresult context_get_active(CUcontext handle, CUcontext *context);

/* The top of the calling thread's stack of contexts, even if it has been destroyed. NULL if the stack is empty. */
CUcontext context_top(void);
CUresult context_push(CUcontext context);

/* The stack must not be empty. */
void context_pop(void);
