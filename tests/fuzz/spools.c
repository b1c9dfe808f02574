/* A spool, whose records a worker has sent in part. Whatever it holds, the trace must be JSON. */
#include "fuzz.h"
#include "profile/report/trace.h"

#include <jansson.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *aligned = fuzz_text(data, size), *text = NULL;
    struct process process;
    if (process_read(&process, aligned, size)) {
        size_t length;
        FILE *to = open_memstream(&text, &length);
        EXPECT(to && trace_write(to, &process, 1) && fclose(to) == 0);
        json_t *trace = json_loadb(text, length, JSON_DECODE_INT_AS_REAL, NULL);
        EXPECT(json_is_array(json_object_get(trace, "traceEvents")));
        json_decref(trace);
        process_fini(&process);
    }
    free(text);
    free(aligned);
    return 0;
}
