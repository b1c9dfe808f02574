#include "cli/support/scratch.h"

#include "base/log.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int scratch_create(char path[PATH_MAX])
{
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/')
        parent = "/tmp";
    snprintf(path, PATH_MAX - NAME_MAX, "%s/yonder-XXXXXX", parent);
    if (mkdtemp(path))
        return 0;
    *path = '\0';
    log_error("cannot make a folder in \"%s\": %m. Set TMPDIR to one that you can write to.", parent);
    return -errno;
}

void scratch_remove(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}
