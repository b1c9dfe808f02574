/* Cuts what a lane brings into frames. One thread at a time. */
#pragma once

#include "link/link.h"
#include "wire/frame.h"

struct inbox {
    struct lane *lane;
    struct buffer held;
    size_t taken;
};

/* Never blocks. Returns 1 if a whole frame is there, 0 if none is yet, or a negative errno if the lane is lost. */
int inbox_poll(struct inbox *inbox);

/* Whether a whole frame has been received already. It does not read from the lane. */
bool inbox_has_frame(struct inbox *inbox);

/* After inbox_poll has returned 1: the frame, which stays in the inbox. Its bytes follow it. */
static inline struct frame *inbox_peek(struct inbox *inbox)
{
    return (struct frame *)(inbox->held.bytes + inbox->taken);
}

/* Removes that frame. It stays valid until the next poll. */
static inline struct frame *inbox_take(struct inbox *inbox)
{
    struct frame *frame = inbox_peek(inbox);
    inbox->taken += frame_extent(frame);
    return frame;
}
