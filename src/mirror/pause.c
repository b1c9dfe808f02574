#include "mirror/pause.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The helper shares the caller's memory and thread-local data, but is no thread that libc or a sanitizer knows. So it
 * makes bare system calls only, and only while the caller waits for it. */
#define BARE __attribute__((no_sanitize("address", "thread", "undefined"), no_stack_protector))

/* The sanitizers take any call of `clone` for a fork, but do not watch glibc's other name for it. */
int __clone(int (*body)(void *), void *stack, int flags, void *argument,
            ...); /* NOLINT(bugprone-reserved-identifier) */

/* From linux/membarrier.h. */
enum { BARRIER_PRIVATE = 1 << 3, BARRIER_REGISTER_PRIVATE = 1 << 4 };

/* Linux itself stores HELPER_GONE when the helper ends. */
enum step { HELPER_GONE, STARTING, PERMITTED, STOPPED, RELEASED };

static struct {
    atomic_int step;
    int threads; /* the folder that lists them */
    pid_t process, caller, helper;
    int error;
} shared;

static _Alignas(16) char stack[32 << 10];

BARE static void set_step(enum step from, enum step to)
{
    int expected = from;
    atomic_compare_exchange_strong(&shared.step, &expected, to);
    syscall(SYS_futex, &shared.step, FUTEX_WAKE, 1);
}

BARE static void await_change(enum step from)
{
    while (shared.step == (int)from)
        syscall(SYS_futex, &shared.step, FUTEX_WAIT, from, NULL);
}

/* A thread that has ended cannot be traced, and no longer has a program. */
BARE static bool has_ended(const char *name)
{
    long folder = syscall(SYS_openat, shared.threads, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char unused;
    bool ended = (folder < 0 || syscall(SYS_readlinkat, folder, "exe", &unused, 1) < 0) && errno == ENOENT;
    if (folder >= 0)
        syscall(SYS_close, folder);
    return ended;
}

/* Returns 1 if the thread is newly stopped, 0 if there is nothing to do, or a negative errno. */
BARE static int stop_thread(pid_t thread, const char *name)
{
    if (syscall(SYS_ptrace, PTRACE_INTERRUPT, thread, 0, 0) == 0)
        return 0;
    if (syscall(SYS_ptrace, PTRACE_SEIZE, thread, 0, 0) == 0) {
        syscall(SYS_ptrace, PTRACE_INTERRUPT, thread, 0, 0);
        return 1;
    }
    int error = errno;
    return error == ESRCH || has_ended(name) ? 0 : -error;
}

/* Returns how many threads were newly stopped, or a negative errno. */
BARE static int stop_listed_threads(void)
{
    _Alignas(struct dirent64) char entries[4096];
    int stopped = 0;
    bool caller_is_listed = false; /* it is not if /proc belongs to another namespace of process ids */
    syscall(SYS_lseek, shared.threads, 0, SEEK_SET);
    for (long size; (size = syscall(SYS_getdents64, shared.threads, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            const char *name = entries + at + offsetof(struct dirent64, d_name);
            pid_t thread = 0;
            for (const char *digit = name; *digit >= '0' && *digit <= '9'; digit++)
                thread = 10 * thread + (*digit - '0');
            caller_is_listed |= thread == shared.caller;
            bool other = thread && thread != shared.caller && syscall(SYS_tgkill, shared.process, thread, 0) == 0;
            int result = other ? stop_thread(thread, name) : 0;
            if (result < 0)
                return result;
            stopped += result;
        }
    }
    return caller_is_listed ? stopped : -ESRCH;
}

/* When a tracer ends, Linux lets its threads go on, with any signal that they were about to take. */
BARE static int helper_main(void *unused)
{
    (void)unused;
    syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    if (syscall(SYS_getppid) != shared.process)
        return 0;
    await_change(STARTING);
    /* A thread may start another before it stops. */
    while ((shared.error = stop_listed_threads()) > 0)
        continue;
    if (shared.error)
        return 0;
    set_step(PERMITTED, STOPPED);
    await_change(STOPPED);
    return 0;
}

static int start_helper(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* With no signal at its end, the program's own wait() never sees it. */
    int flags = CLONE_VM | CLONE_FILES | CLONE_FS | CLONE_UNTRACED | CLONE_CHILD_CLEARTID;
    shared.helper = __clone(helper_main, stack + sizeof stack, flags, NULL, NULL, NULL, &shared.step);
    int error = shared.helper < 0 ? -errno : 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int pause_begin(void)
{
    shared.threads = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (shared.threads < 0)
        return -errno;
    shared.process = getpid();
    shared.caller = (pid_t)syscall(SYS_gettid);
    shared.error = -ECHILD;
    shared.step = STARTING;
    int error = syscall(SYS_membarrier, BARRIER_REGISTER_PRIVATE, 0) == 0 ? start_helper() : -errno;
    if (error) {
        close(shared.threads);
        return error;
    }
    /* Where Yama is on, a process may be traced only by one that it has named. */
    prctl(PR_SET_PTRACER, shared.helper);
    set_step(STARTING, PERMITTED);
    await_change(PERMITTED);
    if (shared.step != STOPPED) {
        pause_end();
        return shared.error < 0 ? shared.error : -ECHILD;
    }
    /* An interrupted thread stops when it next returns to user mode. The barrier makes each running one enter the
     * kernel. Waiting for their stops instead could hang on one that sleeps in a page fault. */
    syscall(SYS_membarrier, BARRIER_PRIVATE, 0);
    return 0;
}

void pause_end(void)
{
    set_step(STOPPED, RELEASED);
    while (syscall(SYS_wait4, shared.helper, NULL, __WCLONE, NULL) < 0 && errno == EINTR)
        continue;
    close(shared.threads);
}
