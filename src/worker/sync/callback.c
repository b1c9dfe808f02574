#include "worker/sync/callback.h"

#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/outbox.h"
#include "worker/mirror/coherence.h"
#include "worker/sync/completion.h"
#include "worker/sync/side_lane.h"
#include "worker/transfer/inline_copy.h"

#include <pthread.h>
#include <stdlib.h>

/* One call of a host function. */
struct pending_callback {
    struct reaction reaction;
    uint64_t token;
    _Atomic uint32_t ticket; /* 0 until the client has been called */
    atomic_int holders;      /* references: the driver's, and that of the completion that polls the event */
};

/* How many pending callbacks have an event that is polled. */
static atomic_int watched;

static void call_client_once(struct pending_callback *pending, CUresult status)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint32_t last_ticket;
    pthread_mutex_lock(&lock);
    if (!pending->ticket) {
        if (++last_ticket == 0)
            last_ticket++;
        outbox_put(MESSAGE_CALLBACK, pending->token, (uint64_t)status << 32 | last_ticket, NULL, 0);
        pending->ticket = last_ticket;
    }
    pthread_mutex_unlock(&lock);
}

static void hold_stream(struct pending_callback *pending, CUresult status)
{
    if (!pending->ticket) {
        inline_copy_sweep();
        coherence_collect_for_callback();
        call_client_once(pending, status);
    }
    outbox_flush();
    side_lane_await_return(pending->ticket);
}

void callback_run(void *token)
{
    hold_stream(&(struct pending_callback){.token = (uint64_t)token}, CUDA_SUCCESS);
}

static void release_pending(struct pending_callback *pending)
{
    if (--pending->holders == 0)
        free(pending);
}

static void run_with_status(CUstream stream, CUresult status, void *pending)
{
    (void)stream;
    hold_stream(pending, status);
    release_pending(pending);
}

static void run_once(void *pending)
{
    run_with_status(NULL, CUDA_SUCCESS, pending);
}

static void call_client_ahead(struct reaction *pending)
{
    call_client_once((struct pending_callback *)pending, CUDA_SUCCESS);
}

static void end_watch(struct reaction *pending)
{
    watched--;
    release_pending((struct pending_callback *)pending);
}

void callback_note_failure(const struct job *job, CUresult result)
{
    const uint64_t *arguments = job->request.arguments;
    if (job->frame.type == OP_ydLaunchHost && arguments[2] & YD_HOST_STATUS)
        outbox_put(MESSAGE_CALLBACK, arguments[1], (uint64_t)result << 32, NULL, 0);
}

void callback_look_ahead(void)
{
    if (watched)
        completion_poll();
}

CUresult callback_launch(const struct job *job, CUstream stream, uint64_t token, unsigned flags)
{
    bool captured = context_is_capturing(stream);
    if (captured && !(flags & YD_HOST_STATUS))
        return driver.cuLaunchHostFunc(stream, callback_run, (void *)token);
    struct pending_callback *pending = malloc(sizeof *pending);
    if (!pending)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUevent marker;
    bool ahead = flags & YD_HOST_AHEAD && !captured &&
                 context_mark(job_stream_context(job, stream), stream, &marker) == CUDA_SUCCESS;
    *pending = (struct pending_callback){{call_client_ahead, end_watch}, .token = token, .holders = 1 + ahead};
    CUresult result = flags & YD_HOST_STATUS ? driver.cuStreamAddCallback(stream, run_with_status, pending, 0)
                                             : driver.cuLaunchHostFunc(stream, run_once, pending);
    if (result) {
        if (ahead)
            driver.cuEventDestroy_v2(marker);
        free(pending);
    } else if (ahead) {
        watched++;
        completion_then(job, marker, stream, &pending->reaction);
    }
    return result;
}
