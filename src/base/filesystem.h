/* Folders and the file systems that they lie on. */
#pragma once

#include <stdbool.h>

/* Whether other machines may share the file at `path`, as over NFS. The folder above it is asked if it is absent. */
bool filesystem_is_shared(const char *path);
