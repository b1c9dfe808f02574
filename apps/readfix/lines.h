/* A plain or gzipped file, line by line. A thread of its own reads and inflates ahead. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct lines;

/* Valid until the next one is taken. It lacks its line end and any blanks before that. */
struct line {
    const char *text;
    size_t length;
};

struct lines *lines_open(const char *path);
void lines_close(struct lines *lines);

/* Returns false at the end of the file. */
bool lines_next(struct lines *lines, struct line *line);

/* The number of the line last taken, from 1. */
uint64_t lines_number(const struct lines *lines);

/* How much of the file has been taken, from 0 to 1. */
double lines_fraction(const struct lines *lines);
