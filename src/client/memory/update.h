/* Updates of mirrored memory between the client and one worker; see mirror/mirror.h. The caller locks. */
#pragma once

#include "client/state/remote.h"
#include "mirror/mirror.h"
#include "mirror/pump.h"
#include "wire/call.h"
#include "wire/frame.h"

/* Each worker has every region. What one writes differs here from the others' twins, and so goes on to them. */
struct exchange {
    struct mirror mirror;
    struct remote *remote;
    struct pump pump;

    _Atomic uint64_t frames_sent, frames_awaited;
    bool filling;                 /* the lines being sent are a new region's first */
    bool update_is_open;          /* a part of an update has been sent, but not its last */
    struct lines releasing;       /* changes to words that streams wait for, kept for the update's end */
    struct buffer unacknowledged; /* of struct sent_line, oldest first */

    struct lines incoming; /* the parts of the worker's update that have come so far */
};

void update_init(struct exchange *exchange, struct remote *remote);

/* Sends a consistent update of what has changed, and returns whether anything had. With MIRROR_SMALL the other regions
 * are scanned only if a small one has changed. */
bool update_send(struct exchange *exchange, enum mirror_scope scope);

/* Sends the bytes of a region that the device cannot be using yet. */
void update_send_new(struct exchange *exchange, struct region *region);

/* Notes a word that a stream waits for. */
bool update_note_awaited(struct span word);

/* Takes in a MESSAGE_MIRROR. */
void update_take(struct exchange *exchange, const struct frame *frame);

/* Ends the session, since the program could otherwise go on with a wrong value. */
void update_fail(uint64_t conflict, CUresult error);
