/* A job is one call of the client's, from its frame to its reply. Every handler receives its job. */
#pragma once

#include "profile/record.h"
#include "wire/codec.h"
#include "wire/frame.h"
#include "worker/core/driver.h"
#include "worker/core/object.h"

/* What a handler returns, through job_defer, when it has not finished. It never reaches the client. */
#define JOB_DEFERRED ((CUresult)-1)

/* Likewise through job_pause, when it has given its stream only a part of the work. */
#define JOB_PAUSED ((CUresult)-2)

struct job;

/* The part of a call that would block the dispatcher, and that a helper thread runs instead. */
struct deferred {
    CUresult (*run)(struct job *job);
    void *target; /* the stream or event to wait for, or the state of a paused job */
};

struct job {
    struct codec codec; /* first, so that the codec's callbacks can find the job */
    struct frame frame;
    CUresult refusal; /* if set, the call fails with it: it names an unknown handle, or its reply cannot be written */
    struct origin origin;
    struct object *stream, *function; /* the last of each among the call's arguments */
    struct attachment *attachment;    /* goes to the object that the call creates, and is destroyed if there is none */
    void *scratch;                    /* memory that outputs point to; freed after the reply */
    bool names_event;
    bool has_events;        /* two events time its work; see profile/timing.h */
    unsigned queue_entries; /* how many it has put in its stream's queue, if the handler knows; see queue/depth.h */
    struct deferred deferred;
    struct work_tag tag; /* if the frame has FRAME_TAGGED */
    struct trace *trace; /* null unless the journal may need the call */
    struct image *image; /* what it has loaded or, in a replay, is to load. The job holds no reference. */

    struct request request;
};

/* Decodes the call and translates its handles, in place: the bytes that follow the frame must last until the job is
 * finished. Ends the worker if they are malformed. `trace` may be null. */
void job_read(struct job *job, struct frame *frame, struct trace *trace);

/* The context of the call's stream or event, or else the calling thread's. */
CUcontext job_context(const struct job *job);

/* The context of `stream`, which must be the call's stream. Null if there is none. */
CUcontext job_stream_context(const struct job *job, CUstream stream);

/* The client's handle for the call's stream or, since each context has a legacy stream, for that stream's context. */
static inline uint64_t job_stream_handle(const struct job *job)
{
    return job->stream ? job->stream->entry.handle : job->frame.subject;
}

/* The function of the call's kernel in the call's context, if that is where it was last loaded; or null. */
CUfunction job_loaded_function(const struct job *job);

/* Whether it rebuilds the state of a process that is being moved here. */
static inline bool job_is_replay(const struct job *job)
{
    return job->trace && job->trace->is_replay;
}

/* For `return job_defer(...)` in a handler. The call's inputs are gone by the time that the rest runs. */
static inline CUresult job_defer(struct job *job, struct deferred rest)
{
    job->deferred = rest;
    return JOB_DEFERRED;
}

/* The same for a call with no outputs, whose rest the dispatcher runs once the stream has room. The client is told that
 * the call has succeeded. */
static inline CUresult job_pause(struct job *job, struct deferred rest)
{
    job->deferred = rest;
    return JOB_PAUSED;
}
