/* What CUDA, and the client, keep for each of the program's threads. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

struct thread {
    CUcontext current;
    struct buffer pushed; /* the contexts under the current one */

    CUstreamCaptureMode capture_mode;
    bool in_callback;
    bool registered;
    uint64_t last_work;      /* the sequence number of the last work that it gave a stream; see progress.h */
    struct span last_pinned; /* that it has allocated; see nccl/layout.h */
    struct buffer frame;     /* the request, and then the reply, of the call in progress */
    struct buffer packed;    /* kernel arguments, or the rows of a copy */
};

extern _Thread_local struct thread this_thread;

/* Has the thread's buffers freed when it ends. */
void thread_register(void);
