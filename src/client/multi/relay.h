/* Copies from one server's device to another's that cannot go directly. They pass through two buffers of the client, a
 * part at a time, and so follow one another in the order of their calls. */
#pragma once

#include "client/rpc/call.h"
#include "client/state/stream.h"

struct relay_end {
    const yd_box *box;
    const struct stream *stream; /* on the box's server */
    enum call_mode mode;
};

/* The copy follows the present work of both streams, and is done when that of `to` is. */
CUresult relay_copy(struct relay_end to, struct relay_end from);
