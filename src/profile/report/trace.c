/* A trace can have millions of events, so they are printed one by one and never held as a tree. */
#include "profile/report/trace.h"

#include "base/buffer.h"
#include "base/text.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    FIRST_OWN_ID = 1 << 23, /* of devices and their tracks: above any id of a process or thread */
    MOST_LANES = 64,
};

struct writer {
    FILE *to;
    int64_t origin, last;
    unsigned next_id;
    uint64_t events, arrows;

    /* Of the spool that is being written. */
    struct process *process;
    unsigned pid;
    struct map calls; /* by id: those that have no arrow yet */
    struct buffer work;
    const struct record *devices[UINT8_MAX + 1];
};

/* ---- JSON */

/* The text is clean, so it has no control character. */
static void print_text(FILE *to, const char *text)
{
    fputc('"', to);
    while (*text) {
        size_t plain = strcspn(text, "\"\\");
        fwrite(text, 1, plain, to);
        text += plain;
        if (*text)
            fprintf(to, "\\%c", *text++);
    }
    fputc('"', to);
}

static void print_microseconds(FILE *to, const char *field, int64_t ns)
{
    ns = MAX(ns, 0);
    fprintf(to, ",\"%s\":%ld.%03ld", field, ns / 1000, ns % 1000);
}

struct track {
    unsigned pid, tid;
};

/* The caller adds any other fields, and the closing brace. */
static void open_event(struct writer *w, char phase, const char *category, const char *name, struct track track,
                       int64_t time)
{
    fprintf(w->to, "%s\n{\"ph\":\"%c\",\"cat\":\"%s\",\"name\":", w->events++ ? "," : "", phase, category);
    print_text(w->to, name);
    fprintf(w->to, ",\"pid\":%u,\"tid\":%u", track.pid, track.tid);
    print_microseconds(w->to, "ts", time - w->origin);
}

static void open_slice(struct writer *w, const char *category, const struct record *record, struct track track)
{
    open_event(w, 'X', category, process_text(w->process, record), track, record->start);
    print_microseconds(w->to, "dur", (record->end ? record->end : w->last) - record->start);
}

/* `what` is "process_name" or "thread_name". */
static void write_name(struct writer *w, const char *what, struct track track, const char *name)
{
    open_event(w, 'M', "__metadata", what, track, w->origin);
    fputs(",\"args\":{\"name\":", w->to);
    print_text(w->to, name);
    fputs("}}", w->to);
}

/* ---- The program's threads */

static void write_span(struct writer *w, const struct record *record, struct track track)
{
    const char *name = process_text(w->process, record);
    unsigned id = w->next_id++;
    open_event(w, 'b', "nvtx", name, track, record->start);
    fprintf(w->to, ",\"id2\":{\"local\":\"%#x\"}}", id);
    open_event(w, 'e', "nvtx", name, track, record->end ? record->end : w->last);
    fprintf(w->to, ",\"id2\":{\"local\":\"%#x\"}}", id);
}

static bool write_call(struct writer *w, const struct call_record *call, struct track track)
{
    open_slice(w, "call", &call->head, track);
    fprintf(w->to, ",\"args\":{\"call\":%u,\"result\":%u}}", call->id, call->result);
    return !call->id || map_put(&w->calls, call->id, (uint64_t)call);
}

