/* Lists of hosts as people write them, with comments and Slurm's ranges: "gpu[01-04,07], login1  # and no others".
 *
 * Commas, white space and quotes separate the words, as does a ';' that ends one. A '#' anywhere, or a ';' at the start
 * of a line, begins a comment that lasts to the end of the line. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { HOSTLIST_NAME_SIZE = 320 };

/* Start with only `text` set. */
struct hostlist {
    const char *text;
    const char *word; /* the current one, which is not terminated */
    size_t length;
};

/* Moves to the next word, with its ranges unexpanded. Returns false at the end. */
bool hostlist_next(struct hostlist *list);

/* How many names the current word stands for, or SIZE_MAX if they are too many to count. Returns 0 if a range is
 * malformed or a name would not fit HOSTLIST_NAME_SIZE. The time does not depend on the size of the ranges. */
size_t hostlist_count(const struct hostlist *list);

/* Gives the current word's name number `index`, which must be below its count. The last range varies fastest. */
void hostlist_name(const struct hostlist *list, size_t index, char name[HOSTLIST_NAME_SIZE]);
