/* What the headers of glibc 2.28 and Linux 4.18, the oldest that Yonder is built with, lack. A program built with them
 * still uses what a newer kernel offers. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !__GLIBC_PREREQ(2, 30)
#define gettid() ((pid_t)syscall(SYS_gettid))
#endif

/* The system calls from number 424 on, which are the same on every architecture. */
enum {
    SYSCALL_PIDFD_SEND_SIGNAL = 424,
    SYSCALL_IO_URING_SETUP = 425,
    SYSCALL_OPEN_TREE = 428,
    SYSCALL_MOVE_MOUNT = 429,
    SYSCALL_FSOPEN = 430,
    SYSCALL_FSMOUNT = 432,
    SYSCALL_FSPICK = 433,
    SYSCALL_PIDFD_OPEN = 434,
    SYSCALL_CLONE3 = 435,
    SYSCALL_CLOSE_RANGE = 436,
    SYSCALL_PIDFD_GETFD = 438,
    SYSCALL_PROCESS_MADVISE = 440,
    SYSCALL_LANDLOCK_CREATE_RULESET = 444,
    SYSCALL_LANDLOCK_ADD_RULE = 445,
    SYSCALL_LANDLOCK_RESTRICT_SELF = 446,
    SYSCALL_FCHMODAT2 = 452,
    SYSCALL_SETXATTRAT = 463,
    SYSCALL_REMOVEXATTRAT = 466,
};

/* Calls `visit` with each open descriptor from `lowest` on. Returns false if /proc does not list them. It takes no lock
 * and allocates nothing, so the child of a threaded process may call it. */
static inline bool compat_each_descriptor(int lowest, void (*visit)(int fd, void *context), void *context)
{
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    _Alignas(struct dirent64) char entries[4096];
    long size;
    while ((size = syscall(SYS_getdents64, folder, entries, sizeof entries - sizeof(struct dirent64))) > 0)
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            int fd = (int)strtol(entry->d_name, NULL, 10);
            if (entry->d_name[0] != '.' && fd >= lowest && fd != folder)
                visit(fd, context);
            at += entry->d_reclen;
        }
    close(folder);
    return size == 0;
}

static inline void compat_close_one(int fd, void *context)
{
    (void)context;
    close(fd);
}

/* closefrom, which came with glibc 2.34. Linux does it in one call from 5.9 on. */
static inline void compat_close_from(int lowest)
{
    if (syscall(SYSCALL_CLOSE_RANGE, lowest, ~0U, 0) == 0 || compat_each_descriptor(lowest, compat_close_one, NULL))
        return;
    for (long fd = lowest, limit = sysconf(_SC_OPEN_MAX); fd < limit; fd++)
        close((int)fd);
}