/* Work is put aside, to be sorted. */
static bool write_record(struct writer *w, const struct record *record)
{
    struct track track = {w->pid, record->thread};
    const struct bytes_record *bytes = (const struct bytes_record *)record;
    switch (record->type) {
    case RECORD_CALL:
        return write_call(w, (const struct call_record *)record, track);
    case RECORD_TRIP:
    case RECORD_RANGE:
        open_slice(w, record->type == RECORD_TRIP ? "link" : "nvtx", record, track);
        fputs(record->end ? "}" : ",\"args\":{\"unfinished\":true}}", w->to);
        break;
    case RECORD_SPAN:
        write_span(w, record, track);
        break;
    case RECORD_MARK:
        open_event(w, 'i', "nvtx", process_text(w->process, record), track, record->start);
        fputs(",\"s\":\"t\"}", w->to);
        break;
    case RECORD_BYTES:
        open_event(w, 'C', "link", "link bytes", (struct track){w->pid, w->pid}, record->start);
        fprintf(w->to, ",\"args\":{\"sent\":%lu,\"received\":%lu}}", bytes->sent, bytes->received);
        break;
    case RECORD_THREAD:
        write_name(w, "thread_name", track, process_text(w->process, record));
        break;
    case RECORD_DEVICE:
        w->devices[record->thread & UINT8_MAX] = record;
        break;
    default:
        if (record_is_work(record))
            buffer_append(&w->work, &record, sizeof record);
    }
    return !w->work.failed;
}

/* ---- Devices */

/* Each stream has a row, and so has the time that its device was held. */
static uint64_t row_of(const struct work_record *work)
{
    return (uint64_t)work->tag.device << 33 | (work->head.type == RECORD_HELD ? 1ULL << 32 : work->tag.stream);
}

static int compare_work(const void *one, const void *other)
{
    const struct work_record *a = *(const struct work_record *const *)one,
                             *b = *(const struct work_record *const *)other;
    if (row_of(a) != row_of(b))
        return row_of(a) < row_of(b) ? -1 : 1;
    return (a->head.start > b->head.start) - (a->head.start < b->head.start);
}

static unsigned write_device(struct writer *w, unsigned ordinal)
{
    char name[400];
    unsigned pid = w->next_id++;
    snprintf(name, sizeof name, "device %u of process %u", ordinal, w->pid);
    if (w->devices[ordinal]) {
        char server[300];
        text_clean(server, sizeof server, process_text(w->process, w->devices[ordinal]));
        text_append(name, sizeof name, ", %s", server);
    }
    write_name(w, "process_name", (struct track){pid, pid}, name);
    return pid;
}

/* Slices on one track must nest. Work in one stream can overlap, as the branches of a graph do, so a row has as many
 * tracks as that takes. */
struct row {
    unsigned count;
    struct lane {
        unsigned tid;
        int64_t end;
    } lanes[MOST_LANES];
};

static struct track choose_track(struct writer *w, struct row *row, unsigned pid, const struct work_record *work)
{
    unsigned lane = 0;
    while (lane < row->count && lane < MOST_LANES - 1 && row->lanes[lane].end > work->head.start)
        lane++;
    if (lane == row->count) {
        char name[64];
        if (work->head.type == RECORD_HELD)
            snprintf(name, sizeof name, "held");
        else
            snprintf(name, sizeof name, "stream %u%s", work->tag.stream,
                     work->tag.stream == work->tag.context ? " (default)" : "");
        if (lane)
            text_append(name, sizeof name, ", overlap %u", lane);
        row->lanes[row->count++].tid = w->next_id++;
        write_name(w, "thread_name", (struct track){pid, row->lanes[lane].tid}, name);
    }
    row->lanes[lane].end = work->head.end;
    return (struct track){pid, row->lanes[lane].tid};
}

/* A call gets one arrow, to the first of its work. */
static void write_arrow(struct writer *w, const struct work_record *work, struct track track)
{
    const struct record *call = work->tag.call ? (const struct record *)map_get(&w->calls, work->tag.call) : NULL;
    if (!call)
        return;
    map_remove(&w->calls, work->tag.call);
    open_event(w, 's', "arrow", "work", (struct track){w->pid, call->thread}, call->start);
    fprintf(w->to, ",\"id\":%lu}", ++w->arrows);
    open_event(w, 'f', "arrow", "work", track, work->head.start);
    fprintf(w->to, ",\"id\":%lu,\"bp\":\"e\"}", w->arrows);
}

