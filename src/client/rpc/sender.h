/* Sends frames to a worker. All threads append their calls to one ordered queue, and a thread of ours sends those that
 * were posted, so that posting costs no system call. */
#pragma once

#include "client/state/remote.h"

enum send_urgency {
    SEND_LATER, /* the caller follows at once with a call that waits, and that sends both */
    SEND_SOON,
    SEND_NOW, /* the caller is about to wait, so it does the sending itself */
};

int sender_start(struct remote *remote);
void sender_append(struct remote *remote, const void *frame, size_t size, enum send_urgency urgency);

/* The same, unless the process is away or is about to be: then it returns false. */
bool sender_append_at_home(struct remote *remote, const void *frame, size_t size, enum send_urgency urgency);

/* Call it before sender_hold, so that every call that has passed as at home goes to the present worker. */
void sender_set_away(struct remote *remote, bool is_away);

/* Appends the frame, to be sent soon, only if exactly `work` calls that are work have been appended so far. */
bool sender_append_after(struct remote *remote, const void *frame, size_t size, uint64_t work);

/* Sends what is queued and then a ydPause. Later frames stay in the queue until the same thread releases them. */
void sender_hold(struct remote *remote, uint64_t attempt);
void sender_release(struct remote *remote);

/* Sends a frame on the side lane, where it does not queue behind calls. */
void sender_send_aside(struct remote *remote, unsigned type, uint64_t subject, const void *bytes, size_t size);
