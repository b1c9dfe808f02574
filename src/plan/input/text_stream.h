/* The text of a file, piece by piece: unpacked if it is gzipped, and converted if it is UTF-16. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* The room that text_stream_read needs. The fuzzer's build makes it small, so that short inputs cross pieces. */
#ifndef TEXT_STREAM_PIECE
#define TEXT_STREAM_PIECE (128 << 10)
#endif

struct text_stream;

/* Reads the start of the file, which may be a pipe and stays the caller's. Returns null if memory is short. */
struct text_stream *text_stream_open(FILE *file);
void text_stream_close(struct text_stream *stream);

/* Whether the file is a SQLite database, which has no text to read. */
bool text_stream_is_database(const struct text_stream *stream);

/* Returns the size of the next piece, which holds no null byte. Returns 0 at the end, or if there is a problem. */
size_t text_stream_read(struct text_stream *stream, char *out);

/* Why the text ended early, and what to do about it, or null. */
const char *text_stream_problem(const struct text_stream *stream);
