/* Orders streams that are on different servers. The earlier stream calls the client back, which then opens a gate
 * that the later one waits at, so the program's thread waits for neither. */
#pragma once

#include "client/state/context.h"

/* Gives a gate that opens once the stream's present work is done. */
CUresult order_signal(const struct stream *stream, uint32_t *gate);

/* The same, and if that work fails, the direct copy with this number is abandoned. 0 stands for none. */
CUresult order_signal_copy(const struct stream *stream, uint64_t copy, uint32_t *gate);

/* Makes the stream's later work wait for the gate. */
CUresult order_await(const struct stream *stream, uint32_t gate);

/* order_signal on the earlier stream, and order_await on the later. */
CUresult order_streams(const struct stream *earlier, const struct stream *later);

/* cuStreamWaitEvent, for an event of a context on another server. */
CUresult order_after_event(const struct stream *stream, CUevent event, const struct context *of_event);

/* Creates a stream for the client's own use. */
CUresult order_open_stream(const struct context *context, const struct stream **out);

/* Logs that this cannot be done "on another server", and returns the error. */
CUresult order_refuse(const char *what);
