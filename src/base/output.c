#include "base/output.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int report_failure(const struct output_kind *kind, const char *path)
{
    int status = -errno;
    log_error("cannot write \"%s\": %m. Choose another file for %s.", path, kind->flag);
    return status;
}

/* Returns the descriptor that the path names, or -1. A standard stream is not opened again: if it leads to a file, the
 * two descriptors would have separate offsets and write over each other. */
static int standard_stream(const char *path)
{
    return strcmp(path, "/dev/stdout") == 0 ? STDOUT_FILENO : strcmp(path, "/dev/stderr") == 0 ? STDERR_FILENO : -1;
}

static bool can_create(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    return *path && access(dirname(copy), W_OK | X_OK) == 0;
}

static bool is_of_kind(const struct output_kind *kind, const char *path)
{
    FILE *file = kind->recognise ? fopen(path, "re") : NULL;
    bool recognised = file && kind->recognise(file);
    if (file)
        fclose(file);
    return recognised;
}

static int check_content(const struct output_kind *kind, const char *path, const struct stat *about)
{
    if (S_ISFIFO(about->st_mode) || S_ISCHR(about->st_mode) ||
        (S_ISREG(about->st_mode) && (about->st_size == 0 || is_of_kind(kind, path))))
        return 0;
    if (kind->recognise)
        log_error("\"%s\" exists and is not %s, so it is not overwritten. Choose another file for %s, or remove it.",
                  path, kind->name, kind->flag);
    else
        log_error("\"%s\" exists, and is not overwritten. Choose another file for %s, or remove it.", path, kind->flag);
    return -EEXIST;
}

int output_check(const struct output_kind *kind, const char *path)
{
    struct stat about;
    if (standard_stream(path) >= 0)
        return 0;
    if (stat(path, &about) < 0)
        return errno == ENOENT && can_create(path) ? 0 : report_failure(kind, path);
    errno = EISDIR;
    if (S_ISDIR(about.st_mode) || access(path, W_OK) < 0)
        return report_failure(kind, path);
    return check_content(kind, path, &about);
}

int output_open(struct output *output, const struct output_kind *kind, const char *path)
{
    int status = output_check(kind, path), stream = standard_stream(path);
    if (status < 0)
        return status;
    int fd = stream >= 0 ? fcntl(stream, F_DUPFD_CLOEXEC, 0) : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    *output = (struct output){kind, path, fd};
    return fd < 0 ? report_failure(kind, path) : 0;
}

/* Gives a regular file its new size. The space is reserved first, where the file system can do that, so that a full
 * disk leaves the earlier output whole. */
static int make_room(const struct output *output, off_t size)
{
    struct stat about;
    if (standard_stream(output->path) >= 0 || fstat(output->fd, &about) < 0 || !S_ISREG(about.st_mode))
        return 0;
    int status = check_content(output->kind, output->path, &about);
    if (status < 0)
        return status;
    bool full = fallocate(output->fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && (errno == ENOSPC || errno == EDQUOT);
    return full || ftruncate(output->fd, size) < 0 ? report_failure(output->kind, output->path) : 0;
}

int output_finish(struct output *output, const void *bytes, size_t size)
{
    fflush(stdout);
    int status = make_room(output, (off_t)size);
    for (size_t done = 0; status == 0 && done < size;) {
        ssize_t written = write(output->fd, (const char *)bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            status = report_failure(output->kind, output->path);
    }
    if (close(output->fd) < 0 && status == 0)
        status = report_failure(output->kind, output->path);
    return status;
}
