#include "server/process/module_cache.h"

#include "base/filesystem.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct module {
    const char *name;
    uint64_t size;
    struct timespec used;
};

int module_cache_prepare(const char *root, const char *tenant, char *path, size_t capacity)
{
    if ((size_t)snprintf(path, capacity, "%s/%s", root, tenant) >= capacity)
        return -ENAMETOOLONG;
    filesystem_make_parents(path);
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return -errno;
    return access(path, W_OK | X_OK) < 0 ? -errno : 0;
}

static int is_module(const struct dirent *entry)
{
    return strspn(entry->d_name, "0123456789abcdef") == 64;
}

static int newest_first(const void *left, const void *right)
{
    const struct timespec *a = &((const struct module *)left)->used;
    const struct timespec *b = &((const struct module *)right)->used;
    if (a->tv_sec != b->tv_sec)
        return a->tv_sec < b->tv_sec ? 1 : -1;
    return (a->tv_nsec < b->tv_nsec) - (a->tv_nsec > b->tv_nsec);
}

static void trim_entries(int folder, struct dirent **entries, size_t entry_count, uint64_t limit)
{
    struct module *modules = calloc(entry_count, sizeof *modules);
    if (!modules)
        return;
    size_t count = 0;
    for (size_t i = 0; i < entry_count; i++) {
        struct stat about;
        if (fstatat(folder, entries[i]->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(about.st_mode))
            modules[count++] = (struct module){entries[i]->d_name, (uint64_t)about.st_size, about.st_mtim};
    }
    qsort(modules, count, sizeof *modules, newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        /* A module larger than the whole limit is removed without being counted, or it would push out all the older
         * ones. */
        if (modules[i].size <= limit)
            total += modules[i].size;
        if (modules[i].size > limit || total > limit)
            unlinkat(folder, modules[i].name, 0);
    }
    free(modules);
}

void module_cache_trim(const char *root, const char *tenant, uint64_t limit)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, tenant);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return;
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, is_module, NULL);
    if (count > 0)
        trim_entries(folder, entries, (size_t)count, limit);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    close(folder);
}
