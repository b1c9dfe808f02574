#include "worker/transfer/coherence.h"

#include "base/pace.h"
#include "worker/core/outbox.h"
#include "worker/transfer/inline_copy.h"

/* With two threads, the client can report all work finished while some is not. So even then the pump looks for changes
 * at this interval. */
enum { PUMP_SETTLED_US = 50000 };

static void send_lines(struct mirror *from, const struct mirror_line *lines, size_t count)
{
    (void)from;
    /* The lines may hold a flag that says that a copy is done, so finished copies must reach the client first. */
    inline_copy_sweep();
    outbox_put(MESSAGE_MIRROR, 0, 0, lines, count * sizeof *lines);
}

static _Atomic uint64_t work, settled;
static atomic_bool any_region, dozing;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards the mirror */
static pthread_cond_t work_began = PTHREAD_COND_INITIALIZER;
static struct mirror mirror = {.send = send_lines};

uint64_t coherence_note_work(void)
{
    uint64_t count = work + 1;
    atomic_store_explicit(&work, count, memory_order_release);
    if (dozing && any_region && atomic_exchange(&dozing, false))
        pthread_cond_signal(&work_began);
    return count;
}

uint64_t coherence_work(void)
{
    return work;
}

void coherence_settle(uint64_t count)
{
    settled = count;
}

void coherence_collect(void)
{
    if (!any_region)
        return;
    pthread_mutex_lock(&lock);
    mirror_collect(&mirror, MIRROR_ALL);
    pthread_mutex_unlock(&lock);
}

bool coherence_try_apply(const struct mirror_line *lines, size_t count)
{
    if (pthread_mutex_trylock(&lock) != 0)
        return false;
    mirror_apply(&mirror, lines, count);
    pthread_mutex_unlock(&lock);
    return true;
}

static void *pump_main(void *unused)
{
    struct mirror_pump pump = {0};
    for (;;) {
        int64_t nap = 0;
        pthread_mutex_lock(&lock);
        if (work != settled && any_region) {
            nap = mirror_pump(&mirror, &pump);
        } else {
            dozing = true;
            pace_wait(&work_began, &lock, PUMP_SETTLED_US);
            dozing = false;
            mirror_collect(&mirror, MIRROR_POLLED);
            pump.changed_us = pace_now_us();
            nap = pace_nap_us(pump.changed_us);
        }
        pthread_mutex_unlock(&lock);
        outbox_flush();
        pace_sleep(nap);
    }
    return unused;
}

bool coherence_add(struct span span)
{
    static bool pumping;
    pthread_mutex_lock(&lock);
    if (!pumping)
        pumping = pace_start_thread("pump", pump_main, NULL) == 0;
    bool added = pumping && mirror_add(&mirror, span.start, span.size, 0) == 0;
    any_region |= added;
    pthread_mutex_unlock(&lock);
    return added;
}

void coherence_remove(uint64_t address)
{
    pthread_mutex_lock(&lock);
    mirror_remove(&mirror, address);
    any_region = spans_count(&mirror.regions) != 0;
    pthread_mutex_unlock(&lock);
}
