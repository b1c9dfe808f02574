#include "server/process/module_cache.h"

#include "base/os/filesystem.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int module_cache_prepare(const char *root, const char *tenant, char *path, size_t capacity)
{
    if ((size_t)snprintf(path, capacity, "%s/%s", root, tenant) >= capacity)
        return -ENAMETOOLONG;
    filesystem_make_parents(path);
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return -errno;
    return access(path, W_OK | X_OK) < 0 ? -errno : 0;
}

void module_cache_trim(const char *root, const char *tenant, uint64_t limit)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, tenant);
    filesystem_trim_cache(path, limit);
}
