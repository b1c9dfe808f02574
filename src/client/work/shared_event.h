/* Interprocess events. Two processes can register the same memory and order their use of it with such an event. That
 * memory is on their node, while the event passes between their workers. So what a stream has written must be here
 * before the event happens, and what the other process has written must go to the worker after a wait for the event.
 * A host function that does nothing sees to both: its stream's writes arrive before it runs, and the host's are sent
 * before it returns. */
#pragma once

#include "client/state/context.h"

/* Call the first before an interprocess event is recorded in the stream, and the second after the stream has been told
 * to wait for one. */
CUresult shared_event_release(const struct stream *stream);
CUresult shared_event_acquire(const struct stream *stream);

/* The same where a whole context records or waits. Call both after the call itself has succeeded. */
CUresult shared_event_release_context(const struct context *context, CUevent event);

/* Makes an event that follows `event` and an exchange. The caller has the context wait for it, and destroys it. */
CUresult shared_event_acquire_context(const struct context *context, CUevent event, CUevent *exchanged);
