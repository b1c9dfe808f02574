#include "client/multi/direct.h"

#include "client/multi/pairs.h"
#include "client/multi/rescue.h"
#include "client/state/context.h"
#include "client/state/stats.h"
#include "generated/submit.h"

/* Held while both halves are queued, so that all workers get the copies in the same order. Guards what follows. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t last_copy;

bool direct_is_possible(const struct stream *to, const struct stream *from)
{
    return shortcut_enabled(SHORTCUT_DIRECT) && pairs_join(context_remote(from->context), context_remote(to->context));
}

/* The source comes first: if it refuses the shape, the target has not been written to. */
CUresult direct_copy(struct relay_end to, struct relay_end from, uint64_t *copy)
{
    unsigned source = context_remote(from.stream->context)->index, target = context_remote(to.stream->context)->index;
    pthread_mutex_lock(&lock);
    *copy = ++last_copy;
    CUresult result =
        remote_ydCopyToPeer_with(OPTIONS(.mode = from.mode), from.box, *copy, target, from.stream->handle);
    if (!result)
        result = remote_ydCopyFromPeer_with(OPTIONS(.mode = to.mode), to.box, *copy, source, to.stream->handle);
    pthread_mutex_unlock(&lock);
    if (result)
        rescue_abandon(*copy);
    else
        stats_shortcut(SHORTCUT_DIRECT);
    return result;
}
