/* What the client knows of a stream. */
#pragma once

#include "client/state/object.h"

/* A capture in progress. It lives in the stream that began it. */
struct capture {
    uint64_t id;
    CUstreamCaptureMode mode;
    const struct thread *thread;
    CUgraph graph;  /* null until the program has been given it */
    bool plain;     /* one stream's calls, and nothing else, make up the graph */
    uint64_t shape; /* a hash of those calls */
};

enum { KERNEL_COLUMNS = 8 };

/* The kernels that something is ordered after; see rpc/kernels.h. */
struct kernel_clock {
    uint64_t last[KERNEL_COLUMNS];
};

/* Sequence numbers count the work given to a context; progress.h keeps them. */
struct stream {
    struct context *context;
    CUstream handle; /* null for the legacy stream */
    bool blocking;
    bool implicit;       /* a thread's own default stream, which the program cannot destroy */
    atomic_bool fenced;  /* memory has been freed in it; see work/fence.h */
    atomic_bool crowded; /* the worker has a long backlog for it, so a thread that adds to that must wait */
    uint64_t submitted, completed;
    uint64_t last_upload;            /* the last of its work that was an upload of bytes in hand */
    uint64_t watched;                /* the sequence number whose completion the worker will push */
    uint64_t epoch;                  /* progress_epoch() when the worker was last asked about it */
    struct capture *_Atomic capture; /* the one that it is part of */
    struct capture begun;
    struct kernel_clock kernels;
};

OBJECT_STATE(stream_state, struct stream)
