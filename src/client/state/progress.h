/* Follows which work is known to be done, so that waiting for an idle stream needs no round trip. Each piece of work
 * gets its context's next sequence number after its call has been queued, and a wait reads its goal before it is
 * queued. So a goal never includes work that the wait does not cover. */
#pragma once

#include "client/state/context.h"

/* What a wait that began now would have to see done. */
struct progress_goal {
    uint64_t sequence;
    bool reached;
    bool alone; /* no other stream of the context has work */

    bool watched;        /* the worker will push its completion */
    bool only_uploads;   /* the process has no unfinished work but uploads of bytes in hand, in this context */
    bool ends_in_upload; /* the stream's last work is such an upload */
    CUstream stream;     /* for a context: the last that was given work */
};

/* Counts a piece of work that has just been queued for the stream, and returns its sequence number. */
uint64_t progress_submit(struct stream *stream);

/* Notes that the stream's last work may wait for the host. */
void progress_gate(struct stream *stream);

/* Notes that this work of the stream is an upload to device memory, and that the client has its bytes in hand. */
void progress_note_upload(struct stream *stream, uint64_t sequence);

struct progress_goal progress_of_stream(const struct stream *stream);
struct progress_goal progress_of_context(const struct context *context);

/* Whether this work of the stream, which may have been destroyed since, is known to be done. */
bool progress_has_reached(CUcontext context, CUstream stream, uint64_t sequence);

/* Notes that the worker will push the completion of this work. */
void progress_watch(struct stream *stream, uint64_t sequence);

/* Note that work up to `sequence` is done. */
void progress_reach(struct stream *stream, uint64_t sequence);
void progress_context_done(struct context *context, uint64_t sequence);

/* Messages from the worker. The subject is a stream or, for its legacy stream, a context. */
void progress_stream_done(uint64_t subject, uint64_t sequence);
void progress_event_done(CUevent handle, uint64_t sequence);

/* Whether no context has unfinished work, and whether any has unfinished work that may wait for the host. */
bool progress_is_idle(void);
bool progress_is_gated(void);

/* Changes whenever the program may have learnt of progress before the completion that goes with it has arrived: from a
 * host function, or from memory that the device writes. A query may answer "not ready" by itself only while the epoch
 * is the one in which the worker last said so. */
uint64_t progress_epoch(void);
void progress_next_epoch(void);
