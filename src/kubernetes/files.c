#include "kubernetes/files.h"

#include "link/core/net.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

struct path path_format(const char *format, ...)
{
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(path.text, sizeof path.text, format, arguments) >= sizeof path.text)
        *path.text = '\0';
    va_end(arguments);
    return path;
}

static int open_draft(const char *path)
{
    return open(PATH("%s.new", path), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

/* Closes the draft and, if it is `written`, puts it in the file's place. */
static int finish_draft(const char *path, int fd, bool written, mode_t mode)
{
    bool placed = written && fchmod(fd, mode) == 0 && fdatasync(fd) == 0 && rename(PATH("%s.new", path), path) == 0;
    int status = placed ? 0 : -errno;
    if (!placed)
        unlink(PATH("%s.new", path));
    close(fd);
    return status;
}

int files_write(const char *path, const void *bytes, size_t size, mode_t mode)
{
    int fd = open_draft(path);
    if (fd < 0)
        return -errno;
    errno = ENOSPC; /* what a short write means */
    return finish_draft(path, fd, write(fd, bytes, size) == (ssize_t)size, mode);
}

int files_write_json(const char *path, json_t *value)
{
    char *text = json_dumps(value, JSON_INDENT(1));
    int status = text ? files_write(path, text, strlen(text), 0644) : -ENOMEM;
    free(text);
    json_decref(value);
    return status;
}

int files_copy_program(const char *from, const char *to)
{
    int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return -errno;
    int fd = open_draft(to);
    ssize_t sent = 0;
    while (fd >= 0 && (sent = sendfile(fd, source, NULL, INT_MAX)) > 0)
        continue;
    int status = fd < 0 ? -errno : finish_draft(to, fd, sent == 0, 0755);
    close(source);
    return status;
}

/* A socket's path may have only 107 bytes, so it is bound through a descriptor of its folder. */
static int bind_in_folder(int fd, const char *path)
{
    const char *name = basename(path);
    int folder = open(PATH("%.*s.", (int)(name - path), path), O_PATH | O_CLOEXEC);
    if (folder < 0)
        return -errno;
    struct net_address address;
    int status = net_local_address(PATH("/proc/self/fd/%d/%s", folder, name), &address);
    if (status == 0 && bind(fd, (struct sockaddr *)&address.storage, address.size) < 0)
        status = -errno;
    close(folder);
    return status;
}

int files_listen(const char *path, mode_t mode, int flags)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd < 0)
        return -errno;
    unlink(path);
    int status = bind_in_folder(fd, path);
    if (status == 0 && (listen(fd, SOMAXCONN) < 0 || chmod(path, mode) < 0))
        status = -errno;
    if (status < 0)
        close(fd);
    return status < 0 ? status : fd;
}
