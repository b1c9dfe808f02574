/* The shortcut `early`: a pinned source is read before its stream gets to the copy, so that its bytes cross the link
 * while earlier work runs.
 *
 * Why it is exact. CUDA reads the source when the stream gets there. Until then a program may change it only if it
 * knows that the stream is still held, and it can know that only if it has yet to release what holds the stream. A
 * stream is held by a host function, by a wait for a value or for another process or server, or by a kernel that polls
 * a flag. Behind the first kinds nothing is read early (work/copy.c). Whether a kernel polls cannot be seen, so behind
 * an unfinished kernel the early bytes are a guess. A flag can be set in three ways:
 *
 * - By another process, in device memory that it shares. A process that has ever shared some makes no guess.
 * - By the host, in memory that is mirrored or shared. Guesses are revoked before any change to the first is sent, and
 *   none is made while there is any of the second.
 * - By work that is submitted later. Work that is ordered after those kernels cannot be what ends them. Guesses are
 *   revoked before any other work that writes to the device is sent.
 *
 * A revoked copy that its stream has not reached reads its source again when the stream gets there. One that the stream
 * has reached was not held by anything that the program did afterwards. */
#pragma once

#include "client/state/context.h"

enum early_read {
    EARLY_NEVER,
    EARLY_SURE,  /* no unfinished kernel comes before the copy */
    EARLY_GUESS, /* it must go with a yd_guess */
};

/* Call it before the source is read. For a guess, `epoch` receives that of the yd_guess. */
enum early_read early_begin(const struct stream *stream, uint64_t *epoch);

/* Call it before every call that gives a stream work. */
CUresult early_before_work(const struct wire_call *call, const uint64_t *arguments);

/* Call it before a change to mirrored memory is sent on the side lane. */
void early_before_update(void);

/* Call it before device memory is shared with another process, in either direction. */
CUresult early_before_sharing(void);

/* Whether that has ever happened. */
bool early_memory_is_shared(void);
