#include "worker/limits/throttle.h"

#include "account/account.h"
#include "base/pace.h"
#include "profile/clock.h"
#include "worker/core/activity.h"
#include "worker/core/context.h"
#include "worker/core/device.h"
#include "worker/profile/timing.h"

#include <sys/param.h>

enum {
    /* Work that is queued on the device cannot be held back, so while another lease wants the device, at most two
     * batches of launches are queued. A batch must outlast the device's time slice of about 2 ms: a lease whose work
     * ran out early in each slice would be charged for time that it never had. */
    BATCH_US = 8000,
    /* Beside a lease of a higher priority, what counts is how soon the queue is empty. */
    YIELDING_BATCH_US = 100,
    LARGEST_BATCH = 256,
    SPIN_US = 200,
    /* A batch may itself be waiting for a later call of the client's, so the wait for it must end some time. */
    TIMEOUT_US = 250000,
};

struct pacing {
    struct marker {
        CUcontext context;
        CUevent event;
    } older, newer;
    unsigned batch, launches;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* so that no context ends during a query */
static struct pacing pacings[DEVICE_LIMIT];

/* The stream of the call between throttle_begin and throttle_end, and whether that call counts towards a batch. */
static struct stream_id given;
static bool paced;

static uint32_t kept_devices; /* a bit for each on which calls have been put off under the present hold */
static int64_t kept_since_ns; /* when the first was, until a call runs again */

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
 * aiming at `batch_us`. */
static void await_room(struct pacing *pacing, int64_t batch_us)
{
    int64_t since = pace_now_us(), waited = 0;
    for (; waited < TIMEOUT_US && is_pending(&pacing->older); waited = pace_now_us() - since)
        if (!pace_spin(since, SPIN_US))
            pace_sleep(pace_nap_us(since));
    if (waited < batch_us / 2 || waited >= TIMEOUT_US)
        pacing->batch = MIN(pacing->batch + pacing->batch / 4 + 1, LARGEST_BATCH);
    else if (waited > 2 * batch_us)
        pacing->batch = pacing->batch * batch_us / waited;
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

/* ---- Holds */

bool throttle_is_holding(void)
{
    for (int device = 0; device < device_count(); device++)
        if (account_is_held(device))
            return true;
    return false;
}

bool throttle_keeps(CUcontext context, CUstream stream)
{
    CUdevice device = context && throttle_is_holding() ? context_device(context) : CU_DEVICE_INVALID;
    if (device < 0 || !account_is_held(device) || (stream && context_is_capturing(stream)))
        return false;
    if (!kept_since_ns)
        kept_since_ns = clock_now_ns();
    kept_devices |= 1U << device;
    account_set_waiting(device, true);
    return true;
}

bool throttle_poll(void)
{
    uint32_t before = kept_devices;
    for (int device = 0; kept_devices && device < device_count(); device++) {
        if (!(kept_devices & 1U << device) || account_is_held(device))
            continue;
        kept_devices &= ~(1U << device);
        account_set_waiting(device, false);
    }
    return kept_devices != before;
}

/* ---- Calls */

void throttle_begin(const struct job *job)
{
    given = activity_stream_of(job);
    if (kept_since_ns && !kept_devices) {
        if (job->frame.flags & FRAME_TAGGED)
            timing_note_held(job, kept_since_ns);
        kept_since_ns = 0;
    }
    paced = given.device >= 0 && (account_is_contended(given.device) || account_yields(given.device)) &&
            !context_is_capturing(given.stream);
    if (paced && pacings[given.device].launches == 0)
        await_room(&pacings[given.device], account_yields(given.device) ? YIELDING_BATCH_US : BATCH_US);
}

void throttle_end(void)
{
    if (paced && ++pacings[given.device].launches >= pacings[given.device].batch)
        close_batch(&pacings[given.device]);
}

void throttle_drop_context(CUcontext context)
{
    pthread_mutex_lock(&lock);

    for (struct pacing *pacing = pacings; pacing < pacings + DEVICE_LIMIT; pacing++) {
        if (pacing->older.context == context)
            clear_locked(&pacing->older);
        if (pacing->newer.context == context)
            clear_locked(&pacing->newer);
    }
    pthread_mutex_unlock(&lock);
}
