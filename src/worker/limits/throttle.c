#include "worker/limits/throttle.h"

#include "account/account.h"
#include "base/pace.h"
#include "worker/core/context.h"
#include "worker/core/device.h"

#include <sys/param.h>

enum {
    POLL_US = 250,
    /* Work that is queued on the device cannot be held back, so while another lease wants the device, at most two
     * batches of launches are queued. A batch must outlast the device's time slice of about 2 ms: a lease whose work
     * ran out early in each slice would be charged for time that it never had. */
    SHORTEST_BATCH_US = 4000,
    BATCH_US = 8000,
    LONGEST_BATCH_US = 16000,
    LARGEST_BATCH = 256,
    SPIN_US = 200,
    /* A batch may itself be waiting for a later call of the client's, so the wait for it must end some time. */
    TIMEOUT_US = 250000,
};

/* A stream that may have unfinished work. */
struct active {
    CUcontext context;
    CUdevice device;
    CUstream stream;
    CUevent last; /* once the stream is destroyed, an event behind its last work */
};

struct pacing {
    struct marker {
        CUcontext context;
        CUevent event;
    } older, newer;
    unsigned batch, launches;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* so that no context ends during a query */
static struct buffer actives;
static atomic_bool any_active;
static struct pacing pacings[DEVICE_LIMIT];
static int64_t polled_us;

/* The stream of the call between throttle_begin and throttle_end, and whether that call counts towards a batch. */
static struct active given;
static bool paced;
static atomic_bool given_is_listed; /* `given` is in `actives`, so further launches in it take no lock */

static size_t active_count(void)
{
    return actives.size / sizeof(struct active);
}

static struct active *active_at(size_t index)
{
    return (struct active *)actives.bytes + index;
}

static struct active *find_locked(CUcontext context, CUstream stream)
{
    for (size_t i = active_count(); i-- > 0;)
        if (active_at(i)->context == context && active_at(i)->stream == stream && !active_at(i)->last)
            return active_at(i);
    return NULL;
}

static void remove_locked(struct active *active)
{
    CUdevice device = active->device;
    given_is_listed = false;
    if (active->last)
        driver.cuEventDestroy_v2(active->last);
    *active = *active_at(active_count() - 1);
    actives.size -= sizeof *active;
    any_active = actives.size != 0;
    for (size_t i = 0; i < active_count(); i++)
        if (active_at(i)->device == device)
            return;
    account_set_busy(device, false);
}

static bool is_working(const struct active *active)
{
    CUcontext before = context_enter(active->context);
    bool working = active->last ? driver.cuEventQuery(active->last) == CUDA_ERROR_NOT_READY
                                : context_is_capturing(active->stream) ||
                                      driver.cuStreamQuery(active->stream) == CUDA_ERROR_NOT_READY;
    context_enter(before);
    return working;
}

bool throttle_poll(bool now)
{
    if (!any_active)
        return false;
    int64_t time = pace_now_us();
    if (!now && time - polled_us < POLL_US)
        return true;
    polled_us = time;
    pthread_mutex_lock(&lock);
    for (size_t i = active_count(); i-- > 0;)
        if (!is_working(active_at(i)))
            remove_locked(active_at(i));
    pthread_mutex_unlock(&lock);
    return any_active;
}

/* ---- Batches */

static void clear_locked(struct marker *marker)
{
    if (marker->event)
        driver.cuEventDestroy_v2(marker->event);
    *marker = (struct marker){0};
}

static bool is_pending(const struct marker *marker)
{
    pthread_mutex_lock(&lock);
    bool pending = marker->event && driver.cuEventQuery(marker->event) == CUDA_ERROR_NOT_READY;
    pthread_mutex_unlock(&lock);
    return pending;
}

/* Waits until the older of the two queued batches has ended. The length of that wait sets the size of the next batch,
 * aiming at BATCH_US. */
static void await_room(struct pacing *pacing)
{
    int64_t since = pace_now_us(), waited = 0;
    for (; waited < TIMEOUT_US && is_pending(&pacing->older); waited = pace_now_us() - since)
        if (!pace_spin(since, SPIN_US))
            pace_sleep(pace_nap_us(since));
    if (waited < SHORTEST_BATCH_US || waited >= TIMEOUT_US)
        pacing->batch = MIN(pacing->batch + pacing->batch / 4 + 1, LARGEST_BATCH);
    else if (waited > LONGEST_BATCH_US)
        pacing->batch = pacing->batch * BATCH_US / waited;
}

/* Ends the batch with an event. An event in the legacy stream makes other streams wait, but directly behind a launch it
 * adds no wait that the launch has not. */
static void close_batch(struct pacing *pacing)
{
    pthread_mutex_lock(&lock);
    clear_locked(&pacing->older);
    pacing->older = pacing->newer;
    pacing->newer = (struct marker){.context = given.context};
    if (context_mark(given.context, given.stream, &pacing->newer.event))
        pacing->newer.event = NULL;
    pthread_mutex_unlock(&lock);
    pacing->launches = 0;
}

/* ---- Calls */

void throttle_begin(const struct job *job)
{
    CUstream stream = job->stream ? (CUstream)job->stream->raw : NULL;
    CUcontext context = job_stream_context(job, stream);
    if (!given_is_listed || given.context != context || given.stream != stream) {
        pthread_mutex_lock(&lock);
        const struct active *known = find_locked(context, stream);
        given = known ? *known : (struct active){context, context_device(context), stream, NULL};
        atomic_store_explicit(&given_is_listed, known != NULL, memory_order_relaxed);
        pthread_mutex_unlock(&lock);
    }
    paced = given.device >= 0 && (account_is_contended(given.device) || account_is_held(given.device)) &&
            !context_is_capturing(stream);
    if (!paced)
        return;
    if (pacings[given.device].launches == 0)
        await_room(&pacings[given.device]);
    while (!account_await_turn(given.device, throttle_poll(false) ? POLL_US : -1))
        continue;
}

void throttle_end(void)
{
    if (given.device < 0)
        return;
    if (!given_is_listed && !context_is_capturing(given.stream)) {
        pthread_mutex_lock(&lock);
        if (!find_locked(given.context, given.stream))
            buffer_append(&actives, &given, sizeof given);
        any_active = given_is_listed = true;
        account_set_busy(given.device, true);
        pthread_mutex_unlock(&lock);
    }
    struct pacing *pacing = &pacings[given.device];
    if (paced && ++pacing->launches >= pacing->batch)
        close_batch(pacing);
}

void throttle_forget_stream(CUcontext context, CUstream stream)
{
    pthread_mutex_lock(&lock);
    struct active *active = find_locked(context, stream);
    given_is_listed = false;
    if (active && (context_is_capturing(stream) || context_mark(context, stream, &active->last))) {
        active->last = NULL;
        remove_locked(active);
    }
    pthread_mutex_unlock(&lock);
}

void throttle_drop_context(CUcontext context)
{
    pthread_mutex_lock(&lock);
    for (size_t i = active_count(); i-- > 0;)
        if (active_at(i)->context == context)
            remove_locked(active_at(i));
    for (struct pacing *pacing = pacings; pacing < pacings + DEVICE_LIMIT; pacing++) {
        if (pacing->older.context == context)
            clear_locked(&pacing->older);
        if (pacing->newer.context == context)
            clear_locked(&pacing->newer);
    }
    pthread_mutex_unlock(&lock);
}
