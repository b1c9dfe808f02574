#include "client/rpc/owed_wait.h"

#include "base/log.h"
#include "client/state/capture.h"
#include "client/state/event.h"
#include "client/state/progress.h"
#include "client/state/range.h"
#include "client/support/shortcut.h"
#include "generated/remote.h"

#include <stdlib.h>

/* A short program gains little, and may well end with a free as its only wait. */
enum { FREES_THAT_WAIT = 8 };

static atomic_bool any_owed, any_output;
static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static struct debt {
    CUcontext context;
    CUstream stream;
    CUevent event;
    uint64_t sequence;
} owed;

static bool find_unpaid(struct debt *debt)
{
    if (!any_owed)
        return false;
    pthread_mutex_lock(&lock);
    *debt = owed;
    bool unpaid = any_owed && !progress_has_reached(owed.context, owed.stream, owed.sequence);
    any_owed = unpaid;
    pthread_mutex_unlock(&lock);
    return unpaid;
}

static bool is_for(const struct debt *debt, const struct stream *stream)
{
    return stream && stream->handle == debt->stream && stream->context->handle == debt->context;
}

struct stream *owed_wait_choose(struct context *context)
{
    static atomic_uint waited;
    bool reaches_host = range_totals.wanted || range_totals.mirrored || range_totals.shared || range_totals.certain;
    if (!shortcut_enabled(SHORTCUT_FREES) || !shortcut_enabled(SHORTCUT_POSTED) || reaches_host || any_output ||
        capture_count || context_any_green || context->latched || progress_is_gated())
        return NULL;
    struct progress_goal goal = progress_of_context(context);
    struct stream *stream = stream_find(goal.stream);
    struct debt debt;
    if (goal.reached || !goal.alone || !stream || (find_unpaid(&debt) && !is_for(&debt, stream)) ||
        !progress_has_reached(context->handle, goal.stream, context->last_visible))
        return NULL;
    if (waited >= FREES_THAT_WAIT)
        return stream;
    waited++;
    return NULL;
}

static CUresult pay(void)
{
    struct debt debt;
    if (!find_unpaid(&debt) || call_check())
        return CUDA_SUCCESS;
    CUcontext before = this_thread.current;
    this_thread.current = debt.context;
    CUresult result = remote_ydWaitEvent(debt.event);
    struct stream *stream = stream_find(debt.stream);
    this_thread.current = before;
    if (!result && stream)
        progress_reach(stream, debt.sequence);
    pthread_mutex_lock(&lock);
    if (owed.context == debt.context && owed.sequence == debt.sequence)
        any_owed = false;
    pthread_mutex_unlock(&lock);
    return result;
}

void owed_wait_pay(void)
{
    (void)pay();
}

void owed_wait_pay_before(const struct stream *stream)
{
    struct debt debt;
    if (find_unpaid(&debt) && !is_for(&debt, stream))
        owed_wait_pay();
}

static void pay_at_exit(void)
{
    CUresult result = session_ready ? pay() : CUDA_SUCCESS;
    if (result && wire_error_is_sticky(result))
        log_error("a kernel failed with %s, and the program ended before any call could report that. "
                  "YONDER_DISABLE=frees makes cuMemFree report it.",
                  wire_error_name(result));
}

/* If threads free at once in different contexts, each wait but the last is paid here. */
void owed_wait_begin(struct stream *stream, CUevent event)
{
    static atomic_flag registered;
    if (!atomic_flag_test_and_set(&registered))
        atexit(pay_at_exit);
    pthread_mutex_lock(&lock);
    while (any_owed && !is_for(&owed, stream) && !call_check()) {
        pthread_mutex_unlock(&lock);
        owed_wait_pay();
        pthread_mutex_lock(&lock);
    }
    if (!any_owed || this_thread.last_work > owed.sequence)
        owed = (struct debt){stream->context->handle, stream->handle, event, this_thread.last_work};
    any_owed = true;
    pthread_mutex_unlock(&lock);
}

/* Such a kernel may start before the one ahead of it in its stream has ended. */
static bool may_overlap(const CUlaunchConfig *config)
{
    for (unsigned i = 0; config->attrs && i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            return true;
    return false;
}

bool owed_wait_concerns(const struct wire_call *call, const uint64_t *arguments, const struct stream *stream)
{
    struct debt debt;
    if (call->cost == COST_CACHED || !find_unpaid(&debt))
        return false;
    switch (call->opcode) {
    case OP_ydWaitEvent:
        return (CUevent)arguments[0] != debt.event;
    case OP_cuEventCreate:
    case OP_cuEventDestroy_v2:
    case OP_ydMapChunk:
    case OP_ydMapCovered:
    case OP_ydUnmapChunk:
    case OP_ydAwaitUnmapped:
    case OP_ydWatchStream:
    case OP_ydStartTiming:
    case OP_ydGatherRecords:
    case OP_ydReadRecords:
        return false;
    case OP_ydLaunch:
        return !is_for(&debt, stream) || may_overlap((const CUlaunchConfig *)arguments[0]);
    case OP_ydWaitStream:
        return !is_for(&debt, stream);
    default:
        return !(call->flags & CALL_WORK) || !is_for(&debt, stream);
    }
}

/* While the device can reach no host memory, these touch only its own. */
static bool stays_on_device(enum opcode opcode, const uint64_t *arguments, struct object *subject)
{
    switch (opcode) {
    case OP_ydLaunch:
    case OP_ydMemset:
    case OP_ydMarkStream:
    case OP_cuMemcpyAsync:
    case OP_cuMemcpyDtoDAsync_v2:
    case OP_cuMemcpy3DAsync_v2:
        return true;
    case OP_ydUploadInline:
        return !arguments[2]; /* the source of a guess may be read again */
    case OP_ydRecordEvent:
        return subject && !event_state(subject)->untracked;
    default:
        return false;
    }
}

void owed_wait_note_work(const struct wire_call *call, const uint64_t *arguments, const struct stream *stream,
                         struct object *subject)
{
    if (stays_on_device(call->opcode, arguments, subject))
        return;
    uint64_t known = stream->context->last_visible;
    while (known < this_thread.last_work &&
           !atomic_compare_exchange_weak(&stream->context->last_visible, &known, this_thread.last_work))
        continue;
}

void owed_wait_note_output(void)
{
    any_output = true;
}
