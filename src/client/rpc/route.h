/* Which worker a call is for, in a run with several servers. */
#pragma once

#include "client/state/session.h"

/* That of the call's stream, else of its first object, address or device, else of the current context. */
struct remote *route_call(const struct wire_call *call, const uint64_t *arguments);

/* The first worker if there is no current context. */
struct remote *route_current(void);
