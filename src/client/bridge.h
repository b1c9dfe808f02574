/* Orders streams that are on different servers. The earlier stream calls the client back, which then opens a gate
 * that the later one waits at, so the program's thread waits for neither. */
#pragma once

#include "client/object.h"

/* Gives a gate that opens once the stream's present work is done. */
CUresult bridge_signal(const struct stream *stream, uint32_t *gate);

/* Makes the stream's later work wait for the gate. */
CUresult bridge_await(const struct stream *stream, uint32_t gate);

/* Both of those. */
CUresult bridge_order(const struct stream *earlier, const struct stream *later);

CUresult bridge_await_event(const struct stream *stream, CUevent event, const struct context *of_event);

/* Work that belongs in one stream, but must run on another server. */
struct detour {
    const struct stream *stream;
    const struct stream *beside; /* takes the work */
    const struct stream *legacy; /* null, or a further stream that it is ordered with */
};

/* The work runs in `context` or, if that is null, in any of the worker's. A copy that names no stream
 * is ordered with that context's legacy stream too, which `with_legacy` asks for. */
CUresult bridge_begin_detour(struct detour *detour, const struct stream *stream, const struct remote *remote,
                             CUcontext context, bool with_legacy);

/* Begins a detour if `address` is on another server than `*stream`, and then puts the stream beside it there. */
CUresult bridge_detour_to(struct detour *detour, CUstream *stream, uint64_t address, CUcontext context);

/* Returns `result`, unless that is success and this fails. It takes a detour that is zero or failed to begin. */
CUresult bridge_end_detour(const struct detour *detour, CUresult result);

/* Logs that this cannot be done "on another server", and returns the error. */
CUresult bridge_refuse(const char *what);
