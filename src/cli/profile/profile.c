#include "cli/profile/profile.h"

#include "base/buffer.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/options.h"
#include "cli/profile/summary.h"
#include "profile/report/trace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define NVTX_VARIABLE "NVTX_INJECTION64_PATH"

static bool holds_trace(FILE *file)
{
    char opening[sizeof TRACE_OPENING - 1];
    return fread(opening, sizeof opening, 1, file) == 1 && memcmp(opening, TRACE_OPENING, sizeof opening) == 0;
}

static const struct output_kind trace_file = {"--profile", "a trace from yonder run", holds_trace};

int profile_read_limit(uint64_t *limit)
{
    if (option_size(OPTION_PROFILE_SIZE, limit) < 0)
        return -EINVAL;
    return *limit >= 64 << 10 && *limit <= 64ULL << 30 ? 0
                                                       : option_refuse(OPTION_PROFILE_SIZE, "a size from 64K to 64G");
}

int profile_begin(struct output *file, const char *path, const char *folder, uint64_t limit)
{
    char bytes[24], nvtx[PATH_MAX];
    int status = layout_find("lib/yonder/libyonder-nvtx.so", nvtx);
    if (status < 0 || (status = output_open(file, &trace_file, path)) < 0)
        return status;
    const char *other = getenv(NVTX_VARIABLE);
    if (other && *other && strcmp(other, nvtx) != 0)
        log_warn("the profile will have no NVTX ranges, since " NVTX_VARIABLE " gives them to another tool.");
    else
        setenv(NVTX_VARIABLE, nvtx, 1);
    snprintf(bytes, sizeof bytes, "%lu", limit);
    setenv(SPOOL_LIMIT_VARIABLE, bytes, 1);
    return setenv(SPOOL_FOLDER_VARIABLE, folder, 1);
}

/* Returns null for an empty file too. */
static void *map_file(int fd, size_t *size)
{
    off_t end = lseek(fd, 0, SEEK_END);
    void *bytes = end > 0 ? mmap(NULL, (size_t)end, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    *size = (size_t)end;
    return bytes == MAP_FAILED ? NULL : bytes;
}

/* The files stay mapped, since this command is about to end. */
static void read_spools(const char *folder, struct buffer *processes)
{
    DIR *files = opendir(folder);
    for (const struct dirent *entry; files && (entry = readdir(files));) {
        if (fnmatch("*" SPOOL_SUFFIX, entry->d_name, 0) != 0)
            continue;
        size_t size;
        int fd = openat(dirfd(files), entry->d_name, O_RDONLY | O_CLOEXEC);
        const void *bytes = fd < 0 ? NULL : map_file(fd, &size);
        struct process process;
        if (bytes && process_read(&process, bytes, size))
            buffer_append(processes, &process, sizeof process);
        else
            log_warn("the profile leaves out a process whose records in \"%s\" cannot be read.", entry->d_name);
        if (fd >= 0)
            close(fd);
    }
    if (files)
        closedir(files);
}

/* The trace is made in the folder first, so that a failure leaves an earlier trace whole. */
static int write_trace(struct output *file, const char *folder, struct process *processes, size_t count)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/trace", folder);
    FILE *draft = fopen(path, "w+e");
    size_t size = 0;
    bool written = draft && trace_write(draft, processes, count) && fflush(draft) == 0 && !ferror(draft);
    void *bytes = written ? map_file(fileno(draft), &size) : NULL;
    if (!bytes)
        log_error("cannot make the trace in \"%s\": %m. Set TMPDIR to a folder with room, or lower --profile-size.",
                  folder);
    int status = bytes ? output_finish(file, bytes, size) : -EIO;
    if (bytes)
        munmap(bytes, size);
    if (draft)
        fclose(draft);
    return status;
}

int profile_finish(struct output *file, const char *folder)
{
    struct buffer list = {0};
    read_spools(folder, &list);
    struct process *processes = (struct process *)list.bytes;
    size_t count = list.size / sizeof *processes;
    if (list.failed)
        log_error("there is no memory left to write the trace.");
    int status = list.failed ? -ENOMEM : write_trace(file, folder, processes, count);
    if (status == 0)
        profile_summary_print(stderr, file->path, processes, count);
    for (size_t i = 0; i < count; i++)
        process_fini(&processes[i]);
    buffer_reset(&list, 0);
    return status;
}
