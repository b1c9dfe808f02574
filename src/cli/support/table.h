/* Reports: rows of text in columns as wide as their contents, or JSON. */
#pragma once

#include <jansson.h>
#include <stdio.h>

struct table {
    json_t *rows;
    const char *alignment; /* a letter for each column: l or r */
};

/* `header` has a tab between the columns. */
struct table table_create(const char *alignment, const char *header);

/* Starts a row. */
void table_row(struct table *table);

/* Nothing in a cell can steer a terminal. */
void table_cell(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints and frees it. One with no rows prints nothing. */
void table_finish(struct table *table, FILE *to);

/* Prints {"version": 1, `name`: `list`} on standard output, in ASCII. */
void print_json(const char *name, json_t *list);

/* Fields of a server's answer, or "", 0 and 0. */
const char *field_text(const json_t *object, const char *name);
double field_number(const json_t *object, const char *name);
unsigned long long field_count(const json_t *object, const char *name);
