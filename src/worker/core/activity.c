#include "worker/core/activity.h"

#include "account/account.h"
#include "base/pace.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"

#include <errno.h>

enum { POLL_US = 250 };

struct busy_stream {
    struct stream_id id;
    bool metered; /* its work counts as the lease's time on the device */
    CUevent last; /* once the stream is destroyed, an event behind its last work */
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards the list */
static struct buffer list;
static int64_t polled_us;
static _Atomic(CUcontext) last_context; /* whose device activity_stream_of remembers */

/* These two are written under the lock, and read without it. */
static _Atomic uint64_t busy_devices, submissions;

static size_t busy_count(void)
{
    return list.size / sizeof(struct busy_stream);
}

static struct busy_stream *busy_at(size_t index)
{
    return (struct busy_stream *)list.bytes + index;
}

static struct busy_stream *find_locked(CUcontext context, CUstream stream)
{
    for (size_t i = busy_count(); i-- > 0;)
        if (busy_at(i)->id.context == context && busy_at(i)->id.stream == stream && !busy_at(i)->last)
            return busy_at(i);
    return NULL;
}

/* The server learns from this whether the device's work ever ends. */
static void set_busy_devices_locked(uint64_t devices)
{
    if (!busy_devices != !devices)
        account_swap_slot()->work++;
    busy_devices = devices;
}

static void remove_locked(struct busy_stream *busy)
{
    CUdevice device = busy->id.device;
    if (busy->last)
        driver.cuEventDestroy_v2(busy->last);
    *busy = *busy_at(busy_count() - 1);
    list.size -= sizeof *busy;
    bool any = false, metered = false;
    for (size_t i = 0; i < busy_count(); i++) {
        any |= busy_at(i)->id.device == device;
        metered |= busy_at(i)->id.device == device && busy_at(i)->metered;
    }
    if (!any)
        set_busy_devices_locked(busy_devices & ~(1ULL << device));
    if (!metered)
        account_set_busy(device, false);
}

/* ---- Calls */

struct stream_id activity_stream_of(const struct job *job)
{
    static CUdevice device = CU_DEVICE_INVALID;
    CUstream stream = job->stream ? (CUstream)job->stream->raw : NULL;
    CUcontext context = job_stream_context(job, stream);
    if (context != last_context || device < 0) {
        device = context_device(context);
        last_context = context;
    }
    return (struct stream_id){context, context ? device : CU_DEVICE_INVALID, stream};
}

void activity_begin_call(void)
{
    pthread_mutex_lock(&lock);
}

static void note_work_locked(struct stream_id id, bool metered)
{
    atomic_store_explicit(&submissions, submissions + 1, memory_order_release);
    struct busy_stream *busy = find_locked(id.context, id.stream);
    if ((busy && busy->metered >= metered) || id.device < 0 || context_is_capturing(id.stream))
        return;
    if (!busy && !(busy = buffer_extend(&list, sizeof *busy)))
        outbox_exit(-ENOMEM);
    *busy = (struct busy_stream){id, metered, NULL};
    set_busy_devices_locked(busy_devices | 1ULL << id.device);
    if (metered)
        account_set_busy(id.device, true);
}

void activity_end_call(const struct job *job, CUresult result)
{
    unsigned flags = job->request.call->flags;
    if ((!result || result == JOB_PAUSED) && flags & CALL_WORK)
        note_work_locked(activity_stream_of(job), flags & CALL_METERED);
    pthread_mutex_unlock(&lock);
}

void activity_forget_stream(CUcontext context, CUstream stream)
{
    struct busy_stream *busy = find_locked(context, stream);
    if (busy && (context_is_capturing(stream) || context_mark(context, stream, &busy->last))) {
        busy->last = NULL;
        remove_locked(busy);
    }
}

void activity_drop_context(CUcontext context)
{
    last_context = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = busy_count(); i-- > 0;)
        if (busy_at(i)->id.context == context)
            remove_locked(busy_at(i));
    pthread_mutex_unlock(&lock);
}

/* ---- Questions */

static bool is_working(const struct busy_stream *busy)
{
    CUcontext before = context_enter(busy->id.context);
    bool working = busy->last ? driver.cuEventQuery(busy->last) == CUDA_ERROR_NOT_READY
                              : context_is_capturing(busy->id.stream) ||
                                    driver.cuStreamQuery(busy->id.stream) == CUDA_ERROR_NOT_READY;
    context_enter(before);
    return working;
}

static void poll_locked(void)
{
    for (size_t i = busy_count(); i-- > 0;)
        if (!is_working(busy_at(i)))
            remove_locked(busy_at(i));
}

/* An event would make a blocking stream wait for the legacy stream's work. While there is any, both may therefore count
 * as busy until the capture ends. */
void activity_prepare_capture(CUcontext context, CUstream stream)
{
    poll_locked();
    if (!find_locked(context, NULL) && !context_is_capturing(stream))
        activity_forget_stream(context, stream);
}

bool activity_poll(bool now)
{
    if (!busy_devices)
        return false;
    int64_t time = pace_now_us();
    pthread_mutex_lock(&lock);
    if (now || time - polled_us >= POLL_US) {
        polled_us = time;
        poll_locked();
    }
    pthread_mutex_unlock(&lock);
    return busy_devices;
}

bool activity_is_busy(void)
{
    return busy_devices;
}

uint64_t activity_busy_devices(void)
{
    return busy_devices;
}

uint64_t activity_count(void)
{
    return submissions;
}

/* The dispatcher may hold the lock for as long as a stream's queue is full, so this never waits for it. */
bool activity_lock_if_idle(void)
{
    if (pthread_mutex_trylock(&lock) != 0)
        return false;
    poll_locked();
    bool idle = !busy_devices;
    if (!idle)
        pthread_mutex_unlock(&lock);
    return idle;
}

void activity_unlock(void)
{
    pthread_mutex_unlock(&lock);
}
