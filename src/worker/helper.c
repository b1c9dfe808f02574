#include "worker/helper.h"

#include "base/pace.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/execute.h"
#include "worker/journal/recorder.h"
#include "worker/memory/swap.h"

#include <errno.h>
#include <stdlib.h>

enum { HELPER_SPIN_US = 500, MOST_HELPERS = 1024 };

/* The bytes of the frame follow it in memory. */
struct blocking_job {
    struct job job;
    STAILQ_ENTRY(blocking_job) link;
    struct frame frame;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static pthread_cond_t arrived = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, blocking_job) queue = STAILQ_HEAD_INITIALIZER(queue);
static atomic_int queued, unfinished;
static int helpers, free_helpers;

static struct blocking_job *take_job(void)
{
    for (int64_t since = pace_now_us(); !queued && pace_spin(since, HELPER_SPIN_US);)
        continue;
    pthread_mutex_lock(&lock);
    while (STAILQ_EMPTY(&queue))
        pthread_cond_wait(&arrived, &lock);
    struct blocking_job *blocking = STAILQ_FIRST(&queue);
    STAILQ_REMOVE_HEAD(&queue, link);
    queued--;
    free_helpers--;
    pthread_mutex_unlock(&lock);
    return blocking;
}

static void *helper_main(void *unused)
{
    context_prepare_thread();
    for (;;) {
        struct blocking_job *blocking = take_job();
        CUresult result = execute_run(&blocking->job);
        /* The helper counts as free before it replies. The reply may bring the next job at once, which would otherwise
         * start another thread. */
        pthread_mutex_lock(&lock);
        free_helpers++;
        pthread_mutex_unlock(&lock);
        execute_finish(&blocking->job, result);
        free(blocking);
        swap_end_helping();
        unfinished--;
    }
    return unused;
}

/* Each job gets a thread of its own, because one blocked job may only be released by another. */
static void hand_over(struct blocking_job *blocking)
{
    swap_begin_helping();
    unfinished++;
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&queue, blocking, link);
    if (++queued > free_helpers && helpers < MOST_HELPERS) {
        int error = pace_start_thread("helper", helper_main, NULL);
        if (error)
            outbox_exit(error);
        helpers++;
        free_helpers++;
    }
    pthread_cond_signal(&arrived);
    pthread_mutex_unlock(&lock);
}

static struct blocking_job *allocate_job(size_t size)
{
    size_t alignment = _Alignof(struct blocking_job);
    struct blocking_job *blocking = aligned_alloc(alignment, round_up(sizeof *blocking + size, alignment));
    if (!blocking)
        outbox_exit(-ENOMEM);
    return blocking;
}

void helper_run_frame(const struct frame *frame)
{
    struct blocking_job *blocking = allocate_job(frame->size);
    memcpy((char *)blocking + offsetof(struct blocking_job, frame), frame, sizeof *frame + frame->size);
    recorder_read(&blocking->job, &blocking->frame, NULL);
    hand_over(blocking);
}

void helper_run_deferred(const struct job *job)
{
    struct blocking_job *blocking = allocate_job(0);
    blocking->job = *job;
    hand_over(blocking);
}

bool helper_is_idle(void)
{
    return !unfinished;
}
