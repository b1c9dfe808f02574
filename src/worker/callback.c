#include "worker/callback.h"

#include "worker/coherence.h"
#include "worker/context.h"
#include "worker/delivery.h"
#include "worker/driver.h"
#include "worker/outbox.h"
#include "worker/side.h"
#include "worker/watch.h"

#include <pthread.h>
#include <stdlib.h>

/* One call of a host function. */
struct summons {
    struct reaction reaction;
    uint64_t token;
    _Atomic uint32_t ticket; /* 0 until the client is summoned */
    atomic_int holders;      /* the driver and the watch */
};

static atomic_int watched;

static void summon_once(struct summons *summons, CUresult status)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint32_t last_ticket;
    pthread_mutex_lock(&lock);
    if (!summons->ticket) {
        if (++last_ticket == 0)
            last_ticket++;
        outbox_put(NEWS_CALLBACK, summons->token, (uint64_t)status << 32 | last_ticket, NULL, 0);
        summons->ticket = last_ticket;
    }
    pthread_mutex_unlock(&lock);
}

static void hold_stream(struct summons *summons, CUresult status)
{
    if (!summons->ticket) {
        delivery_sweep();
        coherence_collect();
        summon_once(summons, status);
    }
    outbox_flush();
    side_await_return(summons->ticket);
}

void callback_run(void *token)
{
    hold_stream(&(struct summons){.token = (uint64_t)token}, CUDA_SUCCESS);
}

static void let_go(struct summons *summons)
{
    if (--summons->holders == 0)
        free(summons);
}

static void run_with_status(CUstream stream, CUresult status, void *summons)
{
    (void)stream;
    hold_stream(summons, status);
    let_go(summons);
}

static void run_once(void *summons)
{
    run_with_status(NULL, CUDA_SUCCESS, summons);
}

static void summon_ahead(struct reaction *summons)
{
    summon_once((struct summons *)summons, CUDA_SUCCESS);
}

static void end_watch(struct reaction *summons)
{
    watched--;
    let_go((struct summons *)summons);
}

void callback_look_ahead(void)
{
    if (watched)
        watch_poll();
}

CUresult worker_ydLaunchHost(CUstream stream, uint64_t token, unsigned flags)
{
    bool captured = context_is_capturing(stream);
    if (captured && !(flags & YD_HOST_STATUS))
        return driver.cuLaunchHostFunc(stream, callback_run, (void *)token);
    struct summons *summons = malloc(sizeof *summons);
    if (!summons)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUevent marker;
    bool ahead = flags & YD_HOST_AHEAD && !captured && context_mark(stream, &marker) == CUDA_SUCCESS;
    *summons = (struct summons){{summon_ahead, end_watch}, .token = token, .holders = 1 + ahead};
    CUresult result = flags & YD_HOST_STATUS ? driver.cuStreamAddCallback(stream, run_with_status, summons, 0)
                                             : driver.cuLaunchHostFunc(stream, run_once, summons);
    if (result) {
        if (ahead)
            driver.cuEventDestroy_v2(marker);
        free(summons);
    } else if (ahead) {
        watched++;
        watch_then(marker, stream, &summons->reaction);
    }
    return result;
}

static void run_destructor(void *token)
{
    outbox_put(NEWS_CALLBACK, (uint64_t)token, 0, NULL, 0);
    outbox_flush();
}

CUresult worker_ydCreateUserObject(CUuserObject *object, uint64_t token, unsigned references, unsigned flags)
{
    return driver.cuUserObjectCreate(object, (void *)token, run_destructor, references, flags);
}
