/* What the client knows of a context: whether it is current and active, and the errors that it holds. */
#pragma once

#include "client/state/stream.h"
#include "client/state/thread.h"

struct context {
    CUcontext handle;
    CUdevice device;
    bool primary;
    atomic_bool active;
    unsigned references, flags;
    _Atomic CUresult fault;               /* an error that ends the context for good */
    _Atomic CUresult latched;             /* the error of a posted call, which the next wait reports */
    uint64_t submitted, completed;        /* sequence numbers; see progress.h */
    uint64_t uploaded;                    /* all unfinished work up to this is uploads of bytes in hand */
    uint64_t others;                      /* the sequence number of the last work in any stream other than `last` */
    _Atomic uint64_t last_visible;        /* that of the last work whose end could be seen from outside the device */
    _Atomic(CUevent) free_event;          /* the client's own; see rpc/owed_wait.h */
    CUstream last;                        /* the last stream that was given work */
    bool gated;                           /* has work that waits for something that the host may do */
    struct kernel_clock blocking_kernels; /* of the legacy stream and all blocking ones together */
    struct stream legacy;
};

OBJECT_STATE(context_state, struct context)

/* Whether a green context has ever been created. A wait for a primary context also covers the work of its green
 * contexts. The client does not track that, so it then leaves such waits to the driver. */
extern atomic_bool context_any_green;

struct context *context_init(struct object *object, CUdevice device);

static inline struct context *context_find(CUcontext handle)
{
    return context_state(object_find(handle, KIND_CONTEXT));
}

static inline struct context *context_current(void)
{
    return context_find(this_thread.current);
}

static inline struct remote *context_remote(const struct context *context)
{
    return object_of(context)->remote;
}

/* Iterates over the active contexts. `cursor` starts at 0. */
struct context *context_next_active(uint32_t *cursor);

/* A null handle is the current context's legacy stream. Returns null for a stale handle, or for lack of a context. */
static inline struct stream *stream_find(CUstream handle)
{
    if (!handle) {
        struct context *context = context_current();
        return context ? &context->legacy : NULL;
    }
    struct stream *stream = stream_state(object_find(handle, KIND_STREAM));
    return stream && stream->context ? stream : NULL;
}

/* A worker's messages name a legacy stream by its context. */
static inline struct stream *stream_of_message(uint64_t subject)
{
    struct context *context = context_find((CUcontext)subject);
    return context ? &context->legacy : subject ? stream_find((CUstream)subject) : NULL;
}

/* Whether the driver would take calls in it. */
static inline bool context_is_usable(const struct context *context)
{
    return context && context->active && !context->fault;
}

/* The error that a call needing a context gets from the current one, if any. */
CUresult context_check(void);

/* The same for a call that can do without one. */
static inline CUresult context_check_if_any(void)
{
    return this_thread.current ? context_check() : CUDA_SUCCESS;
}

/* Notes the result of a call that waited. The context may be null. */
void context_note_error(struct context *context, CUresult error);

/* Notes the worker's message that a posted call has failed. */
void context_note_failure(CUcontext handle, unsigned opcode, CUresult error);

/* Has the next wait of every context report the error. */
void context_latch_everywhere(CUresult error);

/* What a wait returns: its own result, or else the error of a posted call. */
CUresult context_report(struct context *context, CUresult result);
