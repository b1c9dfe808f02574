/* Files that a command writes to a path that its user names. A slip such as `--html a.db b.db` must cost no data, so a
 * file with anything in it is replaced only if it holds the same kind of output. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

struct output_kind {
    const char *flag; /* the option that names the file, such as "--html" */
    const char *name; /* for messages, such as "a page from yonder plan" */

    /* Whether an existing file, open at its start, is of this kind. If null, no file with content is replaced. */
    bool (*recognise)(FILE *file);
};

/* Returns 0 if `path` can be written and that would lose nothing: it is absent, empty, of this kind, a pipe, or a
 * character device. Otherwise it logs why not and returns a negative errno. It changes nothing, so call it before the
 * work, where a bad path costs least. */
int output_check(const struct output_kind *kind, const char *path);

struct output {
    const struct output_kind *kind;
    const char *path;
    int fd;
};

/* Checks the file and opens or creates it, but leaves its content until output_finish. Logs a failure. */
int output_open(struct output *output, const struct output_kind *kind, const char *path);

/* Checks again, since the file may have changed while it was open, makes the bytes its content, and closes it. It is
 * written in place, so that links, ownership and bind mounts stay. /dev/stdout and /dev/stderr are appended to. Logs a
 * failure. */
int output_finish(struct output *output, const void *bytes, size_t size);
