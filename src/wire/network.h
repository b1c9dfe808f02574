/* The network that NCCL is offered: one-way *connections* between workers, which their clients drive. docs/nccl.md has
 * the design. A client numbers its connections from 1, and the messages of each from 0. */
#pragma once

#include "wire/frame.h"

enum {
    NETWORK_MOST_CONNECTIONS = 1024, /* of a worker */
    NETWORK_LANES = 2,               /* of a connection */
    NETWORK_REQUESTS = 32,           /* message n may be posted once message n - NETWORK_REQUESTS is done */
    NETWORK_BUFFERS = 3,             /* of a connection: NCCL has one for each of its protocols */
};

/* What ydAttachMemory is given: a stamp_kind of mirror/stamps.h for the next buffer, or this. */
enum { NETWORK_USE_FLAGS = 255 };

/* On the network lane. The subject is a connection, and frames for one that has been closed are dropped. */
enum network_type {
    NETWORK_FLAGS,    /* either way: changes of mirror/flags.h follow */
    NETWORK_POST,     /* to the worker: a span follows, to send as the next message or to receive it in */
    NETWORK_STAMPS,   /* to the client: the index of a buffer; runs of mirror/stamps.h follow */
    NETWORK_ACCEPTED, /* to the client: the sender's lanes have all come */
    NETWORK_DONE,     /* to the client: the message's number << 32 | its size */
    NETWORK_FAILED,   /* to the client: an errno. No further message will be done. */
};

/* On a connection's own lanes, the receiver sends this for each message that it has room for. The sender answers on the
 * same lane with this, and then the bytes. */
struct network_header {
    uint32_t number, size;
};
