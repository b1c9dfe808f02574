/* Streams. A stream is a chain of tasks, of which it keeps the last. Work in the legacy default stream also waits for
 * every blocking stream of its context, and theirs waits for it. */
#pragma once

#include "cpu/core/context.h"
#include "cpu/stream/capture.h"

struct CUstream_st {
    struct object object;
    CUcontext context;
    uint64_t id;
    uint64_t thread; /* the thread whose per-thread default stream this is, or 0 */
    unsigned flags;
    struct task *tail;
    struct task **queued; /* a ring of the unfinished tails that it has had; see stream_await_room */
    unsigned queued_first, queued_count;
    struct capture *capture;
    struct frontier frontier;
    int priority;
    CUsynchronizationPolicy sync_policy;
    CUaccessPolicyWindow access_policy;
};

/* DRIVER_ENTER for a function that takes a stream. Checks the stream and its context, and replaces a default stream's
 * handle by the stream itself. */
#define STREAM_ENTER(stream)                                                                                           \
    DRIVER_ENTER();                                                                                                    \
    TRY(stream_get(stream, &(stream)))

/* STREAM_ENTER for a function that adds work. It also waits while the stream is full, and checks the rules of
 * capture. */
#define STREAM_ENTER_WORK(stream)                                                                                      \
    DRIVER_ENTER();                                                                                                    \
    TRY(stream_await_room(stream));                                                                                    \
    TRY(stream_get(stream, &(stream)));                                                                                \
    TRY(capture_check_stream(stream))

CUresult stream_create(CUcontext context, unsigned flags, CUstream *stream);
CUresult stream_get(CUstream handle, CUstream *stream);

/* Waits until the stream can take another call, as a caller does when a GPU's queue is full. Other streams are not
 * affected. Releases the lock while it waits. */
CUresult stream_await_room(CUstream handle);

/* Applies the legacy default stream's rules: makes the stream's tail wait for the other streams that its next work must
 * follow. */
CUresult stream_order(CUstream stream);

/* Queues `work`, or adds it to the graph if the stream is capturing. Takes the caller's reference to it. Null work
 * makes a task that does nothing, for an event to record. */
CUresult stream_submit(CUstream stream, struct work *work);

/* Waits for the stream's work so far, and returns the context's sticky error. Releases the lock while it waits. */
CUresult stream_drain(CUstream stream);

/* Makes `*tail` wait for the work so far in a context's streams, or tells whether there is any. With `blocking_only`,
 * only the streams that synchronise with the legacy default stream count. */
CUresult streams_join(CUcontext context, bool blocking_only, struct task **tail);
bool streams_busy(CUcontext context, bool blocking_only);

/* Waits for the work submitted so far to all of a context's streams, and returns its sticky error. Releases the lock
 * while it waits, so the caller must check its handles again afterwards. */
CUresult streams_drain(CUcontext context);

void streams_destroy(CUcontext context);

static inline bool stream_is_legacy(const struct CUstream_st *stream)
{
    return stream == stream->context->legacy_stream;
}

static inline bool stream_is_blocking(const struct CUstream_st *stream)
{
    return !(stream->flags & CU_STREAM_NON_BLOCKING);
}