static void write_work(struct writer *w, const struct work_record *work, struct track track)
{
    static const char *const categories[] = {
        [RECORD_KERNEL] = "kernel", [RECORD_COPY] = "copy", [RECORD_MEMSET] = "memset",
        [RECORD_GRAPH] = "graph",   [RECORD_HELD] = "held",
    };
    enum record_type type = work->head.type;
    open_slice(w, categories[type], &work->head, track);
    fprintf(w->to, ",\"args\":{\"call\":%u", work->tag.call);
    if (type == RECORD_KERNEL)
        fprintf(w->to, ",\"grid\":[%u,%u,%u],\"block\":[%u,%u,%u],\"registers\":%u,\"shared_bytes\":%lu", work->grid[0],
                work->grid[1], work->grid[2], work->block[0], work->block[1], work->block[2], work->registers,
                (uint64_t)work->static_shared + work->dynamic_shared);
    else if (type == RECORD_COPY || type == RECORD_MEMSET)
        fprintf(w->to, ",\"bytes\":%lu", work->bytes);
    fputs("}}", w->to);
    if (type != RECORD_HELD)
        write_arrow(w, work, track);
}

static void write_devices(struct writer *w)
{
    const struct work_record **work = (const struct work_record **)w->work.bytes;
    size_t count = w->work.size / sizeof *work;
    if (count)
        qsort(work, count, sizeof *work, compare_work);
    struct row row;
    unsigned pid = 0;
    for (size_t i = 0; i < count; i++) {
        if (!i || work[i]->tag.device != work[i - 1]->tag.device)
            pid = write_device(w, work[i]->tag.device);
        if (!i || row_of(work[i]) != row_of(work[i - 1]))
            row.count = 0;
        write_work(w, work[i], choose_track(w, &row, pid, work[i]));
    }
}

/* ---- The whole */

static bool write_process(struct writer *w, struct process *process)
{
    w->process = process;
    w->pid = (unsigned)process->header->pid;
    memset((void *)w->devices, 0, sizeof w->devices);
    char program[sizeof process->header->program + 1] = "", name[sizeof program];
    text_clean(name, sizeof name, memcpy(program, process->header->program, sizeof program - 1));
    struct track main_thread = {w->pid, w->pid};
    write_name(w, "process_name", main_thread, name);

    struct record_reader reader = process->records;
    bool whole = true;
    for (const struct record *record; whole && (record = record_next(&reader));)
        whole = write_record(w, record);
    if (whole)
        write_devices(w);
    uint64_t dropped = process->header->counters[SPOOL_DROPPED], untimed = process->header->counters[SPOOL_UNTIMED];
    if (dropped || untimed) {
        open_event(w, 'i', "yonder", "records dropped", main_thread, MAX(process->last, w->origin));
        fprintf(w->to, ",\"s\":\"p\",\"args\":{\"dropped_records\":%lu,\"untimed_work\":%lu}}", dropped, untimed);
    }
    map_fini(&w->calls);
    buffer_reset(&w->work, 0);
    return whole;
}

bool trace_write(FILE *to, struct process *processes, size_t count)
{
    struct writer w = {.to = to, .origin = INT64_MAX, .last = INT64_MIN, .next_id = FIRST_OWN_ID};
    uint64_t totals[SPOOL_COUNTERS] = {0};
    for (size_t i = 0; i < count; i++) {
        w.origin = MIN(w.origin, processes[i].first);
        w.last = MAX(w.last, processes[i].last);
        for (int counter = 0; counter < SPOOL_COUNTERS; counter++)
            totals[counter] += processes[i].header->counters[counter];
    }
    if (w.origin > w.last)
        w.origin = w.last = 0;
    fprintf(to,
            TRACE_OPENING "\"displayTimeUnit\":\"ns\",\n\"otherData\":{\"version\":1,\"dropped_records\":%lu,"
                          "\"untimed_work\":%lu,\"quick_queries\":%lu},\n\"traceEvents\":[",
            totals[SPOOL_DROPPED], totals[SPOOL_UNTIMED], totals[SPOOL_QUERIES]);
    bool whole = true;
    for (size_t i = 0; whole && i < count; i++)
        whole = write_process(&w, &processes[i]);
    fputs("\n]}\n", to);
    return whole;
}
