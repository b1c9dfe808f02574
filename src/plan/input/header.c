#include "plan/input/header.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_HEADER = 8192 };

/* A heading is matched by its letters and digits, in any case. */
static const struct known_heading {
    const char *letters;
    enum column column;
    bool free_text;
} known_headings[] = {
    {"start", COLUMN_START, false},
    {"started", COLUMN_START, false},
    {"submit", COLUMN_SUBMIT, false},
    {"end", COLUMN_END, false},
    {"ended", COLUMN_END, false},
    {"seconds", COLUMN_SECONDS, false},
    {"elapsed", COLUMN_SECONDS, false},
    {"elapsedraw", COLUMN_SECONDS, false},
    {"gpus", COLUMN_GPUS, false},
    {"gpuseconds", COLUMN_GPU_SECONDS, false},
    {"busypercent", COLUMN_BUSY_PERCENT, false},
    {"memory", COLUMN_MEMORY, false},
    {"joules", COLUMN_JOULES, false},
    {"share", COLUMN_SHARE, false},
    {"exclusive", COLUMN_EXCLUSIVE, false},
    {"jobid", COLUMN_JOB_ID, false},
    {"jobidraw", COLUMN_JOB_ID, false},
    {"cluster", COLUMN_CLUSTER, false},
    {"alloctres", COLUMN_ALLOCATED, false},
    {"tresusageintot", COLUMN_USED, false},
    {"name", COLUMN_NAME, true},
    {"jobname", COLUMN_NAME, true},
    {"admincomment", COLUMN_UNKNOWN, true},
    {"command", COLUMN_UNKNOWN, true},
    {"comment", COLUMN_UNKNOWN, true},
    {"constraints", COLUMN_UNKNOWN, true},
    {"container", COLUMN_UNKNOWN, true},
    {"extra", COLUMN_UNKNOWN, true},
    {"licenses", COLUMN_UNKNOWN, true},
    {"stderr", COLUMN_UNKNOWN, true},
    {"stdin", COLUMN_UNKNOWN, true},
    {"stdout", COLUMN_UNKNOWN, true},
    {"submitline", COLUMN_UNKNOWN, true},
    {"systemcomment", COLUMN_UNKNOWN, true},
    {"wckey", COLUMN_UNKNOWN, true},
    {"workdir", COLUMN_UNKNOWN, true},
};

static const struct known_heading *look_up(const char *text)
{
    static const struct known_heading unknown = {"", COLUMN_UNKNOWN, false};
    char letters[32];
    size_t length = 0;
    for (; *text && length + 1 < sizeof letters; text++)
        if (isalnum((unsigned char)*text))
            letters[length++] = (char)tolower((unsigned char)*text);
    letters[length] = '\0';
    for (size_t i = 0; i < sizeof known_headings / sizeof *known_headings; i++)
        if (strcmp(letters, known_headings[i].letters) == 0)
            return &known_headings[i];
    return &unknown;
}

static unsigned count_known(const struct rows *rows)
{
    unsigned known = 0;
    for (size_t i = 0; i < rows->count && i < ROWS_MOST_CELLS; i++)
        known += look_up(rows->cells[i])->column != COLUMN_UNKNOWN;
    return known;
}

static unsigned count_known_with(const char *text, char delimiter)
{
    char line[LONGEST_HEADER];
    snprintf(line, sizeof line, "%.*s", (int)strnlen(text, sizeof line), text);
    line[strcspn(line, "\r\n")] = '\0';
    struct rows rows = {.delimiter = delimiter};
    rows_split(&rows, line);
    return count_known(&rows);
}

bool header_find(struct rows *rows)
{
    for (const char *text; rows->lines < HEADER_LATEST_LINE && (text = rows_peek(rows)); rows_skip_line(rows)) {
        unsigned most = 1;
        for (const char *delimiter = ",;|\t"; *delimiter; delimiter++) {
            unsigned known = count_known_with(text, *delimiter);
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

bool header_is_repeated(const struct header *header, const struct rows *rows)
{
    /* A start opens with a digit and a heading does not, which spares most rows the look-ups. A usable header has at
     * least three known headings. */
    size_t start = (size_t)header->places[header_start(header)];
    return !(start < rows->count && isdigit((unsigned char)*rows->cells[start])) && count_known(rows) >= 3;
}

static const char *find_lack(const struct header *header)
{
    if (!header_has(header, header_start(header)))
        return "no column says when a job starts. Add \"start\" or \"submit\"";
    if (!header_has(header, COLUMN_SECONDS) && !(header_has(header, COLUMN_END) && header_has(header, COLUMN_START)))
        return "no column says how long a job runs. Add \"seconds\", or \"start\" and \"end\"";
    if (!header_has(header, COLUMN_GPUS) && !header_has(header, COLUMN_ALLOCATED))
        return "no column says how many GPUs a job has. Add \"gpus\", or sacct's AllocTRES";
    if (header_has(header, COLUMN_ALLOCATED) && !header_has(header, COLUMN_JOB_ID))
        return "no column tells jobs from their steps. Add JobID to sacct's --format";
    return NULL;
}

static void place_heading(struct header *header, const struct rows *rows, size_t index)
{
    const char *text = rows->cells[index];
    const struct known_heading *known = look_up(text);
    struct heading *heading = &header->headings[index];
    snprintf(heading->text, sizeof heading->text, "%s", text);
    heading->free_text = known->free_text;
    header->named = *text ? index + 1 : header->named;
    if (known->column == COLUMN_UNKNOWN)
        return;
    /* Of two headings with one meaning, such as Elapsed and ElapsedRaw, the first is used. */
    int *place = &header->places[known->column];
    if (*place == HEADER_ABSENT) {
        *place = (int)index;
        heading->column = known->column;
    } else if (look_up(rows->cells[*place]) == known) {
        snprintf(header->problem, sizeof header->problem, "two columns are named \"%.40s\". Remove one", text);
    }
}

void header_read(struct header *header, const struct rows *rows)
{
    *header = (struct header){.line = rows->line};
    for (int column = 0; column < COLUMN_KINDS; column++)
        header->places[column] = HEADER_ABSENT;
    if (rows->count > HEADER_MOST_COLUMNS) {
        snprintf(header->problem, sizeof header->problem, "there are more than %d columns. Remove some",
                 HEADER_MOST_COLUMNS);
        return;
    }
    for (; header->count < rows->count; header->count++)
        place_heading(header, rows, header->count);
    bool slurm = header_has(header, COLUMN_ALLOCATED) || (rows->delimiter == '|' && header_has(header, COLUMN_JOB_ID));
    header->dialect = (struct dialect){rows->delimiter, slurm};
    /* sacct's field of this name says whether a job had its nodes to itself, which does not bind it in a pool. */
    if (header_has(header, COLUMN_ALLOCATED) && header_has(header, COLUMN_EXCLUSIVE)) {
        header->headings[header->places[COLUMN_EXCLUSIVE]].column = COLUMN_UNKNOWN;
        header->places[COLUMN_EXCLUSIVE] = HEADER_ABSENT;
    }
    if (!*header->problem && find_lack(header))
        snprintf(header->problem, sizeof header->problem, "%s", find_lack(header));
}
