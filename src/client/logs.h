/* The driver's log of errors: the program's callbacks for it, and CUDA_LOG_FILE. */
#pragma once

#include "wire/call.h"

/* Whether messages are waiting for logs_deliver. */
extern atomic_bool logs_pending;

/* Keeps a message from a worker. It arrives under locks, in whichever thread is reading the link, so no code of the
 * program's can run then. */
void logs_enqueue(CUlogLevel level, const char *text, size_t length);

/* Calls the callbacks. Each API call ends with this, so that, as locally, they run before the failed call returns. */
void logs_deliver(void);

/* For cuInit: asks for the log if a callback was registered before, and has it written to the file that CUDA_LOG_FILE
 * names, on this machine. */
void logs_start(void);

/* For the child of a fork. The messages that wait are the parent's, and another thread may have held a lock. */
void logs_forget(void);
