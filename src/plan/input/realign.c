/* The header is a pattern. A column of free text matches one cell or more, and any other column matches one cell of its
 * form. The pattern is fitted twice, with every column as far left as it can be and as far right. Each possible reading
 * lies between those two, so if they agree on the columns that the plan uses, there is no other. */
#include "plan/input/realign.h"

#include "plan/input/sacct.h"

#include <string.h>

/* Stands for a cell with a line break in it, which only free text can be. */
static char broken_cell[] = "\n";

/* Which of the used columns may match an empty cell. sacct writes no usage for a job's own row, and no resources for a
 * job that has not started; it never leaves a time empty. A reading that needs fewer empty cells is tried first, since
 * the other would have a user's text end in a bar and exactly such a value. */
enum emptiness { NONE_EMPTY, USAGE_EMPTY, ANY_EMPTY };

/* The columns from `first` up to `end` are to match exactly these cells. */
struct match {
    const struct header *header;
    int first, end;
    char *const *cells;
    int count;
    enum emptiness emptiness;
};

static bool is_used(const struct header *header, int place)
{
    return header->headings[place].column > COLUMN_NAME;
}

static bool has_form(const struct match *m, int place, const char *text)
{
    const struct header *header = m->header;
    double unused;
    enum column column = header->headings[place].column;
    if (text == broken_cell)
        return false;
    if (!*text && is_used(header, place) && m->emptiness < (column == COLUMN_USED ? USAGE_EMPTY : ANY_EMPTY))
        return false;
    if (cell_is_missing(text))
        return column != COLUMN_JOB_ID;
    switch (column) {
    case COLUMN_JOB_ID:
        return sacct_is_job_id(text);
    case COLUMN_START:
    case COLUMN_SUBMIT:
    case COLUMN_END:
        return !cell_moment(header->dialect, text, &unused);
    case COLUMN_SECONDS:
        return sacct_is_invalid_time(text) || !cell_duration(header->dialect, text, &unused);
    case COLUMN_GPUS:
        return !cell_number(header->dialect, text, &unused);
    case COLUMN_ALLOCATED:
    case COLUMN_USED:
        return strchr(text, '=');
    default:
        return true;
    }
}

/* Sets the index of each column's cell, going from the left if `step` is 1 and from the right if it is -1. Free text
 * takes as few cells as it can: on a mismatch the latest such column takes one more, and matching resumes after it. */
static bool fit_from(const struct match *m, int step, int *indices)
{
    int columns = m->end - m->first, column = 0, cell = 0, resume_column = -1, resume_cell = 0;
    while (cell < m->count) {
        int place = step > 0 ? m->first + column : m->end - 1 - column, index = step > 0 ? cell : m->count - 1 - cell;
        bool free_text = column < columns && m->header->headings[place].free_text;
        if (free_text || (column < columns && has_form(m, place, m->cells[index]))) {
            indices[place] = index;
            column++;
            cell++;
            resume_column = free_text ? column : resume_column;
            resume_cell = free_text ? cell : resume_cell;
        } else if (resume_column < 0) {
            return false;
        } else {
            column = resume_column;
            cell = ++resume_cell;
        }
    }
    return column == columns;
}

static bool fit_uniquely(const struct match *m, int *indices)
{
    int from_right[HEADER_MOST_COLUMNS];
    if (m->count < m->end - m->first || !fit_from(m, 1, indices))
        return false;
    if (m->count == m->end - m->first)
        return true;
    bool unique = fit_from(m, -1, from_right);
    for (int place = m->first; place < m->end && unique; place++)
        unique = !is_used(m->header, place) || indices[place] == from_right[place];
    return unique;
}

/* Returns the column of free text that lies nearest to the used columns on the given side of them all, or -1. If it
 * has a line break, all that lies beyond it is on other lines, which can be passed over. */
static int outer_free_text(const struct header *header, int step)
{
    int found = -1;
    for (int place = step > 0 ? (int)header->count - 1 : 0; !is_used(header, place); place -= step)
        found = header->headings[place].free_text ? place : found;
    return found;
}

/* Columns that are on other lines get the index -1. */
static bool fit(const struct header *header, char *const *cells, size_t count, int *indices)
{
    int before = outer_free_text(header, -1), after = outer_free_text(header, 1);
    const int firsts[] = {0, before}, ends[] = {(int)header->count, after + 1};
    for (int attempt = 0; attempt < 4; attempt++) {
        struct match match = {header, firsts[attempt / 2], ends[attempt % 2], cells, (int)count, NONE_EMPTY};
        if (match.first < 0 || match.end == 0)
            continue;
        memset(indices, -1, header->count * sizeof *indices);
        if (match.count == match.end - match.first) /* there is only one reading */
            match.emptiness = ANY_EMPTY;
        for (; match.emptiness <= ANY_EMPTY; match.emptiness++)
            if (fit_uniquely(&match, indices))
                return true;
    }
    return false;
}

/* A line with a JobID in its place, a date or a list of resources is a damaged row, and must not be passed over. */
static bool is_fragment(const struct header *header, const struct rows *rows)
{
    bool free_start = outer_free_text(header, -1) >= 0;
    if (!free_start && outer_free_text(header, 1) < 0)
        return false;
    double unused;
    for (size_t i = 0; i < rows->count; i++) {
        const char *text = rows->cells[i];
        if ((free_start || (int)i == header->places[COLUMN_JOB_ID]) && i + 1 < rows->count && sacct_is_job_id(text))
            return false;
        bool is_date = strchr(text, ':') && !cell_moment(header->dialect, text, &unused);
        if (rows->count > 1 && (is_date || (strstr(text, ",gres/gpu") && !strchr(text, ' '))))
            return false;
    }
    return true;
}

/* Returns false if there is no next line, or if it is a row by itself. */
static bool join_next_line(const struct header *header, struct rows *rows)
{
    int indices[HEADER_MOST_COLUMNS];
    size_t before = rows->count;
    if (!rows_extend(rows) || rows->count > ROWS_MOST_CELLS ||
        fit(header, rows->cells + before, rows->count - before, indices))
        return false;
    rows->cells[before - 1] = broken_cell;
    memmove(rows->cells + before, rows->cells + before + 1, (--rows->count - before) * sizeof *rows->cells);
    return true;
}

bool realign_applies(const struct header *header)
{
    bool free_text = false;
    for (size_t i = 0; i < header->count; i++)
        free_text |= header->headings[i].free_text;
    return free_text && header->dialect.slurm && header->dialect.delimiter == '|';
}

enum realignment realign_row(const struct header *header, struct rows *rows)
{
    int indices[HEADER_MOST_COLUMNS];
    size_t count = rows->count;
    if (count > ROWS_MOST_CELLS)
        return REALIGN_FAILED;
    char *last = rows->cells[count - 1];
    bool fitted = fit(header, rows->cells, count, indices);
    if (!fitted && is_fragment(header, rows))
        return REALIGN_FRAGMENT;
    for (size_t tried = count; !fitted && join_next_line(header, rows); tried = rows->count)
        fitted = rows->count > tried && fit(header, rows->cells, rows->count, indices);
    if (!fitted) {
        rows->count = count;
        rows->cells[count - 1] = last;
        return REALIGN_FAILED;
    }
    char *cells[HEADER_MOST_COLUMNS];
    for (size_t place = 0; place < header->count; place++)
        cells[place] = indices[place] < 0 ? broken_cell : rows->cells[indices[place]];
    rows->count = header->count;
    memcpy(rows->cells, cells, rows->count * sizeof *cells);
    return REALIGN_DONE;
}
