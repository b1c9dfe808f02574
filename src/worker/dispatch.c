#include "worker/dispatch.h"

#include "base/pace.h"
#include "link/inbox.h"
#include "worker/callback.h"
#include "worker/coherence.h"
#include "worker/context.h"
#include "worker/job.h"
#include "worker/outbox.h"
#include "worker/turns.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum { DISPATCHER_SPIN_US = 2000, HELPER_SPIN_US = 500, DEAF_US = 10, METERING_NAP_US = 250, MOST_HELPERS = 1024 };

/* A job that a helper runs, followed by its frame. */
struct errand {
    struct job job;
    STAILQ_ENTRY(errand) link;
    struct frame frame;
};

static struct inbox inbox;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static pthread_cond_t arrived = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, errand) errands = STAILQ_HEAD_INITIALIZER(errands);
static atomic_int waiting_errands;
static int helpers, free_helpers;

static struct errand *next_errand(void)
{
    for (int64_t since = pace_now_us(); !waiting_errands && pace_spin(since, HELPER_SPIN_US);)
        continue;
    pthread_mutex_lock(&lock);
    while (STAILQ_EMPTY(&errands))
        pthread_cond_wait(&arrived, &lock);
    struct errand *errand = STAILQ_FIRST(&errands);
    STAILQ_REMOVE_HEAD(&errands, link);
    waiting_errands--;
    free_helpers--;
    pthread_mutex_unlock(&lock);
    return errand;
}

static void *helper_main(void *unused)
{
    context_prepare_thread();
    for (;;) {
        struct errand *errand = next_errand();
        CUresult result = job_run(&errand->job);
        /* The reply may bring the next errand at once, which must not start another thread. */
        pthread_mutex_lock(&lock);
        free_helpers++;
        pthread_mutex_unlock(&lock);
        job_finish(&errand->job, result);
        free(errand);
    }
    return unused;
}

/* Each errand needs a thread of its own, because one may wait for another. */
static void hand_over(struct errand *errand)
{
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&errands, errand, link);
    if (++waiting_errands > free_helpers && helpers < MOST_HELPERS) {
        int error = pace_start_thread("helper", helper_main, NULL);
        if (error)
            outbox_give_up(error);
        helpers++;
        free_helpers++;
    }
    pthread_cond_signal(&arrived);
    pthread_mutex_unlock(&lock);
}

static struct errand *errand_create(size_t size)
{
    size_t alignment = _Alignof(struct errand);
    struct errand *errand = aligned_alloc(alignment, round_up(sizeof *errand + size, alignment));
    if (!errand)
        outbox_give_up(-ENOMEM);
    return errand;
}

static void serve(struct frame *frame)
{
    const struct wire_call *call = frame->type < OP_LIMIT ? &wire_calls[frame->type] : NULL;
    if (!call || !call->name) {
        /* From a newer client. */
        uint64_t failure = (uint64_t)frame->type << 32 | CUDA_ERROR_NOT_SUPPORTED;
        if (frame->detail)
            outbox_put(NEWS_REPLY, frame->detail, CUDA_ERROR_NOT_SUPPORTED, NULL, 0);
        else
            outbox_put(NEWS_FAILED, frame->subject, failure, NULL, 0);
        outbox_flush();
        return;
    }
    if (call->flags & CALL_BLOCKS && frame->detail) {
        struct errand *errand = errand_create(frame->size);
        memcpy((char *)errand + offsetof(struct errand, frame), frame, sizeof *frame + frame->size);
        job_read(&errand->job, &errand->frame);
        errand->job.work = coherence_work();
        hand_over(errand);
        return;
    }
    struct job job;
    job_read(&job, frame);
    job.work = call->flags & CALL_WORK ? coherence_note_work() : coherence_work();
    CUresult result = job_run(&job);
    if (job.rest) {
        struct errand *errand = errand_create(0);
        errand->job = job;
        hand_over(errand);
    } else {
        job_finish(&job, result);
    }
}

static bool call_has_come(void)
{
    int state = inbox_poll(&inbox);
    if (state < 0)
        outbox_give_up(state);
    return state > 0;
}

bool dispatch_idle(int64_t since_us)
{
    callback_look_ahead();
    /* A short wait ends before a look at the lane would. */
    if (pace_now_us() - since_us < DEAF_US)
        return true;
    if (!pace_spin(since_us, DISPATCHER_SPIN_US)) {
        turns_poll(false);
        lane_wait(inbox.lane, pace_nap_us(since_us));
    }
    return !call_has_come();
}

/* While a reply travels there is time to see whether the device has fallen idle. */
static void await_call(bool replied)
{
    for (int64_t since = pace_now_us(); !call_has_come(); replied = false) {
        callback_look_ahead();
        bool working = turns_poll(replied);
        if (!pace_spin(since, DISPATCHER_SPIN_US))
            lane_wait(inbox.lane, working ? MAX(pace_nap_us(since), METERING_NAP_US) : -1);
    }
}

const struct lane *dispatch_lane(void)
{
    return inbox.lane;
}

void dispatch_serve(struct lane *command)
{
    inbox.lane = command;
    outbox_init(command);
    context_prepare_thread();
    for (bool replied = false;;) {
        if (!inbox_has_frame(&inbox))
            await_call(replied);
        struct frame *frame = inbox_take(&inbox);
        replied = frame->detail != 0;
        serve(frame);
    }
}
