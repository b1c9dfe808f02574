/* The header of a table of jobs: which columns it has, and where. */
#pragma once

#include "plan/input/cell.h"
#include "plan/input/rows.h"

enum { HEADER_MOST_COLUMNS = 256, HEADER_LATEST_LINE = 30, HEADER_ABSENT = -1 };

enum column {
    COLUMN_UNKNOWN,
    COLUMN_NAME, /* known, and not used */
    COLUMN_START,
    COLUMN_SUBMIT,
    COLUMN_END,
    COLUMN_SECONDS,
    COLUMN_GPUS,
    COLUMN_GPU_SECONDS,
    COLUMN_BUSY_PERCENT,
    COLUMN_MEMORY,
    COLUMN_JOULES,
    COLUMN_SHARE,
    COLUMN_EXCLUSIVE,
    COLUMN_JOB_ID,
    COLUMN_CLUSTER,
    COLUMN_ALLOCATED,
    COLUMN_USED,
    COLUMN_KINDS
};

struct header {
    struct dialect dialect;
    size_t line, count;
    size_t named; /* `count`, less any empty headings at the end */
    struct heading {
        char text[48];
        enum column column;
        bool free_text; /* users write what they like there, such as a job's name or its command */
    } headings[HEADER_MOST_COLUMNS];
    int places[COLUMN_KINDS]; /* indices into `headings`, or HEADER_ABSENT */
    char problem[120];        /* why the table cannot be used, or empty */
};

/* Takes the first row with two known headings, and sets the delimiter from it. Returns false if there is none within
 * HEADER_LATEST_LINE lines. */
bool header_find(struct rows *rows);

/* Whether the last row is another header, as where files were joined. */
bool header_is_repeated(const struct header *header, const struct rows *rows);

/* Reads the last row as the header. */
void header_read(struct header *header, const struct rows *rows);

static inline bool header_has(const struct header *header, enum column column)
{
    return header->places[column] != HEADER_ABSENT;
}

/* The column that says when a job starts. */
static inline enum column header_start(const struct header *header)
{
    return header_has(header, COLUMN_START) ? COLUMN_START : COLUMN_SUBMIT;
}
