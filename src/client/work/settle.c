#include "client/work/settle.h"

#include "client/memory/early.h"
#include "client/state/capture.h"
#include "client/state/progress.h"
#include "client/state/stats.h"

void settle_note_upload(const struct plan *plan)
{
    const struct end *to = &plan->to;
    struct stream *stream = stream_find(plan->stream);
    if (stream && to->residence == IN_DEVICE && (to->known || to->box.array))
        progress_note_upload(stream, this_thread.last_work);
}

bool settle_stream(struct stream *stream)
{
    if (!shortcut_enabled(SHORTCUT_UPLOADS) || capture_count || context_any_green || early_memory_is_shared())
        return false;
    /* Another thread's work is queued before it is counted. This figure is read first, so if the queue has had no more
     * than that when the ydSettle joins it, the goal took all of it into account. */
    uint64_t counted = context_remote(stream->context)->work_counted;
    struct progress_goal goal = progress_of_stream(stream);
    if (!goal.only_uploads || !call_post_settle(stream, counted))
        return false;
    progress_reach(stream, goal.sequence);
    stats_shortcut(SHORTCUT_UPLOADS);
    return true;
}
