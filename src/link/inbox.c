#include "link/inbox.h"

#include <errno.h>

enum { READ_SIZE = 256 << 10, KEEP_SIZE = 8 << 20 };

/* The size of the next frame, or of its header while that is all that is known. */
static size_t wanted(struct inbox *inbox)
{
    return inbox->held.size - inbox->taken < sizeof(struct frame) ? sizeof(struct frame)
                                                                  : frame_extent(inbox_peek(inbox));
}

bool inbox_has_frame(struct inbox *inbox)
{
    return inbox->held.size - inbox->taken >= wanted(inbox);
}

int inbox_poll(struct inbox *inbox)
{
    struct buffer *held = &inbox->held;
    for (;;) {
        size_t have = held->size - inbox->taken, want = wanted(inbox);
        if (have >= want)
            return 1;
        if (want > FRAME_LIMIT + sizeof(struct frame))
            return -EMSGSIZE;
        if (!have)
            buffer_reset(held, KEEP_SIZE);
        else if (inbox->taken)
            memmove(held->bytes, held->bytes + inbox->taken, have);
        held->size = have;
        inbox->taken = 0;
        size_t room = want - have > READ_SIZE ? want - have : READ_SIZE;
        if (held->capacity - have < room && !buffer_grow(held, room))
            return -ENOMEM;
        ssize_t got = lane_receive(inbox->lane, held->bytes + have, room);
        if (got <= 0)
            return (int)got;
        held->size += got;
    }
}
