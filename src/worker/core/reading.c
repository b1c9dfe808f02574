#include "worker/core/reading.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static atomic_bool active;
static atomic_int revokers;                              /* that wait for the lock. The reader lets them go first. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct buffer revoked;

void reading_begin(void)
{
    active = true;
}

void reading_end(void)
{
    pthread_mutex_lock(&lock);
    active = false;
    buffer_reset(&revoked, 0);
    pthread_mutex_unlock(&lock);
}

bool reading_lock(struct span span)
{
    while (revokers)
        sched_yield();
    pthread_mutex_lock(&lock);
    const struct span *each = (const struct span *)revoked.bytes;
    bool is_mapped = !revoked.failed;
    for (size_t i = 0; is_mapped && i < revoked.size / sizeof *each; i++)
        is_mapped = span_end(&each[i]) <= span.start || span_end(&span) <= each[i].start;
    if (!is_mapped)
        pthread_mutex_unlock(&lock);
    return is_mapped;
}

void reading_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void reading_revoke(struct span span)
{
    if (!active)
        return;
    revokers++;
    pthread_mutex_lock(&lock);
    revokers--;
    if (active)
        buffer_append(&revoked, &span, sizeof span);
    pthread_mutex_unlock(&lock);
}
