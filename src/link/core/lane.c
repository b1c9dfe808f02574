#include "link/core/lane.h"

#include "base/deadline.h"

#include <errno.h>

int lane_send(struct lane *lane, const struct iovec *parts, int count)
{
    if (lane->counters) {
        size_t size = 0;
        for (int i = 0; i < count; i++)
            size += parts[i].iov_len;
        atomic_fetch_add_explicit(lane->counters->sent, size, memory_order_relaxed);
    }
    return lane->methods->send(lane, parts, count);
}

int lane_send_bytes(struct lane *lane, const void *bytes, size_t size)
{
    return lane_send(lane, &(struct iovec){(void *)bytes, size}, 1);
}

static ssize_t receive(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    ssize_t got = capacity ? lane->methods->receive(lane, buffer, least, capacity) : 0;
    if (got > 0 && lane->counters)
        atomic_fetch_add_explicit(lane->counters->received, got, memory_order_relaxed);
    return got;
}

ssize_t lane_receive(struct lane *lane, void *buffer, size_t capacity)
{
    return receive(lane, buffer, 0, capacity);
}

int lane_receive_all(struct lane *lane, void *buffer, size_t size)
{
    ssize_t got = receive(lane, buffer, size, size);
    return got < 0 ? (int)got : 0;
}

int lane_receive_by(struct lane *lane, void *buffer, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = lane_receive(lane, (char *)buffer + done, size - done);
        if (got < 0)
            return (int)got;
        if (got == 0 && !lane_wait(lane, deadline_left(deadline)))
            return -ETIMEDOUT;
        done += (size_t)got;
    }
    return 0;
}

bool lane_wait(struct lane *lane, int64_t timeout_us)
{
    return lane->methods->wait(lane, timeout_us);
}

void lane_shutdown(struct lane *lane)
{
    lane->methods->shutdown(lane);
}

void lane_abandon(struct lane *lane)
{
    if (lane)
        lane->methods->abandon(lane);
}

void lane_destroy(struct lane *lane)
{
    if (lane)
        lane->methods->destroy(lane);
}
