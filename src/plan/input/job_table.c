#include "plan/input/job_table.h"

#include "base/log.h"
#include "base/map.h"
#include "base/options.h"
#include "base/text.h"
#include "plan/input/realign.h"
#include "plan/input/sacct.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>

enum { LEAST_MEMORY = 1 << 20 };

/* What a whole column has shown of whether its numbers are percentages or fractions of 1. */
struct percentages {
    bool certain;         /* one is above 1, or has a percent sign */
    size_t doubtful_line; /* of the first that is above 0 */
    double doubtful_value;
};

struct job_table {
    struct trace *trace;
    const char *path;
    struct rows rows;
    struct header header;
    bool realigning, failed;

    /* Some misreadings show only in all the rows together. */
    size_t moments;
    unsigned moment_doubts; /* the bits of enum cell_doubt that all of them have */
    struct percentages busy, share;
    bool has_plain_id;
    size_t dotted_id_line; /* of the first row with an ID such as 7.0 that was taken for a job */

    /* The last job, to which its steps may still add. */
    struct job job;
    uint64_t job_id; /* hashed, or 0 */
    size_t job_line;
};

__attribute__((format(printf, 3, 4))) static void reject(struct job_table *table, size_t line, const char *format, ...)
{
    char text[400], clean[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(clean, sizeof clean, text);
    if (!table->failed)
        log_error("%s, line %zu: %s.", table->path, line, clean);
    table->failed = true;
}

static bool has(const struct job_table *table, enum column column)
{
    return header_has(&table->header, column);
}

/* ---- Cells */

/* Null if the value is missing. */
static char *cell(const struct job_table *table, enum column column)
{
    char *text = has(table, column) ? table->rows.cells[table->header.places[column]] : NULL;
    return !text || cell_is_missing(text) || (table->header.dialect.slurm && sacct_is_invalid_time(text)) ? NULL : text;
}

static void reject_cell(struct job_table *table, enum column column, const char *advice)
{
    int place = table->header.places[column];
    reject(table, table->rows.line, "%.40s is \"%.120s\". %s", table->header.headings[place].text,
           table->rows.cells[place], advice);
}

/* Negative if the value is missing. */
static double read_cell(struct job_table *table, enum column column,
                        const char *(*read)(struct dialect dialect, const char *text, double *out))
{
    const char *text = cell(table, column);
    double value = -1;
    const char *advice = text ? read(table->header.dialect, text, &value) : NULL;
    if (advice || (text && value < 0))
        reject_cell(table, column, advice ? advice : "Write a date from 1970 on");
    return advice ? -1 : value;
}

static double read_percent(struct job_table *table, enum column column, struct percentages *seen)
{
    char *text = cell(table, column);
    for (size_t length = text ? strlen(text) : 0; length > 1 && strchr("% \xc2\xa0", text[length - 1]);) {
        seen->certain |= text[--length] == '%';
        text[length] = '\0';
    }
    double percent = read_cell(table, column, cell_number);
    if (percent > 100)
        reject_cell(table, column, "Write a percentage, from 0 to 100");
    seen->certain |= percent > 1;
    if (percent > 0 && !seen->doubtful_line) {
        seen->doubtful_line = table->rows.line;
        seen->doubtful_value = percent;
    }
    return fmin(percent, 100);
}

static double read_moment(struct job_table *table, enum column column)
{
    double moment = read_cell(table, column, cell_moment);
    if (moment >= 0) {
        table->moments++;
        table->moment_doubts &= table->moment_doubts && !strchr(cell(table, column), ':') ? cell_doubts(moment) : 0;
    }
    return moment;
}

static void read_times(struct job_table *table, struct job *job)
{
    enum column first = header_start(&table->header);
    job->start = read_moment(table, first);
    job->seconds = read_cell(table, COLUMN_SECONDS, cell_duration);
    double end = job->seconds < 0 && first == COLUMN_START ? read_moment(table, COLUMN_END) : -1;
    if (end >= 0)
        job->seconds = end - job->start;
    if (job->start >= 0 && job->seconds >= 0)
        return;
    /* Slurm lists jobs that have yet to start or to end, and ones whose node's clock was wrong. */
    job->seconds = 0;
    if (table->header.dialect.slurm)
        return;
    if (job->start >= 0 && end >= 0)
        reject_cell(table, COLUMN_END, "That is before the start. Mend the row or remove it");
    enum column lacking = job->start < 0 ? first : has(table, COLUMN_SECONDS) ? COLUMN_SECONDS : COLUMN_END;
    reject_cell(table, lacking, "Fill it in, or remove the row");
}

static struct sacct_resources read_resources(struct job_table *table, enum column column)
{
    struct sacct_resources resources;
    const char *problem = sacct_read_resources(cell(table, column), &resources);
    if (problem)
        reject_cell(table, column, problem);
    return resources;
}

/* ---- Jobs and their steps */

/* Adds a step's use of the GPUs to its job. Slurm has 0 for both figures where it does not gather them. */
static void add_usage(struct job_table *table, double seconds)
{
    struct job *job = &table->job;
    struct sacct_resources used = read_resources(table, COLUMN_USED);
    if (!job->gpus || job->seconds <= 0 || used.utilisation < 0 || (used.utilisation == 0 && used.memory <= 0))
        return;
    job->memory = (uint64_t)fmin(fmax((double)job->memory, used.memory / job->gpus), 0x1p62);
    if (seconds <= 0)
        return;
    job->busy = fmin(fmax(job->busy, 0) + used.utilisation / 100 / job->gpus * seconds / job->seconds, 1);
    job->sampled = true;
}

static void read_step(struct job_table *table, bool follows_job)
{
    struct job step;
    if (!cell(table, COLUMN_USED))
        return;
    read_times(table, &step);
    if (follows_job)
        add_usage(table, step.seconds);
    else
        reject_cell(table, COLUMN_JOB_ID, "That step does not follow its job. Keep the rows in sacct's order");
}

static void read_gpus(struct job_table *table, struct job *job)
{
    struct sacct_resources allocated = read_resources(table, COLUMN_ALLOCATED);
    double gpus = read_cell(table, COLUMN_GPUS, cell_number);
    if (gpus < 0 && !table->header.dialect.slurm)
        reject_cell(table, COLUMN_GPUS, "Fill it in, with 0 for a job that has none");
    if (gpus != floor(gpus))
        reject_cell(table, COLUMN_GPUS, "Write a whole number");
    job->gpus = (unsigned)fmin(gpus < 0 || allocated.part_of_gpu ? allocated.gpus : gpus, TRACE_WIDEST_JOB + 1);
    job->part_of_gpu = allocated.part_of_gpu;
    table->trace->has_slurm_resources |= has(table, COLUMN_ALLOCATED);
}

static void read_job(struct job_table *table, struct job *job)
{
    *job = (struct job){0};
    read_gpus(table, job);
    read_times(table, job);
    job->busy = read_percent(table, COLUMN_BUSY_PERCENT, &table->busy) / 100;
    double gpu_seconds = read_cell(table, COLUMN_GPU_SECONDS, cell_duration), held = job->gpus * job->seconds;
    /* The margin allows for the rounding of either figure. */
    if (held > 0 && gpu_seconds > 1.01 * held + job->gpus)
        reject_cell(table, COLUMN_GPU_SECONDS, "That is more than the job's seconds on all its GPUs. Mend the row");
    if (held > 0 && gpu_seconds >= 0)
        job->busy = fmin(gpu_seconds / held, 1);
    job->joules = read_cell(table, COLUMN_JOULES, cell_number);
    job->share = (uint8_t)ceil(fmax(read_percent(table, COLUMN_SHARE, &table->share), 0));
    const char *memory = cell(table, COLUMN_MEMORY), *exclusive = cell(table, COLUMN_EXCLUSIVE);
    if (memory && (!option_parse_size(memory, &job->memory) || (job->memory && job->memory < LEAST_MEMORY)))
        reject_cell(table, COLUMN_MEMORY, "Write a size with its unit, such as 512M or 1.5G");
    if (exclusive && !option_parse_switch(exclusive, &job->exclusive))
        reject_cell(table, COLUMN_EXCLUSIVE, "Write yes or no");
}

static void finish_job(struct job_table *table)
{
    const char *problem = table->job_line && !table->failed ? trace_add(table->trace, &table->job) : NULL;
    if (problem)
        reject(table, table->job_line, "%s", problem);
}

/* Outside sacct's own output a dot proves nothing, since PBS has jobs such as 7.server and HTCondor such as 7.0. There
 * a row is a step if it follows the job that it names, or has one of Slurm's names for steps. */
static void read_job_or_step(struct job_table *table)
{
    const char *id = cell(table, COLUMN_JOB_ID), *dot = id ? strchr(id, '.') : NULL;
    bool follows_job = dot && hash_bytes(0, id, dot - id) == table->job_id;
    if (dot && (follows_job || has(table, COLUMN_ALLOCATED) || sacct_is_special_step(dot + 1))) {
        read_step(table, follows_job);
        return;
    }
    table->has_plain_id |= id && !dot;
    if (dot && sacct_is_job_id(id) && isdigit((unsigned char)dot[1]) && !table->dotted_id_line)
        table->dotted_id_line = table->rows.line;
    finish_job(table);
    table->job_id = id ? hash_bytes(0, id, strlen(id)) : 0;
    table->job_line = table->rows.line;
    read_job(table, &table->job);
    const char *cluster = cell(table, COLUMN_CLUSTER);
    table->job.id = id && cluster ? hash_bytes(table->job_id, cluster, strlen(cluster)) : table->job_id;
    add_usage(table, table->job.seconds);
}

/* ---- Rows */

static void note_ignored(struct trace *trace, const char *heading)
{
    char clean[40], quoted[48];
    text_clean(clean, sizeof clean, heading);
    snprintf(quoted, sizeof quoted, "\"%s\"", clean);
    size_t length = strlen(trace->ignored_columns);
    if (!strstr(trace->ignored_columns, quoted) && length + strlen(quoted) + 2 < sizeof trace->ignored_columns)
        text_append(trace->ignored_columns, sizeof trace->ignored_columns, "%s%s", length ? ", " : "", quoted);
}

static void read_header(struct job_table *table)
{
    struct header *header = &table->header;
    header_read(header, &table->rows);
    if (*header->problem)
        reject(table, header->line, "%s", header->problem);
    for (const struct heading *heading = header->headings; heading < header->headings + header->count; heading++)
        if (heading->column == COLUMN_UNKNOWN && *heading->text)
            note_ignored(table->trace, heading->text);
    table->realigning = realign_applies(header);
    table->rows.unescaped = header->dialect.slurm && header->dialect.delimiter == '|';
}

/* Where the first column holds names, one may start with #. Such a row is a job if it has a start where one belongs. */
static bool is_comment(const struct job_table *table)
{
    const struct header *header = &table->header;
    const struct rows *rows = &table->rows;
    if (rows->count == 1 && strcmp(rows->cells[0], "```") == 0) /* the table was copied out of Markdown */
        return true;
    if (*rows->cells[0] != '#' || cell_is_missing(rows->cells[0]))
        return false;
    enum column first = header->headings[0].column;
    bool holds_names = first <= COLUMN_NAME || (first == COLUMN_JOB_ID && !header->dialect.slurm);
    size_t start = (size_t)header->places[header_start(header)];
    if (holds_names && table->realigning)
        return rows->count == 1 && !header->headings[0].free_text;
    return !holds_names || start >= rows->count || !isdigit((unsigned char)*rows->cells[start]);
}

/* The number of cells, less any empty ones at the end. */
static size_t count_filled(const struct rows *rows)
{
    size_t filled = rows->count < ROWS_MOST_CELLS ? rows->count : ROWS_MOST_CELLS;
    while (filled && !*rows->cells[filled - 1])
        filled--;
    return filled;
}

static void read_row(struct job_table *table)
{
    struct rows *rows = &table->rows;
    const struct header *header = &table->header;
    if (!count_filled(rows))
        return;
    if (header_is_repeated(header, rows)) {
        read_header(table);
        return;
    }
    if (is_comment(table))
        return;
    enum realignment realignment = table->realigning ? realign_row(header, rows) : REALIGN_DONE;
    if (realignment == REALIGN_FRAGMENT || rows->too_long)
        return;
    if (rows->count < header->named || count_filled(rows) > header->count)
        reject(table, rows->line, "the row has %zu cell%s and the header %zu. Mend the row or remove it%s", rows->count,
               rows->count == 1 ? "" : "s", header->count,
               table->realigning ? ", or leave names, comments and commands out of sacct's --format" : "");
    else
        read_job_or_step(table);
    /* This speaks only if no cell was found at fault above. */
    if (realignment == REALIGN_FAILED)
        reject(table, rows->line, "the row is not as sacct writes it. Mend the row or remove it");
}

/* ---- The whole table */

static void check_percentages(struct job_table *table, const struct percentages *seen, const char *name)
{
    if (seen->doubtful_line && !seen->certain)
        reject(table, seen->doubtful_line,
               "%s is %g, and none is above 1, so these could be fractions or percentages. Write %g or %g%%", name,
               seen->doubtful_value, 100 * seen->doubtful_value, seen->doubtful_value);
}

static void check_columns(struct job_table *table)
{
    if (table->moments > 1 && table->moment_doubts)
        reject(table, table->header.line,
               "the starts could be seconds or %s. Write them as 2027-01-31T08:00:00, or as seconds from the first job",
               table->moment_doubts & CELL_DAY_NUMBER ? "a spreadsheet's day numbers" : "dates such as 20270131");
    check_percentages(table, &table->busy, "busy_percent");
    check_percentages(table, &table->share, "share");
    if (table->dotted_id_line && table->has_plain_id)
        reject(table, table->dotted_id_line,
               "that could be a job or a step of another. Put each step after its job, or remove the steps");
}

/* Returns whether the rows ended before the file did. */
static bool report_early_end(struct job_table *table)
{
    const char *problem = text_stream_problem(table->rows.stream);
    if (problem && !table->failed) {
        log_error("cannot read \"%s\": %s.", table->path, problem);
        table->failed = true;
    }
    if (table->rows.too_long)
        reject(table, table->rows.line, "the row is longer than %d MiB. Name a table with a job on each line",
               ROWS_LONGEST >> 20);
    return table->failed;
}

int job_table_read(struct trace *trace, const char *path, struct text_stream *stream)
{
    struct job_table table = {.trace = trace, .path = path, .moment_doubts = ~0U};
    if (!rows_init(&table.rows, stream)) {
        log_error("there is no memory left to read \"%s\".", path);
        return -ENOMEM;
    }
    if (header_find(&table.rows)) {
        read_header(&table);
    } else if (!report_early_end(&table)) {
        log_error("\"%s\" has no header. Start it with \"start,seconds,gpus\", or run sacct with --parsable2.", path);
        table.failed = true;
    }
    while (!table.failed && rows_next(&table.rows))
        read_row(&table);
    report_early_end(&table);
    finish_job(&table);
    check_columns(&table);
    rows_fini(&table.rows);
    return table.failed ? -EINVAL : 0;
}
