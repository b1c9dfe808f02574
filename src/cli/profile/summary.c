#include "cli/profile/summary.h"

#include "base/buffer.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/support/table.h"

#include <stdlib.h>
#include <sys/param.h>

enum { WORK_ROWS = 8, WAIT_ROWS = 5, NAME_WIDTH = 80 };

struct total {
    const char *name;
    uint64_t count;
    double ms;
};

/* Totals by name. */
struct ranking {
    struct buffer totals;
    struct map places; /* by a hash of the name: its index, plus 1 */
};

static void add(struct ranking *ranking, const char *name, const struct record *record)
{
    uint64_t key = hash_bytes(0, name, strlen(name)), place = map_get(&ranking->places, key);
    if (!place || !ranking->totals.bytes) {
        buffer_append(&ranking->totals, &(struct total){.name = name}, sizeof(struct total));
        place = ranking->totals.size / sizeof(struct total);
        if (!ranking->totals.bytes || ranking->totals.failed || !map_put(&ranking->places, key, place))
            return;
    }
    struct total *total = (struct total *)ranking->totals.bytes + place - 1;
    total->count++;
    total->ms += (double)(record->end - record->start) / 1e6;
}

static int compare_totals(const void *one, const void *other)
{
    const struct total *a = one, *b = other;
    return (a->ms < b->ms) - (a->ms > b->ms);
}

/* Prints and frees it. */
static void finish(struct ranking *ranking, FILE *to, const char *header, size_t rows)
{
    struct total *totals = (struct total *)ranking->totals.bytes;
    size_t count = ranking->totals.size / sizeof *totals;
    if (count) {
        qsort(totals, count, sizeof *totals, compare_totals);
        fputc('\n', to);
    }
    struct table table = table_create("rrrl", header);
    for (size_t i = 0; i < MIN(count, rows); i++) {
        char name[NAME_WIDTH];
        text_clean(name, sizeof name, totals[i].name);
        table_row(&table);
        table_cell(&table, "%.3f", totals[i].ms);
        table_cell(&table, "%lu", totals[i].count);
        table_cell(&table, "%.1f", totals[i].ms * 1e3 / (double)totals[i].count);
        table_cell(&table, "%s%s", name, strlen(name) < strlen(totals[i].name) ? "..." : "");
    }
    table_finish(&table, to);
    buffer_reset(&ranking->totals, 0);
    map_fini(&ranking->places);
}

void profile_summary_print(FILE *to, const char *trace, struct process *processes, size_t count)
{
    struct ranking work = {0}, waits = {0};
    uint64_t dropped = 0, untimed = 0;
    for (struct process *process = processes; process < processes + count; process++) {
        struct record_reader reader = process->records;
        for (const struct record *record; (record = record_next(&reader));) {
            /* A round trip has the name of the call that made it. */
            struct record call = {.type = RECORD_CALL, .name = record->name};
            if (record->type == RECORD_TRIP || record->type == RECORD_HELD)
                add(&waits, process_text(process, record->type == RECORD_TRIP ? &call : record), record);
            else if (record_is_work(record))
                add(&work, process_text(process, record), record);
        }
        dropped += process->header->counters[SPOOL_DROPPED];
        untimed += process->header->counters[SPOOL_UNTIMED];
    }
    char path[256];
    text_clean(path, sizeof path, trace);
    fprintf(to, "yonder: wrote the trace \"%s\", for ui.perfetto.dev.%s\n", path,
            count ? "" : " It is empty, since no process used CUDA or NVTX.");
    finish(&work, to, "TOTAL ms\tCOUNT\tMEAN us\tON THE DEVICE", WORK_ROWS);
    finish(&waits, to, "TOTAL ms\tCOUNT\tMEAN us\tWAITING FOR THE SERVER", WAIT_ROWS);
    if (dropped)
        log_warn("the trace lacks the last %lu records. Raise --profile-size, or profile a shorter run.", dropped);
    if (untimed)
        log_warn("the trace lacks work that failed, did not finish or came too fast to record: %lu in all.", untimed);
}
