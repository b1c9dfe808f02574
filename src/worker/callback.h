/* Host functions. The driver calls one of the worker's, which holds the stream until the client has run the real one.
 *
 * The driver is slow to wake its thread for that, and calls one function at a time. So the worker also watches the work
 * before the function, and whichever sees it done first summons the client. */
#pragma once

/* A CUhostFn whose data is the client's token. */
void callback_run(void *token);

/* For the dispatcher, while it has nothing to do. */
void callback_look_ahead(void);
