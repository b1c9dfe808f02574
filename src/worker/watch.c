#include "worker/watch.h"

#include "base/pace.h"
#include "worker/coherence.h"
#include "worker/context.h"
#include "worker/delivery.h"
#include "worker/job.h"
#include "worker/outbox.h"

#include <stdlib.h>
#include <sys/param.h>

/* While work keeps coming the notifier naps and need not be woken, which would cost the dispatcher a system call. */
enum { SHORTEST_NAP_US = 50, LINGER_US = 100000 };

struct watch {
    struct belonging belonging;
    CUevent event; /* the program's, or for a stream one of our own */
    enum news_type news;
    uint64_t subject, sequence;
    struct reaction *reaction; /* takes the place of the news */
    struct queue *queue;       /* null while nothing is watched */
    TAILQ_ENTRY(watch) link;
};

TAILQ_HEAD(watches, watch);

/* What one stream will do, in order. */
struct queue {
    uint64_t stream; /* the client's name for it or, for a legacy stream, for its context */
    CUcontext context;
    struct watches watches;
    LIST_ENTRY(queue) link;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards the queues and their watches */
static LIST_HEAD(, queue) queues;
static atomic_bool any_queue;

static pthread_mutex_t sleeping = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_bell = PTHREAD_COND_INITIALIZER;
static atomic_bool asleep, roused;

/* ---- Queues */

static void remove_locked(struct watch *watch)
{
    if (watch->queue)
        TAILQ_REMOVE(&watch->queue->watches, watch, link);
    watch->queue = NULL;
}

static void retire_locked(struct watch *watch)
{
    remove_locked(watch);
    if (watch->reaction)
        watch->reaction->release(watch->reaction);
    if (watch->news != NEWS_EVENT_DONE) {
        driver.cuEventDestroy_v2(watch->event);
        free(watch);
    }
}

static void destroy_queue_locked(struct queue *queue)
{
    for (struct watch *watch = TAILQ_FIRST(&queue->watches), *next; watch; watch = next) {
        next = TAILQ_NEXT(watch, link);
        retire_locked(watch);
    }
    LIST_REMOVE(queue, link);
    free(queue);
}

static CUresult append(struct watch *watch, CUcontext context)
{
    uint64_t stream = serving->stream ? serving->stream->entry.handle : serving->frame.subject;
    pthread_mutex_lock(&lock);
    struct queue *queue = LIST_FIRST(&queues);
    while (queue && queue->stream != stream)
        queue = LIST_NEXT(queue, link);
    if (!queue && (queue = malloc(sizeof *queue))) {
        *queue = (struct queue){.stream = stream, .context = context};
        TAILQ_INIT(&queue->watches);
        LIST_INSERT_HEAD(&queues, queue, link);
    }
    if (queue) {
        TAILQ_INSERT_TAIL(&queue->watches, watch, link);
        watch->queue = queue;
        any_queue = true;
    }
    pthread_mutex_unlock(&lock);
    watch_wake();
    return queue ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void watch_drop_context(CUcontext context)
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

/* Moves the watches that have happened to `done`, and returns whether there were any. */
static bool poll_queue_locked(struct queue *queue, struct watches *done)
{
    CUresult result = CUDA_SUCCESS;
    struct watch *last = NULL;
    for (struct watch *watch; (watch = TAILQ_FIRST(&queue->watches)); last = watch) {
        context_enter(queue->context);
        if ((result = driver.cuEventQuery(watch->event)))
            break;
        remove_locked(watch);
        TAILQ_INSERT_TAIL(done, watch, link);
    }
    /* The client will answer waits by itself from now on, and only a real one makes the driver flush printf. */
    if (last)
        driver.cuEventSynchronize(last->event);
    if (result && result != CUDA_ERROR_NOT_READY) {
        const struct name *context = name_of(KIND_CONTEXT, (uint64_t)queue->context, &(struct provenance){0});
        context_abandon_copies(queue->context);
        outbox_put(NEWS_FAILED, context ? context->entry.handle : 0, (uint64_t)OP_cuEventQuery << 32 | result, NULL, 0);
    }
    if (result != CUDA_ERROR_NOT_READY)
        destroy_queue_locked(queue);
    return last != NULL;
}

/* `always` asks for the device's writes even if nothing watched has happened. Returns whether anything had. */
static bool sweep(bool always)
{
    struct watches done = TAILQ_HEAD_INITIALIZER(done);
    pthread_mutex_lock(&lock);
    CUcontext before = LIST_EMPTY(&queues) ? NULL : context_enter(LIST_FIRST(&queues)->context);
    bool entered = !LIST_EMPTY(&queues);
    /* An event of one stream may imply that of another, which was not ready when its turn came. */
    for (bool found = true; found;) {
        found = false;
        for (struct queue *queue = LIST_FIRST(&queues), *next; queue; queue = next) {
            next = LIST_NEXT(queue, link);
            found |= poll_queue_locked(queue, &done);
        }
    }
    bool any = delivery_sweep() | !TAILQ_EMPTY(&done);
    if (always || !TAILQ_EMPTY(&done))
        coherence_collect();
    for (struct watch *watch = TAILQ_FIRST(&done), *next; watch; watch = next) {
        next = TAILQ_NEXT(watch, link);
        if (watch->reaction)
            watch->reaction->act(watch->reaction);
        else
            outbox_put(watch->news, watch->subject, watch->sequence, NULL, 0);
        retire_locked(watch);
    }
    if (entered)
        context_enter(before);
    any_queue = !LIST_EMPTY(&queues);
    pthread_mutex_unlock(&lock);
    return any;
}

void watch_sweep(void)
{
    sweep(true);
}

void watch_poll(void)
{
    if (sweep(false))
        outbox_flush();
}

static void *notifier_main(void *unused)
{
    context_prepare_thread();
    for (int64_t active_us = pace_now_us();;) {
        pace_sleep(MAX(pace_nap_us(active_us), SHORTEST_NAP_US));
        bool pending = any_queue || delivery_is_pending();
        if (atomic_exchange(&roused, false) | (pending && sweep(false)))
            active_us = pace_now_us();
        if (pending) {
            outbox_flush();
        } else if (pace_now_us() - active_us > LINGER_US) {
            /* Pairs with watch_wake: either it sees `asleep`, or this sees `roused`. */
            pthread_mutex_lock(&sleeping);
            asleep = true;
            while (!roused)
                pthread_cond_wait(&alarm_bell, &sleeping);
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
        outbox_give_up(error);
}

void watch_wake(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_notifier);
    roused = true;
    if (asleep) {
        pthread_mutex_lock(&sleeping);
        pthread_cond_signal(&alarm_bell);
        pthread_mutex_unlock(&sleeping);
    }
}

/* ---- What is watched */

void watch_forget(struct name *event)
{
    if (!event || !event->belonging)
        return;
    pthread_mutex_lock(&lock);
    remove_locked((struct watch *)event->belonging);
    pthread_mutex_unlock(&lock);
}

/* An event's name ends after watch_forget or watch_drop_context, so the watch is in no queue. */
static void destroy_watch(struct belonging *watch)
{
    free(watch);
}

CUresult watch_record(struct name *event, CUstream stream, unsigned flags, uint64_t sequence)
{
    CUevent raw = event ? (CUevent)event->raw : NULL;
    watch_forget(event);
    CUresult result = flags ? driver.cuEventRecordWithFlags(raw, stream, flags) : driver.cuEventRecord(raw, stream);
    if (result || !sequence || !event)
        return result;
    struct watch *watch = event->belonging ? (struct watch *)event->belonging : malloc(sizeof *watch);
    if (!watch)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *watch = (struct watch){{destroy_watch}, raw, NEWS_EVENT_DONE, event->entry.handle, sequence, NULL, NULL, {0}};
    event->belonging = &watch->belonging;
    return append(watch, event->context);
}

/* Takes over the model's event. */
static CUresult watch_marker(struct watch model, CUstream stream)
{
    struct watch *watch = malloc(sizeof *watch);
    if (watch)
        *watch = model;
    CUresult result = watch ? append(watch, context_of_stream(stream)) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) {
        driver.cuEventDestroy_v2(model.event);
        free(watch);
    }
    return result;
}

/* The notifier must not ask the stream itself: it may be capturing by then, and the question would ruin that. */
CUresult watch_stream(CUstream stream, uint64_t sequence)
{
    uint64_t subject = serving->stream ? serving->stream->entry.handle : serving->frame.subject;
    struct watch model = {.news = NEWS_STREAM_DONE, .subject = subject, .sequence = sequence};
    CUresult result = context_mark(stream, &model.event);
    return result ? result : watch_marker(model, stream);
}

void watch_then(CUevent marker, CUstream stream, struct reaction *reaction)
{
    if (watch_marker((struct watch){.event = marker, .news = NEWS_CALLBACK, .reaction = reaction}, stream))
        reaction->release(reaction);
}
