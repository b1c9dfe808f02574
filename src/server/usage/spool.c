#include "server/usage/spool.h"

#include "base/buffer.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define HEADER "yonder-spool-v1\n"

enum { SPOOL_SIZE = 4 << 20, HEADER_LENGTH = sizeof HEADER - 1 };

static int open_beside(const char *ledger_path, int flags)
{
    char path[PATH_MAX + sizeof SPOOL_SUFFIX], real[PATH_MAX];
    snprintf(path, sizeof path, "%s" SPOOL_SUFFIX, realpath(ledger_path, real) ? real : ledger_path);
    return open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
}

static bool has_header(int fd)
{
    char start[HEADER_LENGTH];
    return pread(fd, start, sizeof start, 0) == sizeof start && memcmp(start, HEADER, sizeof start) == 0;
}

int spool_open(const char *ledger_path)
{
    int fd = open_beside(ledger_path, O_RDWR | O_CREAT), error;
    if (fd < 0 || (lseek(fd, 0, SEEK_END) == 0 && pwrite(fd, HEADER, sizeof HEADER, 0) < 0))
        error = errno;
    else
        error = has_header(fd) ? posix_fallocate(fd, 0, SPOOL_SIZE) : EEXIST;
    if (error)
        log_warn("cannot set space aside in \"%s" SPOOL_SUFFIX "\": %s. If the ledger's disk is full when this server "
                 "stops, usage may be lost.",
                 ledger_path, strerror(error));
    if (fd < 0 || has_header(fd))
        return fd;
    close(fd);
    return -1;
}

json_t *spool_read(int fd)
{
    json_t *records = json_array();
    char *text = has_header(fd) ? calloc(SPOOL_SIZE + 1, 1) : NULL;
    char *rest = text && pread(fd, text, SPOOL_SIZE, 0) > 0 ? text + HEADER_LENGTH : NULL;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        json_t *record = json_loads(line, 0, NULL);
        if (json_is_object(record))
            json_array_append(records, record);
        else if (*line)
            log_warn("leaving out a damaged line of the ledger's spool: %.200s", line);
        json_decref(record);
    }
    free(text);
    return records;
}

size_t spool_write(int fd, json_t *records)
{
    struct buffer text = {0};
    size_t left = json_object_size(records);
    for (void *at = json_object_iter(records); at; at = json_object_iter_next(records, at), left--) {
        char line[4096];
        size_t length = json_dumpb(json_object_iter_value(at), line, sizeof line - 1, JSON_COMPACT);
        if (length >= sizeof line || HEADER_LENGTH + text.size + length + 2 > SPOOL_SIZE)
            break;
        line[length] = '\n';
        buffer_append(&text, line, length + 1);
    }
    buffer_append(&text, "", 1);
    bool written = !text.failed && pwrite(fd, text.bytes, text.size, HEADER_LENGTH) == (ssize_t)text.size;
    buffer_reset(&text, 0);
    return written ? left : json_object_size(records);
}

size_t spool_count(const char *ledger_path)
{
    int fd = open_beside(ledger_path, O_RDONLY);
    if (fd < 0)
        return 0;
    json_t *records = spool_read(fd);
    size_t count = json_array_size(records);
    json_decref(records);
    close(fd);
    return count;
}
