#include "client/state/capture.h"

#include "base/map.h"
#include "client/state/context.h"
#include "client/state/thread.h"

#include <pthread.h>

atomic_int capture_count;

static atomic_int global_count, blocking_count;
static atomic_bool doubtful;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct buffer members;                            /* every stream that is capturing */
static uint64_t last_id;

/* Whether this thread has begun a capture, still in progress, in a mode other than relaxed. */
static bool has_strict_capture(void)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    struct stream **streams = (struct stream **)members.bytes;
    for (size_t i = 0; i < members.size / sizeof(void *); i++) {
        const struct capture *capture = streams[i]->capture;
        found |= capture->thread == &this_thread && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool capture_is_strict(void)
{
    if (!capture_count || this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    return (this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && global_count) || has_strict_capture();
}

bool capture_concerns(const struct stream *stream)
{
    return capture_count && (stream->capture || (!stream->handle && blocking_count));
}

bool capture_allows_posting_slow(const struct stream *stream)
{
    if (!stream)
        return true;
    return stream->capture ? !doubtful : stream->handle || !blocking_count;
}

void capture_doubt(void)
{
    if (capture_count)
        doubtful = true;
}

void capture_note(struct stream *stream, uint64_t call)
{
    struct capture *capture = stream->capture;
    if (capture)
        capture->shape = hash_mix(capture->shape, call);
}

/* ---- Members */

static void add_locked(struct stream *stream, struct capture *capture)
{
    buffer_append(&members, &stream, sizeof(void *));
    stream->capture = capture;
    blocking_count += stream->blocking;
}

/* Removes one stream, or the whole capture if that stream began it. */
static void remove_locked(struct stream *stream)
{
    struct capture *capture = stream->capture;
    bool whole = capture == &stream->begun;
    struct stream **streams = (struct stream **)members.bytes;
    size_t kept = 0;
    for (size_t i = 0; i < members.size / sizeof(void *); i++) {
        if (streams[i] == stream || (whole && streams[i]->capture == capture)) {
            streams[i]->capture = NULL;
            blocking_count -= streams[i]->blocking;
        } else {
            streams[kept++] = streams[i];
        }
    }
    members.size = kept * sizeof(void *);
    if (whole) {
        global_count -= capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (--capture_count == 0)
            doubtful = false;
    }
}

void capture_join(struct stream *stream, CUstream source, uint64_t id)
{
    const struct stream *origin = stream_find(source);
    pthread_mutex_lock(&lock);
    struct capture *capture = origin ? origin->capture : NULL;
    if (capture && capture->id == id) {
        capture->plain = false;
        if (!stream->capture)
            add_locked(stream, capture);
    }
    pthread_mutex_unlock(&lock);
}

void capture_drop_stream(struct stream *stream)
{
    pthread_mutex_lock(&lock);
    capture_doubt();
    if (stream->capture)
        remove_locked(stream);
    pthread_mutex_unlock(&lock);
}

void capture_drop_context(const struct context *context)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < members.size / sizeof(void *); i++) {
        struct stream *stream = ((struct stream **)members.bytes)[i];
        if (stream->context == context) {
            remove_locked(stream);
            i = (size_t)-1;
        }
    }
    pthread_mutex_unlock(&lock);
}

void capture_begin(struct stream *stream, struct capture capture)
{
    pthread_mutex_lock(&lock);
    stream->begun = capture;
    stream->begun.id = ++last_id;
    stream->begun.thread = &this_thread;
    add_locked(stream, &stream->begun);
    global_count += capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    capture_count++;
    pthread_mutex_unlock(&lock);
}

void capture_end(struct stream *stream)
{
    pthread_mutex_lock(&lock);
    remove_locked(stream);
    pthread_mutex_unlock(&lock);
}
