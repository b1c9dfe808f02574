#include "base/os/filesystem.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A worker could nest folders until the recursion that removes them overflows the stack. */
enum { DEEPEST = 16 };

bool filesystem_is_shared(const char *path)
{
    /* NFS, SMB 1 and 2, Lustre, GPFS, Ceph and BeeGFS. */
    static const uint32_t shared[] = {0x6969, 0xff534d42, 0xfe534d42, 0x0bd00bd0, 0x47504653, 0x00c36400, 0x19830326};
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    struct statfs about;
    if (statfs(path, &about) < 0 && statfs(dirname(copy), &about) < 0)
        return false;
    for (size_t i = 0; i < sizeof shared / sizeof *shared; i++)
        if ((uint32_t)about.f_type == shared[i])
            return true;
    return false;
}

void filesystem_make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static void remove_at(int parent, const char *name, int depth) // NOLINT(misc-no-recursion)
{
    if (unlinkat(parent, name, 0) == 0 || depth == DEEPEST)
        return;
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            remove_at(fd, entry->d_name, depth + 1);
    if (folder)
        closedir(folder);
    else if (fd >= 0)
        close(fd);
    unlinkat(parent, name, AT_REMOVEDIR);
}

void filesystem_remove_tree(const char *path)
{
    remove_at(AT_FDCWD, path, 0);
}

struct cached {
    const char *name;
    uint64_t size;
    struct timespec used;
};

static int is_cached(const struct dirent *entry)
{
    return strspn(entry->d_name, "0123456789abcdef") == 64;
}

static int newest_first(const void *left, const void *right)
{
    const struct timespec *a = &((const struct cached *)left)->used;
    const struct timespec *b = &((const struct cached *)right)->used;
    if (a->tv_sec != b->tv_sec)
        return a->tv_sec < b->tv_sec ? 1 : -1;
    return (a->tv_nsec < b->tv_nsec) - (a->tv_nsec > b->tv_nsec);
}

static void trim_entries(int folder, struct dirent **entries, size_t entry_count, uint64_t limit)
{
    struct cached *files = calloc(entry_count, sizeof *files);
    if (!files)
        return;
    size_t count = 0;
    for (size_t i = 0; i < entry_count; i++) {
        struct stat about;
        if (fstatat(folder, entries[i]->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(about.st_mode))
            files[count++] = (struct cached){entries[i]->d_name, (uint64_t)about.st_size, about.st_mtim};
    }
    qsort(files, count, sizeof *files, newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        /* A file larger than the whole limit is removed without being counted, or it would push out all the older
         * ones. */
        if (files[i].size <= limit)
            total += files[i].size;
        if (files[i].size > limit || total > limit)
            unlinkat(folder, files[i].name, 0);
    }
    free(files);
}

void filesystem_trim_cache(const char *path, uint64_t limit)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return;
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, is_cached, NULL);
    if (count > 0)
        trim_entries(folder, entries, (size_t)count, limit);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    close(folder);
}
