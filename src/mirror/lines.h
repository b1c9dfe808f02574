/* Changes to mirrored memory as they cross the link: 64-byte lines, each with a mask of the bytes that changed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LINE_SIZE = 64 };

/* Set in a line's address. Its changed bytes are a word that a stream waits on, so it comes after all other lines. */
enum { LINE_RELEASES = 1 };

struct line {
    uint64_t address;
    uint64_t changed; /* a bit for each byte */
    uint8_t bytes[LINE_SIZE];
};

static inline uint64_t line_address(const struct line *line)
{
    return line->address & -(uint64_t)LINE_SIZE;
}

/* A list of lines, to be applied in order. It grows by system calls and not by malloc, so that it can grow while other
 * threads are stopped, one of which may hold malloc's lock. */
struct lines {
    struct line *items;
    size_t count, capacity;
    bool failed; /* it could not grow, and lacks lines; sticky */
};

/* Returns room for `count` more, or null. */
struct line *lines_extend(struct lines *lines, size_t count);
void lines_append(struct lines *lines, const struct line *items, size_t count);

/* Empties the list, and gives back its memory if that is much. */
void lines_clear(struct lines *lines);
void lines_fini(struct lines *lines);

/* Whether they change one aligned 8-byte word at most, which a single store makes visible at once. */
bool lines_are_one_word(const struct lines *lines);

/* For an update that cannot be made visible at one instant: moves to the end the lines in which a flag would be, which
 * are those with few changed bytes and those at either end of a run. Returns the index of the first that was moved. */
size_t lines_put_flags_last(struct lines *lines);
