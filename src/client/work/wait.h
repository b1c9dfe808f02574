/* Waits for the device, and queries. Where the work is known to be done, they need no round trip. */
#pragma once

#include "client/state/context.h"

/* A null stream is the legacy one. */
CUresult wait_for_stream(CUstream handle);
CUresult wait_query_stream(CUstream handle);

/* A null context is the current one. */
CUresult wait_for_context(CUcontext handle);

CUresult wait_for_all_contexts(void);
