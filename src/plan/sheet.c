#include "plan/sheet.h"

#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "plan/cell.h"
#include "plan/rows.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { LATEST_HEADER = 30, LONGEST_HEADER = 8192, LEAST_MEMORY = 1 << 20, ABSENT = -1 };

/* A spreadsheet counts days from 1900. These are its numbers for the years 2010 and 2060. */
enum { FIRST_DAY_NUMBER = 40179, LAST_DAY_NUMBER = 58441 };

enum column {
    START,
    SUBMIT,
    END,
    SECONDS,
    GPUS,
    GPU_SECONDS,
    BUSY_PERCENT,
    MEMORY,
    JOULES,
    SHARE,
    EXCLUSIVE,
    NAME,
    JOB_ID,
    ALLOCATED,
    USED,
    COLUMNS
};

/* A heading is matched by its letters and digits, in any case. */
static const struct {
    const char *heading;
    enum column column;
} headings[] = {
    {"start", START},
    {"started", START},
    {"submit", SUBMIT},
    {"end", END},
    {"ended", END},
    {"seconds", SECONDS},
    {"elapsed", SECONDS},
    {"elapsedraw", SECONDS},
    {"gpus", GPUS},
    {"gpuseconds", GPU_SECONDS},
    {"busypercent", BUSY_PERCENT},
    {"memory", MEMORY},
    {"joules", JOULES},
    {"share", SHARE},
    {"exclusive", EXCLUSIVE},
    {"name", NAME},
    {"jobname", NAME},
    {"jobid", JOB_ID},
    {"jobidraw", JOB_ID},
    {"alloctres", ALLOCATED},
    {"tresusageintot", USED},
};

struct sheet {
    struct trace *trace;
    const char *path;
    struct dialect dialect;
    struct rows rows, header;
    size_t named; /* the header's cells, less any empty ones at its end */
    int places[COLUMNS];
    bool failed;
    size_t starts, day_numbers; /* how many starts there are, and how many could be a spreadsheet's dates */

    /* The last job, which its steps may still add to. */
    struct job job;
    const char *job_id;
    size_t job_line;
};

