/* Folders and the file systems that they lie on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether other machines may share the file at `path`, as over NFS. The folder above it is asked if it is absent. */
bool filesystem_is_shared(const char *path);

/* Makes the folders above `path`, where it can. */
void filesystem_make_parents(char *path);

/* Removes a folder that a worker could write to, and never follows a link out of it. */
void filesystem_remove_tree(const char *path);

/* Of the files in a folder whose names start with a SHA-256 in hexadecimal, removes the oldest until the rest take at
 * most `limit` bytes. */
void filesystem_trim_cache(const char *path, uint64_t limit);
