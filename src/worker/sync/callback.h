/* Host functions. The driver calls a function of the worker's, which holds the stream until the client has run the real
 * one. The driver is slow to wake its thread for that, and calls one function at a time. So the worker also polls an
 * event recorded just before the function, and whichever of the two comes first calls the client. */
#pragma once

#include "worker/core/job.h"

/* Puts the client's function `token` in the call's stream. `flags` are yd_host_flags. */
CUresult callback_launch(const struct job *job, CUstream stream, uint64_t token, unsigned flags);

/* A CUhostFn whose data is the client's token. */
void callback_run(void *token);

/* Polls those events, if there are any. The dispatcher calls it while it has nothing to do. */
void callback_look_ahead(void);

/* For a posted call that has failed. If it was to add a host function that is called after errors too, the client gets
 * that call now: a stream on another server may be waiting for it. */
void callback_note_failure(const struct job *job, CUresult result);
