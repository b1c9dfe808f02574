/* Splits delimited text into rows of cells. Only a window of the text is in memory, and cells point into it. */
#pragma once

#include "plan/input/text_stream.h"

enum { ROWS_MOST_CELLS = 1024, ROWS_LONGEST = 16 * TEXT_STREAM_PIECE };

struct rows {
    struct text_stream *stream;
    char delimiter;
    bool unescaped; /* the writer quotes nothing, so a cell that opens with a quote still ends at the next delimiter */
    bool too_long;  /* a row had more than ROWS_LONGEST bytes, which ended the reading */

    char *window, *next, *end; /* the text from `next` to `end` is unread, and a null byte follows it */
    char *row_start;
    bool stream_ended;
    size_t lines; /* that lie before `next` */

    /* Of the last row. Cells have no quotes or space around them. Those beyond ROWS_MOST_CELLS are only counted. */
    size_t line, count;
    char *cells[ROWS_MOST_CELLS];
};

/* Returns false if memory is short. */
bool rows_init(struct rows *rows, struct text_stream *stream);
void rows_fini(struct rows *rows);

/* Takes the next row, which makes the last one's cells invalid. Lines end with LF, CRLF or CR. Returns false at the
 * end, if the stream has a problem, or if the row is too long. */
bool rows_next(struct rows *rows);

/* Adds the cells of the next line to the last row. Returns false as rows_next does. */
bool rows_extend(struct rows *rows);

/* Returns the unread text, which holds at least the next line, or null where rows_next would return false. */
const char *rows_peek(struct rows *rows);

/* Passes over the line that rows_peek showed, whatever it holds. */
void rows_skip_line(struct rows *rows);

/* Splits a single line of the caller's, in place. `rows` needs only its delimiter set. */
void rows_split(struct rows *rows, char *line);
