#include "worker/limits/quota.h"

#include "account/account.h"
#include "worker/core/outbox.h"
#include "worker/limits/pool_quota.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

struct holding {
    struct span span;
    struct charge *charge;
    CUcontext context;
    bool orphan; /* its green context has ended, so it now ends with the primary context */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spans holdings;

void quota_release(struct charge *charge)
{
    if (!charge || --charge->references)
        return;
    if (charge->is_swappable)
        account_refund_swappable(charge->bytes);
    else
        account_refund(charge->device, charge->bytes);
    if (charge->spilled)
        account_refund_spilled(charge->spilled);
    free(charge);
}

static void release_attachment(struct attachment *attachment)
{
    quota_release((struct charge *)attachment);
}

struct charge *quota_adopt(unsigned device, uint64_t bytes)
{
    struct charge *charge = malloc(sizeof *charge);
    if (charge)
        *charge = (struct charge){{release_attachment}, device, bytes, 1, false, 0};
    return charge;
}

struct charge *quota_charge(unsigned device, uint64_t bytes)
{
    if (!account_charge(device, bytes) && !(pool_quota_reclaim() && account_charge(device, bytes)))
        return NULL;
    struct charge *charge = quota_adopt(device, bytes);
    if (!charge)
        account_refund(device, bytes);
    return charge;
}

struct charge *quota_charge_swappable(uint64_t bytes)
{
    if (!account_charge_swappable(bytes) && !(pool_quota_reclaim() && account_charge_swappable(bytes)))
        return NULL;
    struct charge *charge = quota_adopt(0, bytes);
    if (charge)
        charge->is_swappable = true;
    else
        account_refund_swappable(bytes);
    return charge;
}

CUresult quota_charge_job(struct job *job, unsigned device, uint64_t bytes)
{
    struct charge *charge = quota_charge(device, bytes);
    job->attachment = charge ? &charge->attachment : NULL;
    return charge ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

unsigned quota_device_of(const CUmemLocation *location)
{
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        return location->localized.deviceId;
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? (unsigned)location->id : ACCOUNT_HOST;
}

static void drop_locked(struct holding *holding)
{
    spans_remove(&holdings, &holding->span);
    quota_release(holding->charge);
    free(holding);
}

void quota_hold(struct span span, struct charge *charge, CUcontext context)
{
    struct holding *holding = malloc(sizeof *holding);
    if (!holding)
        outbox_exit(-ENOMEM);
    *holding = (struct holding){span, charge, context, false};
    charge->references++;
    pthread_mutex_lock(&lock);
    /* The driver has handed these addresses out again, so what had them is gone. */
    for (struct holding *stale; (stale = spans_find(&holdings, span.start, span.size));)
        drop_locked(stale);
    if (!spans_add(&holdings, &holding->span))
        outbox_exit(-ENOMEM);
    pthread_mutex_unlock(&lock);
}

struct charge *quota_take(struct span *span, CUcontext *context)
{
    struct charge *charge = NULL;
    pthread_mutex_lock(&lock);
    struct holding *holding = spans_find(&holdings, span->start, span->size);
    if (holding) {
        spans_remove(&holdings, &holding->span);
        *span = holding->span;
        *context = holding->context;
        charge = holding->charge;
    }
    pthread_mutex_unlock(&lock);
    free(holding);
    return charge;
}

void quota_release_range(struct span span)
{
    pthread_mutex_lock(&lock);
    for (struct holding *holding; (holding = spans_find(&holdings, span.start, span.size));)
        drop_locked(holding);
    pthread_mutex_unlock(&lock);
}

void quota_end_context(CUcontext context, bool green)
{
    pthread_mutex_lock(&lock);
    for (size_t i = spans_count(&holdings); i-- > 0;) {
        struct holding *holding = spans_at(&holdings, i);
        if (holding->context == context && green)
            *holding = (struct holding){holding->span, holding->charge, NULL, true};
        else if (holding->context == context)
            drop_locked(holding);
    }
    pthread_mutex_unlock(&lock);
}

void quota_end_primary(CUdevice device)
{
    pthread_mutex_lock(&lock);
    for (size_t i = spans_count(&holdings); i-- > 0;) {
        struct holding *holding = spans_at(&holdings, i);
        if (holding->orphan && holding->charge->device == (unsigned)device)
            drop_locked(holding);
    }
    pthread_mutex_unlock(&lock);
}
