#include "worker/limits/pinned.h"

#include "account/account.h"

#include <pthread.h>
#include <stdlib.h>

/* It is refunded when neither the program's allocation nor a mirror is left. */
struct advance {
    struct span span;
    bool allocated, mirrored;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spans advances;

bool pinned_is_limited(void)
{
    uint64_t available = UINT64_MAX;
    account_adjust_memory(ACCOUNT_HOST, &available, &(uint64_t){0});
    return available < UINT64_MAX / 2;
}

CUresult pinned_charge(struct span span)
{
    if (!span.size || span_end(&span) < span.start)
        return CUDA_ERROR_INVALID_VALUE;
    if (!account_charge(ACCOUNT_HOST, span.size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct advance *advance = malloc(sizeof *advance);
    if (advance)
        *advance = (struct advance){span, .allocated = true};
    pthread_mutex_lock(&lock);
    bool added = advance && spans_add(&advances, &advance->span);
    pthread_mutex_unlock(&lock);
    if (added)
        return CUDA_SUCCESS;
    account_refund(ACCOUNT_HOST, span.size);
    free(advance);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void drop_if_unused_locked(struct advance *advance)
{
    if (advance->allocated || advance->mirrored)
        return;
    spans_remove(&advances, &advance->span);
    account_refund(ACCOUNT_HOST, advance->span.size);
    free(advance);
}

void pinned_refund(uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct advance *advance = spans_find(&advances, address, 1);
    if (advance) {
        advance->allocated = false;
        drop_if_unused_locked(advance);
    }
    pthread_mutex_unlock(&lock);
}

static struct advance *find_exactly_locked(struct span span, bool mirrored)
{
    struct advance *advance = spans_find(&advances, span.start, 1);
    bool same = advance && advance->span.start == span.start && advance->span.size == span.size;
    return same && advance->mirrored == mirrored ? advance : NULL;
}

bool pinned_acquire(struct span span)
{
    pthread_mutex_lock(&lock);
    struct advance *advance = find_exactly_locked(span, false);
    if (advance)
        advance->mirrored = true;
    pthread_mutex_unlock(&lock);
    return advance || account_charge(ACCOUNT_HOST, span.size);
}

void pinned_release(struct span span)
{
    pthread_mutex_lock(&lock);
    struct advance *advance = find_exactly_locked(span, true);
    if (advance) {
        advance->mirrored = false;
        drop_if_unused_locked(advance);
    } else {
        account_refund(ACCOUNT_HOST, span.size);
    }
    pthread_mutex_unlock(&lock);
}
