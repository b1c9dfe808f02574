/* A table of jobs, from its text to the replay. */
#include "fuzz.h"
#include "plan/input/job_table.h"
#include "plan/model/replay.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct model model = {.policy = size % 5, .server_gpus = 2, .gpu_memory = 80ULL << 30, .job_busy = 0.3};
    struct trace trace = {.gpu_memory = model.gpu_memory};
    FILE *file = fmemopen((void *)data, size, "r");
    struct text_stream *stream = file ? text_stream_open(file) : NULL;
    EXPECT(stream);
    if (job_table_read(&trace, "jobs", stream) == 0 && trace_complete(&trace, &model) == 0 && trace.widest <= 64) {
        struct outcome outcome = {.gpus = trace.widest + size % 3};
        EXPECT(replay(&trace, &model, &outcome));
        EXPECT(outcome.wait.mean >= 0 && outcome.slowdown.mean > 0.9 && outcome.utilisation < 1.1);
    }
    text_stream_close(stream);
    fclose(file);
    trace_fini(&trace);
    return 0;
}
