/* Retaining primary contexts, which the client also does for its own needs. */
#pragma once

#include "client/state/context.h"

/* Guards every context's references and flags. It is recursive, because the destructors of values that libraries have
 * stored with a context run under it, and may make calls. */
extern pthread_mutex_t context_lifetime_lock;

CUresult primary_retain(struct context *context);

/* Makes sure that the server has an active context, by retaining a primary one if it has none. */
CUresult primary_provide(const struct remote *remote);
