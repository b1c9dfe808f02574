/* Creates and destroys streams, for the program and for the client's own use. */
#pragma once

#include "client/state/context.h"

/* In the current context. */
CUresult stream_create(CUstream *handle, unsigned flags, int priority);

/* Fills in the record of a stream that the worker has just created. */
void stream_init(CUstream handle, struct context *context, unsigned flags);

/* The calling thread's own default stream in the current context. On the wire it is a stream like any other. */
CUstream stream_of_thread(void);

/* Turns the program's stream argument into a handle. `own` is the stream that null means in the variant that was
 * called: per-thread for _ptsz and _ptds, else legacy. In the result, null always means the legacy stream. */
static inline CUstream stream_resolve(CUstream stream, CUstream own)
{
    stream = stream ? stream : own;
    return stream == CU_STREAM_PER_THREAD ? stream_of_thread() : stream == CU_STREAM_LEGACY ? NULL : stream;
}

CUresult stream_destroy(CUstream handle);

/* Notes that the call just made, if it succeeded, may make its stream wait for the host. Returns `result`. */
CUresult stream_note_gate(CUstream handle, CUresult result);
