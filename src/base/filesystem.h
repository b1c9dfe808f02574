/* Folders and the file systems that they lie on. */
#pragma once

#include <stdbool.h>

/* Whether other machines may share the file at `path`, as over NFS. The folder above it is asked if it is absent. */
bool filesystem_is_shared(const char *path);

/* Makes the folders above `path`, where it can. */
void filesystem_make_parents(char *path);

/* Removes a folder that a worker could write to, and never follows a link out of it. */
void filesystem_remove_tree(const char *path);
