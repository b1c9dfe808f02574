#include "partial.h"

#include "options.h"
#include "team.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".partial-XXXXXX"

static struct file {
    int descriptor;
    char path[PATH_MAX], temporary[PATH_MAX + sizeof SUFFIX];
} files[2 * MAX_FILES];
static atomic_int file_count;

/* Any thread may take a signal. One that comes while `busy` is set waits in `pending`, so that it finds no file made
 * but not yet counted, and no pair of which only one has its name. */
static atomic_flag busy = ATOMIC_FLAG_INIT;
static atomic_int pending;

void partial_remove_all(void)
{
    for (int i = 0; i < file_count; i++)
        unlink(files[i].temporary);
}

static void end_if_signalled(void)
{
    int number = pending;
    if (!number || atomic_flag_test_and_set(&busy))
        return;
    partial_remove_all();
    (void)signal(number, SIG_DFL);
    (void)raise(number);
    _exit(128 + number); /* the first process of a container survives its own signal */
}

static void on_signal(int number)
{
    pending = number;
    end_if_signalled();
}

static void defer_signals(void)
{
    while (atomic_flag_test_and_set(&busy))
        pause(); /* another thread is ending the process */
}

static void allow_signals(void)
{
    atomic_flag_clear(&busy);
    end_if_signalled();
}

/* A signal that the caller ignores, as nohup does, stays ignored. */
static void catch_signals(void)
{
    static const int endings[] = {SIGALRM, SIGHUP,  SIGINT,  SIGPIPE, SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_NODEFER | SA_RESTART};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        struct sigaction earlier;
        if (sigaction(endings[i], NULL, &earlier) == 0 && earlier.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
    }
}

static mode_t new_file_mode(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

static int open_temporary(const char *path, mode_t mode)
{
    struct file *file = &files[file_count];
    if (!realpath(path, file->path)) /* a link keeps pointing at the result */
        (void)snprintf(file->path, sizeof file->path, "%s", path);
    memcpy(stpcpy(file->temporary, file->path), SUFFIX, sizeof SUFFIX);
    catch_signals();
    defer_signals();
    file->descriptor = mkstemp(file->temporary);
    if (file->descriptor >= 0) {
        file_count++;
        fchmod(file->descriptor, mode);
    }
    allow_signals();
    return file->descriptor;
}

int partial_open(const char *path)
{
    struct stat status;
    int descriptor;
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        descriptor = STDOUT_FILENO;
    else if (stat(path, &status) != 0)
        descriptor = open_temporary(path, new_file_mode());
    else if (!S_ISREG(status.st_mode))
        descriptor = open(path, O_WRONLY);
    else
        descriptor = access(path, W_OK) == 0 ? open_temporary(path, status.st_mode & 0777) : -1;
    if (descriptor < 0)
        fail("cannot write %s: %s", path, strerror(errno));
    return descriptor;
}

void partial_commit_all(void)
{
    for (int i = 0; i < file_count; i++)
        if (close(files[i].descriptor) != 0)
            fail("cannot write %s: %s", files[i].path, strerror(errno));
    defer_signals();
    for (int i = 0; i < file_count; i++)
        if (rename(files[i].temporary, files[i].path) != 0)
            fail("cannot write %s: %s", files[i].path, strerror(errno));
    file_count = 0;
    allow_signals();
}
