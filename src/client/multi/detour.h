/* Work that belongs in one stream, but must run on another server: it runs in a temporary stream there, which is
 * ordered after the first stream's earlier work and before its later work. */
#pragma once

#include "client/state/context.h"

struct detour {
    const struct stream *stream;
    const struct stream *temporary; /* the temporary stream, on the other server */
    const struct stream *legacy;    /* null, or a further stream that it is ordered with */
    uint64_t direct_copy;           /* 0, or the direct copy of which the work is one half */
};

/* The work runs in `context` or, if that is null, in any of the worker's. A copy that names no stream
 * is ordered with that context's legacy stream too, which `with_legacy` asks for. */
CUresult detour_begin(struct detour *detour, const struct stream *stream, struct remote *remote, CUcontext context,
                      bool with_legacy);

/* If `address` is on another server than `*stream`, begins a detour and sets `*stream` to its temporary stream. */
CUresult detour_begin_for(struct detour *detour, CUstream *stream, uint64_t address, CUcontext context);

/* Orders the first stream after the work, and destroys the temporary one. Returns `result`, or its own error if that is
 * success. The detour may be all zeros, or one that failed to begin. */
CUresult detour_end(const struct detour *detour, CUresult result);
