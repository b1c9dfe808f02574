/* The plug-in's files. Each appears whole or not at all, since the plug-in may be killed at any moment. Functions
 * return a negative errno on failure and log nothing. */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <sys/types.h>

struct path {
    char text[PATH_MAX];
};

/* The result lasts to the end of the caller's expression. One that is too long is empty, which no call accepts. */
struct path path_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define PATH(...) (path_format(__VA_ARGS__).text)

int files_write(const char *path, const void *bytes, size_t size, mode_t mode);

/* Takes over `value`. */
int files_write_json(const char *path, json_t *value);

/* The copy is a new file, so containers that have mounted the old one keep it. */
int files_copy_program(const char *from, const char *to);

/* Returns a listening Unix socket at `path`, in place of any that was there. `flags` are those of socket(2). */
int files_listen(const char *path, mode_t mode, int flags);
