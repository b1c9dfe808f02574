#include "worker/sync/completion.h"

#include "base/pace.h"
#include "worker/core/context.h"
#include "worker/core/job.h"
#include "worker/core/outbox.h"
#include "worker/mirror/coherence.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/transfer.h"

#include <stdlib.h>
#include <sys/param.h>

/* For LINGER_US after its last work the notifier only naps, so that the dispatcher need not make a system call to wake
 * it. */
enum { SHORTEST_NAP_US = 50, LINGER_US = 100000 };

struct completion {
    struct attachment attachment;
    CUevent event; /* the program's, or for a stream one of our own */
    enum message_type message;
    uint64_t subject, sequence;
    struct reaction *reaction; /* if set, it runs and no frame is sent */
    struct queue *queue;       /* null while the event is not being followed */
    TAILQ_ENTRY(completion) link;
};

TAILQ_HEAD(completions, completion);

/* The completions of one stream, in the order in which they will happen. */
struct queue {
    uint64_t stream; /* see job_stream_handle */
    CUcontext context;
    struct completions completions;
    LIST_ENTRY(queue) link;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards the queues */
static LIST_HEAD(, queue) queues;
static atomic_bool any_queue;

static pthread_mutex_t sleeping = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake_up = PTHREAD_COND_INITIALIZER;
static atomic_bool asleep, wake_wanted;

/* ---- Queues */

static void remove_locked(struct completion *completion)
{
    if (completion->queue)
        TAILQ_REMOVE(&completion->queue->completions, completion, link);
    completion->queue = NULL;
}

static void retire_locked(struct completion *completion)
{
    remove_locked(completion);
    if (completion->reaction)
        completion->reaction->release(completion->reaction);
    if (completion->message != MESSAGE_EVENT_DONE) {
        driver.cuEventDestroy_v2(completion->event);
        free(completion);
    }
}

static void destroy_queue_locked(struct queue *queue)
{
    for (struct completion *completion = TAILQ_FIRST(&queue->completions), *next; completion; completion = next) {
        next = TAILQ_NEXT(completion, link);
        retire_locked(completion);
    }
    LIST_REMOVE(queue, link);
    free(queue);
}

static CUresult append(struct completion *completion, uint64_t stream, CUcontext context)
{
    pthread_mutex_lock(&lock);
    struct queue *queue = LIST_FIRST(&queues);
    while (queue && queue->stream != stream)
        queue = LIST_NEXT(queue, link);
    if (!queue && (queue = malloc(sizeof *queue))) {
        *queue = (struct queue){.stream = stream, .context = context};
        TAILQ_INIT(&queue->completions);
        LIST_INSERT_HEAD(&queues, queue, link);
    }
    if (queue) {
        TAILQ_INSERT_TAIL(&queue->completions, completion, link);
        completion->queue = queue;
        any_queue = true;
    }
    pthread_mutex_unlock(&lock);
    completion_wake();
    return queue ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void completion_drop_context(CUcontext context)
{
    pthread_mutex_lock(&lock);
    for (struct queue *queue = LIST_FIRST(&queues), *next; queue; queue = next) {
        next = LIST_NEXT(queue, link);
        if (queue->context == context)
            destroy_queue_locked(queue);
    }
    pthread_mutex_unlock(&lock);
}

/* ---- Sweeps */

/* Moves the completions that have happened to `done`, and returns whether there were any. */
static bool poll_queue_locked(struct queue *queue, struct completions *done)
{
    CUresult result = CUDA_SUCCESS;
    struct completion *last = NULL;
    for (struct completion *completion; (completion = TAILQ_FIRST(&queue->completions)); last = completion) {
        context_enter(queue->context);
        if ((result = driver.cuEventQuery(completion->event)))
            break;
        remove_locked(completion);
        TAILQ_INSERT_TAIL(done, completion, link);
    }
    /* Once told, the client answers waits for these events itself. The driver only flushes kernels' printf in a real
     * wait, so one is made here. */
    if (last)
        driver.cuEventSynchronize(last->event);
    if (result && result != CUDA_ERROR_NOT_READY) {
        const struct object *context = object_for(KIND_CONTEXT, (uint64_t)queue->context, &(struct origin){0});
        transfer_cancel(queue->context, result);
        outbox_put(MESSAGE_FAILED, context ? context->entry.handle : 0, (uint64_t)OP_cuEventQuery << 32 | result, NULL,
                   0);
    }
    if (result != CUDA_ERROR_NOT_READY)
        destroy_queue_locked(queue);
    return last != NULL;
}

/* With `always`, changes to mirrored memory are collected even if no event has happened. Returns whether an event or a
 * copy had finished. */
static bool sweep(bool always)
{
    struct completions done = TAILQ_HEAD_INITIALIZER(done);
    pthread_mutex_lock(&lock);
    CUcontext before = LIST_EMPTY(&queues) ? NULL : context_enter(LIST_FIRST(&queues)->context);
    bool entered = !LIST_EMPTY(&queues);
    /* An event may have waited for one in another stream, which was polled just before it happened. So the queues are
     * polled again until a whole pass finds nothing. */
    for (bool found = true; found;) {
        found = false;
        for (struct queue *queue = LIST_FIRST(&queues), *next; queue; queue = next) {
            next = LIST_NEXT(queue, link);
            found |= poll_queue_locked(queue, &done);
        }
    }
    bool any = inline_copy_sweep() | !TAILQ_EMPTY(&done);
    if (always || !TAILQ_EMPTY(&done))
        coherence_collect();
    for (struct completion *completion = TAILQ_FIRST(&done), *next; completion; completion = next) {
        next = TAILQ_NEXT(completion, link);
        if (completion->reaction)
            completion->reaction->act(completion->reaction);
        else
            outbox_put(completion->message, completion->subject, completion->sequence, NULL, 0);
        retire_locked(completion);
    }
    if (entered)
        context_enter(before);
    any_queue = !LIST_EMPTY(&queues);
    pthread_mutex_unlock(&lock);
    return any;
}

void completion_sweep(void)
{
    sweep(true);
}

void completion_poll(void)
{
    if (sweep(false))
        outbox_flush();
}

static void *notifier_main(void *unused)
{
    context_prepare_thread();
    for (int64_t active_us = pace_now_us();;) {
        pace_sleep(MAX(pace_nap_us(active_us), SHORTEST_NAP_US));
        bool pending = any_queue || inline_copy_is_pending();
        if (atomic_exchange(&wake_wanted, false) | (pending && sweep(false)))
            active_us = pace_now_us();
        if (pending) {
            outbox_flush();
        } else if (pace_now_us() - active_us > LINGER_US) {
            /* Pairs with completion_wake: either it sees `asleep`, or this sees `wake_wanted`. */
            pthread_mutex_lock(&sleeping);
            asleep = true;
            while (!wake_wanted)
                pthread_cond_wait(&wake_up, &sleeping);
            asleep = false;
            pthread_mutex_unlock(&sleeping);
            active_us = pace_now_us();
        }
    }
    return unused;
}

static void start_notifier(void)
{
    int error = pace_start_thread("notifier", notifier_main, NULL);
    if (error)
        outbox_exit(error);
}

void completion_wake(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_notifier);
    wake_wanted = true;
    if (asleep) {
        pthread_mutex_lock(&sleeping);
        pthread_cond_signal(&wake_up);
        pthread_mutex_unlock(&sleeping);
    }
}

/* ---- Adding completions */

void completion_forget(struct object *event)
{
    if (!event || !event->attachment)
        return;
    pthread_mutex_lock(&lock);
    remove_locked((struct completion *)event->attachment);
    pthread_mutex_unlock(&lock);
}

/* An event leaves the table only after completion_forget or completion_drop_context, so this is in no queue. */
static void destroy_completion(struct attachment *completion)
{
    free(completion);
}

CUresult completion_record(const struct job *job, struct object *event, CUstream stream, unsigned flags,
                           uint64_t sequence)
{
    CUevent raw = event ? (CUevent)event->raw : NULL;
    completion_forget(event);
    CUresult result = flags ? driver.cuEventRecordWithFlags(raw, stream, flags) : driver.cuEventRecord(raw, stream);
    if (result || !sequence || !event)
        return result;
    struct completion *completion =
        event->attachment ? (struct completion *)event->attachment : malloc(sizeof *completion);
    if (!completion)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *completion = (struct completion){
        {destroy_completion}, raw, MESSAGE_EVENT_DONE, event->entry.handle, sequence, NULL, NULL, {0}};
    event->attachment = &completion->attachment;
    return append(completion, job_stream_handle(job), event->context);
}

/* Queues a copy of `model`, whose event is the worker's own and is destroyed with it, on failure too. */
static CUresult watch_marker(const struct job *job, struct completion model, CUstream stream)
{
    struct completion *completion = malloc(sizeof *completion);
    if (completion)
        *completion = model;
    CUresult result = completion ? append(completion, job_stream_handle(job), job_stream_context(job, stream))
                                 : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) {
        driver.cuEventDestroy_v2(model.event);
        free(completion);
    }
    return result;
}

/* The stream is followed through an event. By the time that the notifier polls, the stream may be capturing, and a
 * query would invalidate the capture. */
CUresult completion_stream(const struct job *job, CUstream stream, uint64_t sequence)
{
    struct completion model = {.message = MESSAGE_STREAM_DONE, .subject = job_stream_handle(job), .sequence = sequence};
    CUresult result = context_mark(job_stream_context(job, stream), stream, &model.event);
    return result ? result : watch_marker(job, model, stream);
}

void completion_then(const struct job *job, CUevent marker, CUstream stream, struct reaction *reaction)
{
    if (watch_marker(job, (struct completion){.event = marker, .message = MESSAGE_CALLBACK, .reaction = reaction},
                     stream))
        reaction->release(reaction);
}
