/* The shortcut `frees`: cuMemFree waits for the device, but the client may return at once and owe that wait. It records
 * an event behind the work, and waits for the event before the first later call that could tell the difference. If the
 * program's own next wait comes first, the free has cost no round trip.
 *
 * Why it is exact. A wait is owed only if all the context's unfinished work is in one stream, and touches nothing but
 * device memory of this process. That leaves these ways of seeing that the work has not ended:
 *
 * - Host memory. No copy with the host or host function is unfinished, and the device can reach no host memory. Making
 *   some reachable is a call that pays the wait first.
 * - Other streams, events and queries. Later work in the same stream follows the earlier work anyway. Every other call
 *   that reaches a worker pays first, but for the few in owed_wait_concerns that depend on no work. So do the queries
 *   that the client answers itself, and its frees in other streams.
 * - Other threads. They pay too. NVIDIA's driver also holds their launches while a free waits.
 * - Other processes. A process that has ever shared device memory owes nothing, and an interprocess event is not among
 *   the work that allows it.
 * - The freed memory. It stays mapped until the work is known to be done. If it is allocated again meanwhile, its new
 *   uses are later calls like any other.
 * - Errors. One that is known is returned. A kernel that has yet to fail is reported by a later call, which CUDA allows
 *   of any call but a synchronisation, and before any result of the device reaches the program. A wait that is still
 *   owed at exit is made then, and its failure is logged.
 * - Output. CUDA does not promise that a free flushes what kernels have printed. All the same, once one has printed no
 *   wait is owed, and nor is one for a program's first few frees. */
#pragma once

#include "client/state/context.h"

/* Whether a wait can be owed for the present context, and for which stream. */
struct stream *owed_wait_choose(struct context *context);

/* Owes a wait for `event`, which has just been recorded in the stream. */
void owed_wait_begin(struct stream *stream, CUevent event);

/* Whether this call must come after a wait that is owed. `stream` is the call's, or null. */
bool owed_wait_concerns(const struct wire_call *call, const uint64_t *arguments, const struct stream *stream);

/* Makes the wait that is owed, if there is one. An error that it finds stays with the context. */
void owed_wait_pay(void);

/* The same, unless it is owed for this stream. Call it where the client takes a place in a stream without any call. */
void owed_wait_pay_before(const struct stream *stream);

/* Notes a call that has given its stream work. `subject` is the first object among its arguments. */
void owed_wait_note_work(const struct wire_call *call, const uint64_t *arguments, const struct stream *stream,
                         struct object *subject);

/* Notes that a kernel has printed. */
void owed_wait_note_output(void);
