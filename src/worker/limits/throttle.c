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
    given = activity_stream_of(job);
    paced = given.device >= 0 && (account_is_contended(given.device) || account_is_held(given.device)) &&
            !context_is_capturing(given.stream);
    if (!paced)
        return;
    if (pacings[given.device].launches == 0)
        await_room(&pacings[given.device]);
    int64_t since = job->frame.flags & FRAME_TAGGED ? clock_now_ns() : 0;
    while (!account_await_turn(given.device, activity_poll(false) ? POLL_US : -1))
        continue;
    if (since)
        timing_note_held(job, since);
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
