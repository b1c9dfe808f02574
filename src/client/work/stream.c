#include "client/work/stream.h"

#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/graph.h"
#include "client/state/object.h"
#include "client/state/progress.h"
#include "client/state/session.h"
#include "client/state/stream.h"
#include "client/work/fence.h"
#include "generated/remote.h"

/* The calling thread's own default streams, one for each context in which it has used that stream. */
static _Thread_local struct buffer thread_streams;
static pthread_key_t thread_key;

void stream_init(CUstream handle, struct context *context, unsigned flags)
{
    struct stream *stream = stream_state(object_find(handle, KIND_STREAM));
    stream->handle = handle;
    stream->blocking = !(flags & CU_STREAM_NON_BLOCKING);
    stream->context = context;
}

CUresult stream_create(CUstream *handle, unsigned int flags, int priority)
{
    CUresult result = remote_cuStreamCreateWithPriority(handle, flags, priority);
    if (!result)
        stream_init(*handle, context_current(), flags);
    return result;
}

CUresult stream_destroy(CUstream handle)
{
    struct stream *stream = handle ? stream_find(handle) : NULL;
    bool plain = stream && !stream->capture;
    if (stream)
        fence_end_stream(stream);
    if (stream && stream->capture)
        capture_drop_stream(stream);
    return remote_cuStreamDestroy_v2_with(OPTIONS(.mode = plain ? MODE_BY_CLASS : MODE_WAIT), handle);
}

static void destroy_thread_streams(void *value)
{
    struct buffer *list = value;
    const CUstream *streams = (const CUstream *)list->bytes;
    for (size_t i = 0; session_ready && i < list->size / sizeof(CUstream); i++)
        if (stream_find(streams[i]))
            stream_destroy(streams[i]);
    buffer_reset(list, 0);
}

static void create_thread_key(void)
{
    pthread_key_create(&thread_key, destroy_thread_streams);
}

CUstream stream_of_thread(void)
{
    struct buffer *list = &thread_streams;
    const struct context *context = context_current();
    CUstream *streams = (CUstream *)list->bytes, *vacant = NULL, created;
    for (size_t i = 0; i < list->size / sizeof(CUstream); i++) {
        const struct stream *stream = stream_find(streams[i]);
        if (stream && stream->context == context)
            return streams[i];
        if (!stream)
            vacant = &streams[i];
    }
    /* The error need not be returned: whatever caused it also makes the driver refuse the caller's own call. */
    if (stream_create(&created, CU_STREAM_DEFAULT, 0) != CUDA_SUCCESS)
        return CU_STREAM_PER_THREAD;
    stream_find(created)->implicit = true;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_thread_key);
    pthread_setspecific(thread_key, list);
    if (vacant)
        *vacant = created;
    else
        buffer_append(list, &created, sizeof(CUstream));
    return created;
}

CUresult stream_note_gate(CUstream handle, CUresult result)
{
    struct stream *stream = stream_find(handle);
    if (!result && stream && stream->capture)
        graph_note_gate();
    else if (!result && stream)
        progress_gate(stream);
    return result;
}
