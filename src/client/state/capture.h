/* Stream capture. The client follows which streams are capturing, and applies CUDA's rules on capture modes to each of
 * the program's threads. The worker's threads are in the relaxed mode, except during a call marked FRAME_STRICT.
 *
 * Any error during a capture may have invalidated it. From then until all captures have ended, calls on capturing
 * streams are neither posted nor answered by the client. */
#pragma once

#include "client/state/context.h"

extern atomic_int capture_count;

/* Whether the calling thread's mode forbids unsafe calls now. */
bool capture_is_strict(void);

/* Whether a capture could make a wait for this stream an error, whatever the thread's mode. */
bool capture_concerns(const struct stream *stream);

bool capture_allows_posting_slow(const struct stream *stream);

/* The stream may be null. */
static inline bool capture_allows_posting(const struct stream *stream)
{
    return !capture_count || capture_allows_posting_slow(stream);
}

/* After an error: the driver may have invalidated the captures in progress. */
void capture_doubt(void);

/* Notes that the stream has begun a capture, in the calling thread. */
void capture_begin(struct stream *stream, struct capture capture);

/* Ends the capture that the stream began, for all streams that have joined it. */
void capture_end(struct stream *stream);

/* Notes a call that the stream's capture has taken. */
void capture_note(struct stream *stream, uint64_t call);

/* Notes that the stream has waited for an event that was captured in `source`. */
void capture_join(struct stream *stream, CUstream source, uint64_t id);

/* Call these when a stream or a context is destroyed in the middle of a capture. */
void capture_drop_stream(struct stream *stream);
void capture_drop_context(const struct context *context);
