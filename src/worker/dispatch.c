#include "worker/dispatch.h"

#include "base/pace.h"
#include "worker/core/activity.h"
#include "worker/core/commands.h"
#include "worker/core/outbox.h"
#include "worker/dormancy.h"
#include "worker/execute.h"
#include "worker/helper.h"
#include "worker/journal/recorder.h"
#include "worker/limits/throttle.h"
#include "worker/memory/swap.h"
#include "worker/mirror/coherence.h"
#include "worker/move/standstill.h"
#include "worker/queue/backlog.h"
#include "worker/queue/claims.h"
#include "worker/queue/depth.h"
#include "worker/queue/settle.h"
#include "worker/sync/callback.h"
#include "worker/transfer/direct_lanes.h"

#include <sys/param.h>

/* While a device has work, the dispatcher wakes at least this far apart to see whether that work has ended. */
enum { METERING_NAP_US = 250 };

/* And this often while a stream is full, which is well before the shortest kernels could drain it. */
enum { BACKLOG_NAP_US = 200 };

/* An unknown opcode comes from a newer client. */
static void refuse(const struct frame *frame)
{
    if (frame->detail)
        outbox_put(MESSAGE_REPLY, frame->detail, CUDA_ERROR_NOT_SUPPORTED, NULL, 0);
    else
        outbox_put(MESSAGE_FAILED, frame->subject, (uint64_t)frame->type << 32 | CUDA_ERROR_NOT_SUPPORTED, NULL, 0);
    outbox_flush();
}

static void run_job(struct job *job)
{
    enum { PACKED = 2, PACKED_SIZE = 3 };
    if (job->frame.type == OP_ydLaunch)
        swap_before_launch((const void *)job->request.arguments[PACKED], job->request.arguments[PACKED_SIZE]);
    CUresult result = execute_run(job);
    if (job->request.call->flags & CALL_WORK)
        coherence_note_work();
    if (result == JOB_DEFERRED) {
        helper_run_deferred(job);
        return;
    }
    if (result == JOB_PAUSED) {
        struct job rest = *job;
        rest.trace = NULL;
        backlog_pause(&rest);
        result = CUDA_SUCCESS;
    }
    if (!result && job->request.call->flags & CALL_WORK)
        depth_add(job);
    execute_finish(job, result);
}

static void run_frame(struct frame *frame)
{
    const struct wire_call *call = &wire_calls[frame->type];
    /* A posted call stays here even if it may block, because the client relies on its order among later calls. */
    if (call->flags & CALL_BLOCKS && frame->detail) {
        helper_run_frame(frame);
        return;
    }
    struct job job;
    recorder_read(&job, frame, NULL);
    claims_observe(&job);
    run_job(&job);
}

/* Runs the calls whose turn has come, and returns whether a stream is still full. */
static bool run_backlog(void)
{
    for (struct backlog_call call; backlog_is_active(); backlog_finish()) {
        swap_bring_back();
        while (!backlog_next(&call)) {
            if (!backlog_is_overflowing())
                return true;
            activity_poll(false);
            pace_sleep(BACKLOG_NAP_US);
        }
        if (call.frame)
            run_frame(call.frame);
        else
            run_job(call.rest);
    }
    return false;
}

/* Some of the uploads may be in the backlog, which holds no other work. */
static void settle(struct frame *owed)
{
    while (run_backlog())
        pace_sleep(BACKLOG_NAP_US);
    run_frame(owed);
}

static void serve(struct frame *frame)
{
    swap_bring_back();
    struct frame *owed = settle_before(frame);
    if (owed)
        settle(owed);
    if (settle_take(frame))
        return;
    if (frame->type >= OP_LIMIT || !wire_calls[frame->type].name)
        refuse(frame);
    else if (!(backlog_is_active() || throttle_is_holding()) || !backlog_take(frame))
        run_frame(frame);
    run_backlog();
}

static void obey_swap_orders(void)
{
    while (swap_holds_calls()) {
        callback_look_ahead();
        pace_sleep(BACKLOG_NAP_US);
    }
}

/* After a reply the next call is a round trip away, so asking the driver whether the device is idle delays nothing. */
static void await_call(bool replied)
{
    for (int64_t since = pace_now_us(); !commands_poll(); replied = false) {
        obey_swap_orders();
        callback_look_ahead();
        bool full = run_backlog(), working = activity_poll(replied);
        bool stopping = standstill_is_due();
        if (stopping && !full && !working && helper_is_idle()) {
            swap_bring_back();
            direct_lanes_fall_silent();
            standstill_park();
            direct_lanes_end_silence();
        }
        if (pace_spin(since, COMMANDS_SPIN_US) || commands_poll())
            continue;
        if (!full && !working && swap_use_idle_moment())
            continue;
        if (!full && !working)
            dormancy_advance();
        int64_t nap = working ? MAX(pace_nap_us(since), METERING_NAP_US) : swap_nap_us();
        lane_wait(commands_lane(), full || stopping ? BACKLOG_NAP_US : nap);
    }
}

void dispatch_serve(struct lane *command)
{
    commands_init(command);
    outbox_init(command);
    for (bool replied = false;;) {
        struct frame *frame;
        obey_swap_orders();
        while (!(frame = commands_take()))
            await_call(replied);
        replied = frame->detail != 0;
        serve(frame);
    }
}