__attribute__((format(printf, 3, 4))) static void reject(struct sheet *sheet, size_t line, const char *format, ...)
{
    char text[400], clean[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(clean, sizeof clean, text);
    if (!sheet->failed)
        log_error("%s, line %zu: %s.", sheet->path, line, clean);
    sheet->failed = true;
}

/* ---- The header */

static int find_heading(const char *text)
{
    char letters[32];
    size_t length = 0;
    for (; *text && length + 1 < sizeof letters; text++)
        if (isalnum((unsigned char)*text))
            letters[length++] = (char)tolower((unsigned char)*text);
    letters[length] = '\0';
    for (size_t i = 0; i < sizeof headings / sizeof *headings; i++)
        if (strcmp(letters, headings[i].heading) == 0)
            return (int)i;
    return ABSENT;
}

static unsigned count_headings(const char *line, char delimiter)
{
    char copy[LONGEST_HEADER];
    snprintf(copy, sizeof copy, "%.*s", (int)strnlen(line, sizeof copy), line);
    copy[strcspn(copy, "\r\n")] = '\0';
    struct rows rows = {.next = copy, .delimiter = delimiter};
    rows_next(&rows);
    unsigned known = 0;
    for (size_t i = 0; i < rows.count && i < ROWS_MOST_CELLS; i++)
        known += find_heading(rows.cells[i]) != ABSENT;
    return known;
}

/* It is the first line with two known headings, and they show the delimiter. */
static bool find_header(struct rows *rows)
{
    for (; *rows->next && rows->lines < LATEST_HEADER; rows_skip_line(rows)) {
        unsigned most = 1;
        for (const char *delimiter = ",;|\t"; *delimiter; delimiter++) {
            unsigned known = count_headings(rows->next, *delimiter);
            if (known > most) {
                most = known;
                rows->delimiter = *delimiter;
            }
        }
        if (most > 1)
            return rows_next(rows);
    }
    return false;
}

static bool has(const struct sheet *sheet, enum column column)
{
    return sheet->places[column] != ABSENT;
}

static void note_ignored(struct trace *trace, const char *heading)
{
    char clean[40], quoted[48];
    text_clean(clean, sizeof clean, heading);
    snprintf(quoted, sizeof quoted, "\"%s\"", clean);
    size_t length = strlen(trace->ignored_columns);
    if (!strstr(trace->ignored_columns, quoted) && length + strlen(quoted) + 2 < sizeof trace->ignored_columns)
        text_append(trace->ignored_columns, sizeof trace->ignored_columns, "%s%s", length ? ", " : "", quoted);
}

static void read_header(struct sheet *sheet)
{
    const struct rows *header = &sheet->header;
    for (int column = 0; column < COLUMNS; column++)
        sheet->places[column] = ABSENT;
    for (size_t i = 0; i < header->count && i < ROWS_MOST_CELLS; i++) {
        int heading = find_heading(header->cells[i]);
        int *place = heading == ABSENT ? NULL : &sheet->places[headings[heading].column];
        sheet->named = *header->cells[i] ? i + 1 : sheet->named;
        if (place && *place == ABSENT)
            *place = (int)i;
        else if (place && find_heading(header->cells[*place]) == heading)
            reject(sheet, header->line, "two columns are named \"%.40s\". Remove one", header->cells[i]);
        else if (*header->cells[i])
            note_ignored(sheet->trace, header->cells[i]);
    }
    sheet->dialect = (struct dialect){header->delimiter, has(sheet, ALLOCATED)};
    if (header->count > ROWS_MOST_CELLS)
        reject(sheet, header->line, "there are more than %d columns. Remove some", ROWS_MOST_CELLS);
    if (!has(sheet, START) && !has(sheet, SUBMIT))
        reject(sheet, header->line, "no column says when a job starts. Add \"start\" or \"submit\"");
    if (!has(sheet, SECONDS) && !(has(sheet, END) && has(sheet, START)))
        reject(sheet, header->line, "no column says how long a job runs. Add \"seconds\", or \"start\" and \"end\"");
    if (!has(sheet, GPUS) && !has(sheet, ALLOCATED))
        reject(sheet, header->line, "no column says how many GPUs a job has. Add \"gpus\", or sacct's AllocTRES");
    if (has(sheet, ALLOCATED) && !has(sheet, JOB_ID))
        reject(sheet, header->line, "no column tells jobs from their steps. Add JobID to sacct's --format");
}

/* ---- Cells */

/* Null if the value is missing. */
static const char *cell(const struct sheet *sheet, enum column column)
{
    const char *text = has(sheet, column) ? sheet->rows.cells[sheet->places[column]] : "";
    return cell_is_missing(text) ? NULL : text;
}

static void reject_cell(struct sheet *sheet, enum column column, const char *advice)
{
    int place = sheet->places[column];
    reject(sheet, sheet->rows.line, "%.40s is \"%.120s\". %s", sheet->header.cells[place], sheet->rows.cells[place],
           advice);
}

/* Negative if the value is missing. */
static double read_cell(struct sheet *sheet, enum column column,
                        const char *(*read)(struct dialect dialect, const char *text, double *out))
{
    const char *text = cell(sheet, column);
    double value = -1;
    const char *advice = text ? read(sheet->dialect, text, &value) : NULL;
    if (advice || (text && value < 0))
        reject_cell(sheet, column, advice ? advice : "Write a date from 1970 on");
    return advice ? -1 : value;
}

static double read_percent(struct sheet *sheet, enum column column)
{
    char *text = cell(sheet, column) ? sheet->rows.cells[sheet->places[column]] : NULL;
    for (size_t length = text ? strlen(text) : 0; length > 1 && strchr("% ", text[length - 1]);)
        text[--length] = '\0';
    double percent = read_cell(sheet, column, cell_number);
    if (percent > 100)
        reject_cell(sheet, column, "Write a percentage, from 0 to 100");
    return fmin(percent, 100);
}

static void read_times(struct sheet *sheet, struct job *job)
{
    enum column first = has(sheet, START) ? START : SUBMIT;
    job->start = read_cell(sheet, first, cell_moment);
    sheet->starts += job->start >= 0;
    sheet->day_numbers += job->start >= FIRST_DAY_NUMBER && job->start <= LAST_DAY_NUMBER;
    job->seconds = read_cell(sheet, SECONDS, cell_duration);
    double end = job->seconds < 0 && first == START ? read_cell(sheet, END, cell_moment) : -1;
    if (end >= 0 && end < job->start)
        reject_cell(sheet, END, "That is before the start. Mend the row or remove it");
    if (end >= 0)
        job->seconds = end - job->start;
    if (job->start >= 0 && job->seconds >= 0)
        return;
    /* Slurm lists jobs that have yet to start, or to end. */
    enum column lacking = job->start < 0 ? first : has(sheet, SECONDS) ? SECONDS : END;
    if (!sheet->dialect.slurm)
        reject_cell(sheet, lacking, "Fill it in, or remove the row");
    job->seconds = 0;
}

/* ---- Slurm's lists of resources, such as cpu=4,gres/gpu:a100=2,gres/gpu=2 */

/* Sums the values of the resource `name` or, if that ends with a colon, of all its types. Negative if there is none. */
static double sum_resource(struct sheet *sheet, enum column column, const char *name)
{
    size_t length = strlen(name);
    double sum = -1;
    for (const char *item = cell(sheet, column), *end; item && *item; item = end + (*end != '\0')) {
        end = strchrnul(item, ',');
        const char *equals = memchr(item, '=', end - item);
        if (!equals || end[-1] == '+') {
            reject_cell(sheet, column, "That is no whole list of resources. Run sacct with --parsable2");
        } else if (strncasecmp(item, name, length) == 0 && (name[length - 1] == ':' || item + length == equals)) {
            char text[32] = "";
            uint64_t value = 0;
            if ((size_t)(end - equals) <= sizeof text)
                memcpy(text, equals + 1, end - equals - 1);
            if (!option_parse_size(text, &value))
                reject_cell(sheet, column, "One of its values is no number. Mend the row or remove it");
            sum = fmax(sum, 0) + (double)value;
        }
    }
    return sum;
}

/* Slurm sums both over a step's tasks and their GPUs, and has 0 for both where it does not gather them. */
static void add_usage(struct sheet *sheet, double seconds)
{
    struct job *job = &sheet->job;
    double percent = sum_resource(sheet, USED, "gres/gpuutil"), memory = sum_resource(sheet, USED, "gres/gpumem");
    if (!job->gpus || job->seconds <= 0 || percent < 0 || (percent == 0 && memory <= 0))
        return;
    job->busy = fmin(fmax(job->busy, 0) + percent / 100 / job->gpus * seconds / job->seconds, 1);
    job->sampled = true;
    job->memory = (uint64_t)fmin(fmax((double)job->memory, memory / job->gpus), 0x1p62);
}

static void read_step(struct sheet *sheet, const char *id, size_t length)
{
    struct job step;
    read_times(sheet, &step);
    if (sheet->job_id && strlen(sheet->job_id) == length && memcmp(sheet->job_id, id, length) == 0)
        add_usage(sheet, step.seconds);
    else if (cell(sheet, USED))
        reject_cell(sheet, JOB_ID, "That step does not follow its job. Keep the rows in sacct's order");
}

/* ---- Rows */

static unsigned read_gpus(struct sheet *sheet)
{
    double gpus = read_cell(sheet, GPUS, cell_number);
    if (gpus < 0 && !sheet->dialect.slurm)
        reject_cell(sheet, GPUS, "Fill it in, with 0 for a job that has none");
    if (gpus != floor(gpus))
        reject_cell(sheet, GPUS, "Write a whole number");
    if (gpus < 0)
        gpus = sum_resource(sheet, ALLOCATED, "gres/gpu");
    if (gpus < 0)
        gpus = sum_resource(sheet, ALLOCATED, "gres/gpu:");
    return (unsigned)fmin(fmax(gpus, 0), TRACE_MOST_GPUS + 1);
}

static void read_job(struct sheet *sheet, struct job *job)
{
    *job = (struct job){.gpus = read_gpus(sheet)};
    read_times(sheet, job);
    job->busy = read_percent(sheet, BUSY_PERCENT) / 100;
    double gpu_seconds = read_cell(sheet, GPU_SECONDS, cell_duration), held = job->gpus * job->seconds;
    /* Either may have been rounded. */
    if (held > 0 && gpu_seconds > 1.01 * held + job->gpus)
        reject_cell(sheet, GPU_SECONDS, "That is more than the job's seconds on all its GPUs. Mend the row");
    if (held > 0 && gpu_seconds >= 0)
        job->busy = fmin(gpu_seconds / held, 1);
    job->joules = read_cell(sheet, JOULES, cell_number);
    job->share = (uint8_t)ceil(fmax(read_percent(sheet, SHARE), 0));
    const char *memory = cell(sheet, MEMORY), *exclusive = cell(sheet, EXCLUSIVE);
    if (memory && (!option_parse_size(memory, &job->memory) || (job->memory && job->memory < LEAST_MEMORY)))
        reject_cell(sheet, MEMORY, "Write a size with its unit, such as 512M or 1.5G");
    if (exclusive && !option_parse_switch(exclusive, &job->exclusive))
        reject_cell(sheet, EXCLUSIVE, "Write yes or no");
}

static void finish_job(struct sheet *sheet)
{
    const char *problem = sheet->job_line && !sheet->failed ? trace_add(sheet->trace, &sheet->job) : NULL;
    if (problem)
        reject(sheet, sheet->job_line, "%s", problem);
}

/* An empty row, a comment, or the header again, as where files were joined. */
static bool is_filler(const struct sheet *sheet, size_t filled)
{
    const struct rows *rows = &sheet->rows;
    const char *first = rows->cells[0], *last = rows->cells[filled ? filled - 1 : 0];
    return !filled || (filled < sheet->named && *first == '#') ||
           (filled == sheet->named && strcmp(last, sheet->header.cells[filled - 1]) == 0 &&
            find_heading(first) == find_heading(sheet->header.cells[0]) &&
            find_heading(rows->cells[sheet->places[has(sheet, START) ? START : SUBMIT]]) != ABSENT);
}

static void read_row(struct sheet *sheet)
{
    const struct rows *rows = &sheet->rows;
    size_t filled = rows->count < ROWS_MOST_CELLS ? rows->count : ROWS_MOST_CELLS;
    while (filled && !*rows->cells[filled - 1])
        filled--;
    if (is_filler(sheet, filled))
        return;
    if (rows->count < sheet->named || filled > sheet->header.count) {
        reject(sheet, rows->line, "the row has %zu cell%s and the header %zu. Mend the row or remove it", rows->count,
               rows->count == 1 ? "" : "s", sheet->header.count);
        return;
    }
    const char *id = cell(sheet, JOB_ID), *dot = id && sheet->dialect.slurm ? strchr(id, '.') : NULL;
    if (dot) {
        read_step(sheet, id, dot - id);
        return;
    }
    finish_job(sheet);
    sheet->job_id = id;
    sheet->job_line = rows->line;
    read_job(sheet, &sheet->job);
    add_usage(sheet, sheet->job.seconds);
}

/* Excel's "Unicode text" and PowerShell's redirection are UTF-16, with a mark. Returns false if it is damaged. */
static bool convert_from_utf16(struct buffer *bytes)
{
    struct buffer converted = {0};
    size_t left = bytes->size, room = 2 * left;
    char *from = (char *)bytes->bytes, *to = buffer_extend(&converted, room);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1;
    bool done = opened && to && iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    if (opened)
        iconv_close(converter);
    converted.size -= to ? room : 0;
    buffer_reset(bytes, 0);
    *bytes = converted;
    return done;
}

static bool starts_with(const struct buffer *bytes, const char *mark)
{
    return bytes->size >= strlen(mark) && memcmp(bytes->bytes, mark, strlen(mark)) == 0;
}

int sheet_read(struct trace *trace, const char *path, struct buffer *bytes)
{
    bool is_text = !(starts_with(bytes, "\xff\xfe") || starts_with(bytes, "\xfe\xff")) || convert_from_utf16(bytes);
    buffer_append(bytes, "", 1);
    if (!is_text || bytes->failed || strlen((char *)bytes->bytes) + 1 < bytes->size) {
        log_error("\"%s\" is neither a ledger nor text. Unpack it, or save it as CSV.", path);
        return -EINVAL;
    }
    struct sheet sheet = {.trace = trace, .path = path};
    sheet.rows.next = (char *)bytes->bytes + (starts_with(bytes, "\xef\xbb\xbf") ? 3 : 0);
    if (!find_header(&sheet.rows)) {
        log_error("\"%s\" has no header. Start it with \"start,seconds,gpus\", or run sacct with --parsable2.", path);
        return -EINVAL;
    }
    sheet.header = sheet.rows;
    read_header(&sheet);
    while (!sheet.failed && rows_next(&sheet.rows))
        read_row(&sheet);
    finish_job(&sheet);
    if (sheet.starts > 1 && sheet.day_numbers == sheet.starts)
        reject(&sheet, sheet.header.line,
               "the starts could be seconds or a spreadsheet's day numbers. Write them as 2027-01-31T08:00:00, or as "
               "seconds from the first job");
    return sheet.failed ? -EINVAL : 0;
}
