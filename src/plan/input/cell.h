/* Reads the numbers, durations and moments in a table's cells. Each returns null, or how to write the value. */
#pragma once

#include <stdbool.h>

struct dialect {
    char delimiter;
    bool slurm; /* sacct wrote the table, so 12:30 is minutes and seconds, and jobs may lack a start or an end */
};

/* Whether the cell is empty, or has a word for that. */
bool cell_is_missing(const char *text);

/* A number of 0 or more, with a decimal point or comma. */
const char *cell_number(struct dialect dialect, const char *text, double *out);

/* Seconds, [DAYS-]HH:MM:SS, or amounts with units as pandas, Python and ISO 8601 write them: "1 days 02:03:04",
 * "1h 30m" or "PT1H30M". */
const char *cell_duration(struct dialect dialect, const char *text, double *out);

/* Seconds, or a date whose order of day and month is certain, as seconds since 1970. One with no zone is taken for UTC.
 */
const char *cell_moment(struct dialect dialect, const char *text, double *out);

/* What a moment that was written as a number may really be. */
enum cell_doubt {
    CELL_DAY_NUMBER = 1,  /* a spreadsheet's count of days since 1900 */
    CELL_COMPACT_DATE = 2 /* YYYYMMDD or YYYYMMDDHH */
};

/* Returns the doubts that apply, as bits. One value proves nothing, but all of a table's together do. */
unsigned cell_doubts(double moment);
