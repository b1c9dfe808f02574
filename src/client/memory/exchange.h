/* The client's end of mirrored memory, for all of the run's servers. */
#pragma once

#include "client/rpc/call.h"
#include "mirror/mirror.h"
#include "wire/frame.h"

/* Whether managed memory at this span would be paged; see paging.h. */
bool exchange_can_page(struct span span);

/* `flags` are region_flags. Unless the region is unseen, its bytes are sent, so the worker must have it already. */
CUresult exchange_add(struct remote *remote, struct span span, unsigned flags);

/* Ends the region at every worker. */
void exchange_remove(uint64_t address);

/* Sends the host's writes. */
void exchange_push(enum mirror_scope scope);

/* Makes later calls wait in the worker until it has what was pushed. With MODE_WAIT, this waits too. */
CUresult exchange_await(enum call_mode mode);

/* One of these must come before a stream is made to wait for a word. */
void exchange_note_awaited(uint64_t address, size_t size);
void exchange_note_operations(const CUstreamBatchMemOpParams *operations, unsigned count);

/* Has the pump, which polls for flags while work runs, start at once. */
void exchange_wake_pump(void);

/* Takes in a worker's message about mirrored memory. */
void exchange_take(struct remote *remote, const struct frame *frame);
