/* Contexts: what they own, their sticky error, and each thread's stack of current ones. */
#pragma once

#include "cpu/core/task.h"

#include <stdatomic.h>

/* Never freed: a thread may keep a destroyed context current, and must then get an error. */
struct CUctx_st {
    struct object object;
    bool active;
    uint64_t id;
    unsigned flags;
    _Atomic CUresult error; /* sticky */
    atomic_bool failed;     /* set with `error`; ends running kernels and waits */
    size_t limits[CU_LIMIT_MAX];
    CUfunc_cache cache_config;
    CUstream legacy_stream;
    struct pointers streams; /* the legacy one and destroyed ones that are still busy included */
    struct task *barrier;    /* from cuCtxWaitEvent: streams made later wait for it too */
    LIST_HEAD(, object) owned;
};

/* Opens an API function that needs a working current context, and declares `context`. */
#define CONTEXT_ENTER()                                                                                                \
    DRIVER_ENTER();                                                                                                    \
    CUcontext context;                                                                                                 \
    TRY(context_get(NULL, &context))

/* Checks `handle`, or takes the current context if it is null. Returns the sticky error if there is one. */
CUresult context_get(CUcontext handle, CUcontext *context);

/* For the calls that do not mind if there is no current context. */
CUresult context_check_if_any(void);

/* The current context if it is alive, or NULL. */
CUcontext context_current(void);

/* Registers an object that the context destroys with itself. `destroy` must unregister it. */
void context_adopt(CUcontext context, struct object *object, enum object_kind kind, void (*destroy)(void *self));

/* Keeps the first result that is not success. */
void context_fail(CUcontext context, CUresult result);

/* Waits for the work submitted so far, without the lock. */
CUresult context_drain(CUcontext context);
