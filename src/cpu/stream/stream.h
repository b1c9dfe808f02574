/* Streams: chains of tasks, with the legacy default stream's rules between them. */
#pragma once

#include "cpu/core/context.h"
#include "cpu/stream/capture.h"

struct CUstream_st {
    struct object object;
    CUcontext context;
    uint64_t id;
    uint64_t thread; /* whose per-thread default stream this is, or 0 */
    unsigned flags;
    struct task *tail;
    struct capture *capture;
    struct frontier frontier;
    int priority;
    CUsynchronizationPolicy sync_policy;
    CUaccessPolicyWindow access_policy;
};

/* Opens an API function on a stream of a working context, and replaces a default stream's handle by the stream. */
#define STREAM_ENTER(stream)                                                                                           \
    DRIVER_ENTER();                                                                                                    \
    TRY(stream_get(stream, &(stream)))

/* The same for one that adds work. */
#define STREAM_ENTER_WORK(stream)                                                                                      \
    DRIVER_ENTER();                                                                                                    \
    task_throttle();                                                                                                   \
    TRY(stream_get(stream, &(stream)));                                                                                \
    TRY(capture_check_stream(stream))

CUresult stream_create(CUcontext context, unsigned flags, CUstream *stream);
CUresult stream_get(CUstream handle, CUstream *stream);

/* Makes the stream's tail wait for what the legacy default stream's rules put before its next work. */
CUresult stream_order(CUstream stream);

/* Runs or captures `work`, and takes the caller's reference to it. Null work marks a point in time. */
CUresult stream_submit(CUstream stream, struct work *work);

/* Waits for the stream's own work, without the lock, and returns the context's sticky error. */
CUresult stream_drain(CUstream stream);

/* Over a context's streams, or only those that synchronise with the legacy default stream. */
CUresult streams_join(CUcontext context, bool blocking_only, struct task **tail);
bool streams_busy(CUcontext context, bool blocking_only);
void streams_destroy(CUcontext context);

static inline bool stream_is_legacy(const struct CUstream_st *stream)
{
    return stream == stream->context->legacy_stream;
}

static inline bool stream_is_blocking(const struct CUstream_st *stream)
{
    return !(stream->flags & CU_STREAM_NON_BLOCKING);
}
