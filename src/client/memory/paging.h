/* Managed memory on demand. A large allocation starts with its blocks absent, so it costs nothing until the program
 * touches it. A block is loaded then, and is mirrored until the device has rewritten much of it. This needs a
 * userfaultfd that system calls can wait on, and a run with one server. */
#pragma once

#include "client/memory/update.h"

/* Starts the thread that serves page faults. It takes `lock`, which the caller of every function here holds. */
bool paging_start(struct exchange *exchange, pthread_mutex_t *lock);

bool paging_add(struct region *region);
void paging_remove(const struct region *region);

/* Takes in MESSAGE_BLOCKS_BEGIN or MESSAGE_BLOCKS_END. */
void paging_take(const struct frame *frame);

/* For when the device is idle: gives up the blocks that it has lately rewritten, so that doing so again moves no bytes.
 */
void paging_evict(void);
