#include "worker/profile/meter.h"

#include "account/roam.h"
#include "base/map.h"
#include "base/pace.h"
#include "worker/core/context.h"
#include "worker/core/parameters.h"
#include "worker/profile/events.h"
#include "worker/profile/timing.h"

enum { GATHER_US = 50000 };

static void *gather_main(void *unused)
{
    context_prepare_thread();
    for (;; pace_sleep(GATHER_US))
        if (!timing_is_on())
            events_gather(false);
    return unused;
}

static void count(const struct work_record *work)
{
    account_count_kernel(work->head.name, work->bytes, (uint64_t)(work->head.end - work->head.start));
}

static struct layout *layout_of(const struct job *job)
{
    return (struct layout *)job->function->attachment;
}

/* A kernel's first launch includes its loading, so that is not timed. A profile has the events to itself. */
bool meter_begin(const struct job *job, const CUlaunchConfig *config)
{
    static bool is_gathering;
    struct layout *layout = layout_of(job);
    bool is_first = !layout->was_launched;
    layout->was_launched = true;
    if (is_first || !layout->name_hash || timing_is_on() || job->frame.flags & FRAME_TAGGED)
        return false;
    is_gathering = is_gathering || pace_start_thread("meter", gather_main, NULL) == 0;
    return is_gathering && events_begin(job_stream_context(job, config->hStream), config->hStream);
}

void meter_end(const struct job *job, const CUlaunchConfig *config, CUresult result)
{
    const struct layout *layout = layout_of(job);
    uint64_t blocks = (uint64_t)config->gridDimX * config->gridDimY * config->gridDimZ, threads;
    if (__builtin_mul_overflow(blocks, config->blockDimX * config->blockDimY * config->blockDimZ, &threads))
        threads = UINT64_MAX;
    const struct work_record work = {.head.name = hash_mix(layout->name_hash, layout->size), .bytes = threads};
    events_end(config->hStream, result ? NULL : &work, count);
}
