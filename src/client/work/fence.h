/* Fences: points in streams, before which freed memory may still be in use. Callers lock a set themselves. */
#pragma once

#include "client/state/context.h"

struct fence {
    CUcontext context;
    CUstream stream;
    uint64_t sequence;
    bool owed;    /* all later work follows it; see rpc/owed_wait.h */
    bool watched; /* the worker will push its completion */
};

/* The latest fence of each of some streams. */
struct fences {
    struct buffer list;
};

/* A fence behind all that the stream's next work would follow. The stream must not be capturing. */
struct fence fence_now(struct stream *stream);

void fences_add(struct fences *fences, struct fence fence);
void fences_merge(struct fences *fences, const struct fences *others);

/* Asks the workers whether the fences' streams have got past them. */
void fences_ask(const struct fences *fences);

/* Waits for the fences' streams, unless one may be held until the program does something. */
void fences_await(const struct fences *fences);

/* Both forget the fences that have been passed, and have the worker say when those in the way are. The first returns
 * whether none is left. The second returns whether work that is given to `stream` from now on follows all that are
 * left, or for null, work in any stream. */
bool fences_are_passed(struct fences *fences);
bool fences_precede(struct fences *fences, const struct stream *stream);

/* Call it before a stream is destroyed, since its work may outlast it. */
void fence_end_stream(struct stream *stream);

/* Handles MESSAGE_STREAM_DONE. */
void fence_note_done(uint64_t subject, uint64_t sequence);
