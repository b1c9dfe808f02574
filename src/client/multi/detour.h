/* Work that belongs in one stream, but must run on another server: it runs in a temporary stream there, which is
 * ordered after the first stream's earlier work and before its later work. */
#pragma once

#include "client/state/context.h"

struct detour {
    const struct stream *stream;
    const struct stream *beside; /* takes the work */
    const struct stream *legacy; /* null, or a further stream that it is ordered with */
};

/* The work runs in `context` or, if that is null, in any of the worker's. A copy that names no stream
 * is ordered with that context's legacy stream too, which `with_legacy` asks for. */
CUresult detour_begin(struct detour *detour, const struct stream *stream, struct remote *remote, CUcontext context,
                      bool with_legacy);

/* Begins a detour if `address` is on another server than `*stream`, and then puts the stream beside it there. */
CUresult detour_begin_for(struct detour *detour, CUstream *stream, uint64_t address, CUcontext context);

/* Returns `result`, unless that is success and this fails. It takes a detour that is zero or failed to begin. */
CUresult detour_end(const struct detour *detour, CUresult result);
