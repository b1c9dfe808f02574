#include "plan/input/job_file.h"

#include "base/log.h"
#include "base/map.h"
#include "plan/input/job_table.h"
#include "server/usage/ledger_queries.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

struct ledger_reading {
    struct trace *trace;
    const char *path;
};

static bool take_run(void *context, const struct ledger_run *run)
{
    const struct ledger_reading *reading = context;
    const struct job job = {
        .start = run->started,
        .seconds = run->seconds,
        .busy = fmin(run->gpu_seconds / run->gpus / run->seconds, 1),
        .joules = run->joules,
        .memory = run->memory,
        .id = hash_bytes(0, &run->id, sizeof run->id),
        .gpus = run->gpus,
        .share = run->share < UINT8_MAX ? run->share : UINT8_MAX,
        .exclusive = run->exclusive,
        .remote = true,
    };
    const char *problem = trace_add(reading->trace, &job);
    if (problem)
        log_error("%s, lease %" PRId64 ": %s.", reading->path, run->id, problem);
    return !problem;
}

static int read_ledger(struct trace *trace, const char *path)
{
    struct ledger *ledger = ledger_open_to_read(path);
    bool done = ledger && ledger_each_run(ledger, take_run, &(struct ledger_reading){trace, path});
    double watts = done ? ledger_idle_watts(ledger) : -1;
    if (watts >= 0)
        trace->idle_watts += (watts - trace->idle_watts) / ++trace->idle_ledgers;
    ledger_close(ledger);
    return done ? 0 : -EINVAL;
}

int job_file_read(struct trace *trace, const char *path)
{
    FILE *file = fopen(path, "re");
    struct text_stream *stream = file ? text_stream_open(file) : NULL;
    bool is_ledger = stream && text_stream_is_database(stream);
    int status = -EIO;
    trace->files++;
    if (!stream)
        log_error("cannot read \"%s\": %m. Name a ledger or a CSV file of jobs.", path);
    else if (!is_ledger)
        status = job_table_read(trace, path, stream);
    text_stream_close(stream);
    if (file)
        fclose(file);
    return is_ledger ? read_ledger(trace, path) : status;
}
