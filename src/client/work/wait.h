/* Waits for the device, and queries. Where the work is known to be done, they need no round trip. */
#pragma once

#include "client/state/context.h"
#include "client/support/environment.h"

/* The program's own waits and queries, which a capture in progress may forbid. A null stream is the legacy one, and a
 * null context the current one. */
CUresult wait_synchronize_stream(CUstream handle);
CUresult wait_synchronize_context(CUcontext handle);
CUresult wait_query_stream(CUstream handle);

/* The rest are waits that the client makes within another call, such as a copy. The driver's own waits there are not
 * subject to any thread's capture mode, so these leave alone every capture that the stream has no part in. */
CUresult wait_for_stream(CUstream handle);

/* Waits for the stream unless it is capturing. Unlike a wait of the program's, this never invalidates a capture. */
CUresult wait_for_launch(CUstream handle);

/* Every launch of a kernel or graph returns through this. */
static inline CUresult wait_if_launches_block(CUstream handle, CUresult result)
{
    return result || !environment_blocks_launches ? result : wait_for_launch(handle);
}

/* A null context is the current one. */
CUresult wait_for_context(CUcontext handle);

CUresult wait_for_all_contexts(void);
