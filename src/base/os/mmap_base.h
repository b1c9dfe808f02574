/* Starts a worker with its libraries at addresses that no client uses.
 *
 * A worker mirrors a client's memory at the client's addresses, so it must have nothing of its own there. Linux puts a
 * program's libraries and large allocations just below the room that its stack may grow into. A far larger limit on the
 * stack during the exec therefore moves the worker's far below any client's, and they stay as random as before. */
#pragma once

/* Call it just before the exec. It does nothing if the stack has a hard limit. */
void mmap_base_lower(void);

/* The new program calls this before it starts a thread, since glibc gives each thread a stack of the limit's size. */
void mmap_base_restore_limits(void);
