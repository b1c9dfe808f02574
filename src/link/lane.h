/* What a kind of lane implements. A kind's own structure starts with a struct lane. */
#pragma once

#include "account/account.h"
#include "link/link.h"

struct lane_methods {
    int (*send)(struct lane *lane, const struct iovec *parts, int count);
    /* Blocks until it has read `least` bytes, which may be 0, and reads up to `capacity`, which is not. */
    ssize_t (*receive)(struct lane *lane, void *buffer, size_t least, size_t capacity);
    bool (*wait)(struct lane *lane, int64_t timeout_us);
    void (*shutdown)(struct lane *lane);
    /* Async-signal-safe. The peer notices nothing. */
    void (*abandon)(struct lane *lane);
    void (*destroy)(struct lane *lane);
};

struct lane {
    const struct lane_methods *methods;
    struct account_slot *meter; /* null, or where to count the bytes */
};

int lane_send_bytes(struct lane *lane, const void *bytes, size_t size);

/* Like lane_receive_all, but fails with -ETIMEDOUT at the deadline. */
int lane_receive_by(struct lane *lane, void *buffer, size_t size, int64_t deadline);

/* These two accept null. */
void lane_abandon(struct lane *lane);
void lane_destroy(struct lane *lane);

/* A lane straight over a stream socket, which it takes over even if it fails and returns null. */
struct lane *socket_lane_create(int fd);

int socket_lane_fd(const struct lane *lane);
