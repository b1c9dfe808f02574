/* Sends the host's writes to mirrored memory to the workers, and takes in the devices'. */
#pragma once

#include "client/rpc/call.h"
#include "mirror/mirror.h"

CUresult exchange_add(struct remote *remote, struct span span, unsigned flags);

/* Ends the region at every worker. */
void exchange_remove(uint64_t address);

void exchange_push(enum mirror_scope scope);

/* Makes later calls wait in the worker until it has what was pushed. With MODE_WAIT, this waits too. */
CUresult exchange_await(enum call_mode mode);

/* Has the pump, which polls for flags while work runs, start at once. */
void exchange_wake_pump(void);

/* A message from the worker. */
void exchange_apply(struct remote *remote, const void *lines, size_t size);
