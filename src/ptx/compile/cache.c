#include "ptx/compile/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { LEAST_ROOM = 16 << 20, MAX_CACHE_BYTES = 256 << 20 };

static bool join(struct cache *cache, const char *base, const char *rest)
{
    return base && *base == '/' &&
           (size_t)snprintf(cache->folder, sizeof cache->folder, "%s%s", base, rest) < sizeof cache->folder;
}

static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    mkdir(path, 0700);
}

/* Its files are loaded as code, so nobody else may be able to write there. */
static bool is_usable(const char *folder)
{
    struct stat status;
    struct statvfs volume;
    return stat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH)) && access(folder, W_OK | X_OK) == 0 &&
           statvfs(folder, &volume) == 0 && !(volume.f_flag & ST_NOEXEC) &&
           volume.f_bavail * volume.f_frsize >= LEAST_ROOM;
}

int cache_open(struct cache *cache)
{
    cache->temporary = false;
    if (join(cache, getenv("XDG_CACHE_HOME"), "/yonder/kernels") ||
        join(cache, getenv("HOME"), "/.cache/yonder/kernels")) {
        if (access(cache->folder, F_OK) != 0)
            make_folders(cache->folder);
        if (is_usable(cache->folder))
            return 0;
    }
    cache->temporary = true;
    if (!join(cache, getenv("TMPDIR"), "/yonder-XXXXXX"))
        join(cache, "/tmp", "/yonder-XXXXXX");
    return mkdtemp(cache->folder) ? 0 : -errno;
}

/* Removes the files last used before `time`. Returns the bytes of those that remain, and sets `*middle` to the mean
 * time of their last use. */
static off_t sweep(DIR *folder, time_t time, time_t *middle)
{
    off_t bytes = 0;
    long long times = 0;
    long long count = 0;
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
            continue;
        if (status.st_mtime < time && unlinkat(dirfd(folder), entry->d_name, 0) == 0)
            continue;
        bytes += status.st_size;
        times += status.st_mtime;
        count++;
    }
    *middle = count ? times / count : 0;
    return bytes;
}

void cache_trim(const struct cache *cache)
{
    DIR *folder = opendir(cache->folder);
    if (!folder)
        return;
    time_t middle;
    if (sweep(folder, 0, &middle) > MAX_CACHE_BYTES)
        sweep(folder, middle, &middle);
    closedir(folder);
}

void cache_close(const struct cache *cache)
{
    if (cache->temporary)
        rmdir(cache->folder);
}
