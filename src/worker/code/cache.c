#include "worker/code/cache.h"

#include "base/compat.h"
#include "base/log.h"
#include "link/bundle_hash.h"
#include "wire/frame.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *cache_folder = "";

void cache_init(const char *folder)
{
    cache_folder = folder;
}

static void path_of(const uint8_t *hash, char path[PATH_MAX])
{
    char *end = path + sprintf(path, "%.*s/", PATH_MAX / 2, cache_folder);
    for (int i = 0; i < YD_HASH; i++)
        end += sprintf(end, "%02x", hash[i]);
}

bool cache_read(const uint8_t *hash, struct buffer *out)
{
    char path[PATH_MAX];
    path_of(hash, path);
    int fd = *cache_folder ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    struct stat status;
    uint8_t found[YD_HASH];
    bool whole = fstat(fd, &status) == 0 && status.st_size <= FRAME_LIMIT && buffer_extend(out, status.st_size) &&
                 bundle_hash_file(fd, out->bytes, out->size, found) && memcmp(found, hash, YD_HASH) == 0;
    /* The server deletes the images with the oldest times first, so each use renews the file's time. */
    if (whole)
        futimens(fd, NULL);
    close(fd);
    return whole;
}

void cache_write(const uint8_t *hash, const void *bytes, size_t size)
{
    static atomic_flag warned;
    if (!*cache_folder)
        return;
    char path[PATH_MAX], partial[PATH_MAX + 16];
    path_of(hash, path);
    snprintf(partial, sizeof partial, "%s.%d", path, gettid());
    FILE *file = fopen(partial, "wbe");
    bool written = file && fwrite(bytes, 1, size, file) == size;
    if (file && fclose(file) == 0 && written && rename(partial, path) == 0)
        return;
    if (!atomic_flag_test_and_set(&warned))
        log_warn("cannot write to the module cache \"%s\": %m. Programs still run, but start more slowly.",
                 cache_folder);
    unlink(partial);
}
