#include "plan/input/rows.h"

#include <stdlib.h>
#include <string.h>

/* The window is refilled whenever what is left of it might not hold the longest row. So its end can cut only a row
 * that is too long. */
enum { LEAST_AHEAD = ROWS_LONGEST + 16, WINDOW = 3 * ROWS_LONGEST };

bool rows_init(struct rows *rows, struct text_stream *stream)
{
    *rows = (struct rows){.stream = stream, .window = malloc(WINDOW + 1)};
    rows->next = rows->end = rows->window;
    return rows->window;
}

void rows_fini(struct rows *rows)
{
    free(rows->window);
}

const char *rows_peek(struct rows *rows)
{
    if (!rows->stream_ended && rows->end - rows->next < LEAST_AHEAD) {
        size_t size = rows->end - rows->next;
        rows->next = memmove(rows->window, rows->next, size);
        while (!rows->stream_ended && size + TEXT_STREAM_PIECE <= WINDOW) {
            size_t more = text_stream_read(rows->stream, rows->window + size);
            rows->stream_ended = !more;
            size += more;
        }
        rows->end = rows->window + size;
        *rows->end = '\0';
    }
    return *rows->next && !rows->too_long && !text_stream_problem(rows->stream) ? rows->next : NULL;
}

static bool ends_cell(const struct rows *rows, char c)
{
    return c == rows->delimiter || c == '\n' || c == '\r' || c == '\0';
}

/* The length of the space that starts here, if any. A spreadsheet may write a no-break space. */
static size_t space_at(const struct rows *rows, const char *at)
{
    return *at == ' ' || (*at == '\t' && rows->delimiter != '\t') ? 1 : at[0] == '\xc2' && at[1] == '\xa0' ? 2 : 0;
}

static char *skip_space(const struct rows *rows, char *at)
{
    while (space_at(rows, at))
        at += space_at(rows, at);
    return at;
}

/* Returns the closing quote, or null if the quote that opens the cell is mere text. */
static char *find_closing_quote(const struct rows *rows, char *opening)
{
    for (char *at = opening + 1; *at && at - rows->row_start < ROWS_LONGEST; at++) {
        if (rows->unescaped && ends_cell(rows, *at))
            break;
        if (*at == '"' && at[1] != '"')
            return ends_cell(rows, *skip_space(rows, at + 1)) ? at : NULL;
        at += *at == '"';
    }
    return NULL;
}

static bool ends_line(const char *at)
{
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

/* Leaves `next` after the cell's delimiter or line ending, and returns whether the row goes on. */
static bool take_cell(struct rows *rows, char **out)
{
    char *start = skip_space(rows, rows->next), *end = start, *stop;
    char *closing = *start == '"' ? find_closing_quote(rows, start) : NULL;
    if (closing) {
        for (const char *at = start + 1; at < closing; at += *at == '"' ? 2 : 1) {
            rows->lines += ends_line(at);
            *end++ = *at;
        }
        stop = skip_space(rows, closing + 1);
    } else {
        while (!ends_cell(rows, *end))
            end++;
        stop = end;
    }
    bool more = *stop == rows->delimiter;
    rows->next = stop + (*stop != '\0') + (stop[0] == '\r' && stop[1] == '\n');
    for (*end = '\0'; end > start; *end = '\0') {
        size_t space = end - start >= 2 && space_at(rows, end - 2) == 2 ? 2 : space_at(rows, end - 1) == 1;
        if (!space)
            break;
        end -= space;
    }
    *out = skip_space(rows, start);
    return more;
}

static bool take_line(struct rows *rows)
{
    rows->lines++;
    for (bool more = true; more; rows->count++) {
        char *cell;
        more = take_cell(rows, &cell);
        if (rows->count < ROWS_MOST_CELLS)
            rows->cells[rows->count] = cell;
    }
    rows->too_long = rows->next - rows->row_start > ROWS_LONGEST;
    return !rows->too_long;
}

bool rows_next(struct rows *rows)
{
    if (!rows_peek(rows))
        return false;
    rows->row_start = rows->next;
    rows->line = rows->lines + 1;
    rows->count = 0;
    return take_line(rows);
}

bool rows_extend(struct rows *rows)
{
    return *rows->next && !rows->too_long && take_line(rows);
}

void rows_skip_line(struct rows *rows)
{
    size_t length = strcspn(rows->next, "\r\n");
    char *stop = rows->next + length;
    rows->next = stop + (*stop != '\0') + (stop[0] == '\r' && stop[1] == '\n');
    rows->line = ++rows->lines;
    rows->too_long = length > ROWS_LONGEST;
}

void rows_split(struct rows *rows, char *line)
{
    rows->row_start = rows->next = line;
    rows->count = 0;
    take_line(rows);
}
