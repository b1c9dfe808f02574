#include "client/profile/calls.h"

#include "client/profile/collector.h"
#include "client/state/stats.h"
#include "profile/clock.h"
#include "profile/spool.h"

/* The bytes on the link are noted at most this often. */
enum { SAMPLE_NS = 1000000 };

static const struct call_observer *_Atomic current_observer;
static _Atomic uint32_t last_id;

__attribute__((constructor)) static void calls_init(void)
{
    observed_any = observed_for_spool = spool_init();
    if (observed_for_spool) {
        stats_counting = true; /* for the bytes */
        collector_want_for_spool();
    }
}

void calls_set_observer(const struct call_observer *observer)
{
    current_observer = observer;
    observed_any = observer || observed_for_spool;
}

uint32_t calls_next_id(void)
{
    return last_id + 1;
}

void calls_enter(struct observed_call *call)
{
    collector_start_if_due();
    call->id = ++last_id;
    call->outer = observed_now;
    observed_now = call;
    const struct call_observer *observer = current_observer;
    if (observer)
        observer->enter(call);
    if (observed_for_spool && !call->is_query)
        call->start = clock_now_ns();
}

/* Frameworks ask about ten questions for each launch, which the client answers itself. Those would fill the trace, and
 * even reading the clock for them would slow the program. So a query starts with its first round trip, if any. */
static void spool_call(const struct observed_call *call, CUresult result)
{
    static _Atomic int64_t sampled;
    if (!call->start) {
        spool_count(SPOOL_QUERIES, 1);
        return;
    }
    int64_t now = clock_now_ns();
    struct call_record record = {
        {RECORD_CALL, sizeof record, spool_thread(), spool_name(call->name), call->start, now}, call->id, result};
    spool_add(&record.head);
    if (now - sampled >= SAMPLE_NS) {
        sampled = now;
        collector_spool_bytes();
    }
}

CUresult calls_leave(struct observed_call *call, CUresult result)
{
    if (observed_for_spool)
        spool_call(call, result);
    const struct call_observer *observer = current_observer;
    if (observer)
        observer->leave(call, result);
    observed_now = call->outer;
    return result;
}
