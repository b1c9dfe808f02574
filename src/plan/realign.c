/* The header is a pattern. A column of free text matches one cell or more, and any other column matches one cell of its
 * form. The pattern is fitted twice, with every column as far left as it can be and as far right. Each possible reading
 * lies between those two, so if they agree on the columns that the plan uses, there is no other. */
#include "plan/realign.h"

#include "plan/sacct.h"

#include <string.h>

/* Stands for a cell with a line break in it, which only free text can be. */
static char broken_cell[] = "\n";

/* The columns from `first` up to `end` are to match exactly these cells. */
struct problem {
    const struct header *header;
    int first, end;
    char *const *cells;
    int count;
};

static bool is_used(const struct header *header, int place)
{
    return header->headings[place].column > COLUMN_NAME;
}

static bool has_form(const struct header *header, int place, const char *text)
{
    double unused;
    enum column column = header->headings[place].column;
    if (text == broken_cell)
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
static bool fit_from(const struct problem *p, int step, int *indices)
{
    int columns = p->end - p->first, column = 0, cell = 0, resume_column = -1, resume_cell = 0;
    while (cell < p->count) {
        int place = step > 0 ? p->first + column : p->end - 1 - column, index = step > 0 ? cell : p->count - 1 - cell;
        bool free_text = column < columns && p->header->headings[place].free_text;
        if (free_text || (column < columns && has_form(p->header, place, p->cells[index]))) {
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

static bool fit_uniquely(const struct problem *p, int *indices)
{
    int from_right[HEADER_MOST_COLUMNS];
    if (p->count < p->end - p->first || !fit_from(p, 1, indices))
        return false;
    if (p->count == p->end - p->first)
        return true;
    bool unique = fit_from(p, -1, from_right);
    for (int place = p->first; place < p->end && unique; place++)
        unique = !is_used(p->header, place) || indices[place] == from_right[place];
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
        const struct problem problem = {header, firsts[attempt / 2], ends[attempt % 2], cells, (int)count};
        memset(indices, -1, header->count * sizeof *indices);
        if (problem.first >= 0 && problem.end > 0 && fit_uniquely(&problem, indices))
            return true;
    }
    return false;
}

/* A line with a JobID in its place, a date or a list of resources is a damaged row, and must not be passed over. */
static bool is_fragment(const struct header *header, const struct rows *rows)
{
    size_t id = (size_t)header->places[COLUMN_JOB_ID];
    if ((outer_free_text(header, -1) < 0 && outer_free_text(header, 1) < 0) ||
        (id + 1 < rows->count && sacct_is_job_id(rows->cells[id])))
        return false;
    double unused;
    for (size_t i = 0; i < rows->count; i++) {
        const char *text = rows->cells[i];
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
