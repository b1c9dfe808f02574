#include "server/process/sandbox_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/compat.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define REFUSE SCMP_ACT_ERRNO(EPERM)

static const int refused[] = {
#ifndef __SANITIZE_ADDRESS__ /* LeakSanitizer stops the threads with ptrace */
    SCMP_SYS(ptrace),
#endif
    /* Other processes. */
    SCMP_SYS(process_vm_readv),
    SCMP_SYS(process_vm_writev),
    SYSCALL_PROCESS_MADVISE,
    SYSCALL_PIDFD_GETFD,
    SYSCALL_PIDFD_SEND_SIGNAL,
    SCMP_SYS(tkill),
    SCMP_SYS(migrate_pages),
    /* The server ends a worker's process group, which nothing may leave. */
    SCMP_SYS(setsid),
    SCMP_SYS(setpgid),
    /* Ways to a file that Landlock does not see. */
    SCMP_SYS(truncate),
    SCMP_SYS(open_by_handle_at),
    SCMP_SYS(setxattr),
    SCMP_SYS(lsetxattr),
    SCMP_SYS(removexattr),
    SCMP_SYS(lremovexattr),
    SYSCALL_SETXATTRAT,
    SYSCALL_REMOVEXATTRAT,
    /* Namespaces and mounts. */
    SCMP_SYS(unshare),
    SCMP_SYS(setns),
    SCMP_SYS(mount),
    SCMP_SYS(umount2),
    SCMP_SYS(pivot_root),
    SCMP_SYS(chroot),
    SYSCALL_FSOPEN,
    SYSCALL_FSMOUNT,
    SYSCALL_FSPICK,
    SYSCALL_OPEN_TREE,
    SYSCALL_MOVE_MOUNT,
    /* Parts of the kernel that are large, or shared by all the processes of a user. */
    SCMP_SYS(bpf),
    SCMP_SYS(perf_event_open),
    SYSCALL_IO_URING_SETUP,
    SCMP_SYS(keyctl),
    SCMP_SYS(add_key),
    SCMP_SYS(request_key),
    SCMP_SYS(fanotify_init),
    SCMP_SYS(syslog),
    SCMP_SYS(init_module),
    SCMP_SYS(finit_module),
    SCMP_SYS(delete_module),
    SCMP_SYS(kexec_load),
    SCMP_SYS(kexec_file_load),
    SCMP_SYS(reboot),
    SCMP_SYS(swapon),
    SCMP_SYS(swapoff),
    SCMP_SYS(acct),
    SCMP_SYS(quotactl),
    SCMP_SYS(iopl),
    SCMP_SYS(ioperm),
};

/* Landlock does not govern these calls either. They do nothing and report success: a worker's files are for its own
 * user alone, so their modes do not matter, and a driver might not tolerate an error. */
static const int ignored[] = {SCMP_SYS(chmod), SCMP_SYS(fchmodat), SYSCALL_FCHMODAT2,
                              SCMP_SYS(chown), SCMP_SYS(lchown),   SCMP_SYS(fchownat)};

struct filter {
    scmp_filter_ctx context;
    int error;
};

static void add(struct filter *filter, uint32_t action, int call, unsigned count, const struct scmp_arg_cmp *conditions)
{
    /* SCMP_SYS is negative for a call that the kernel's headers lack, and libseccomp would drop its rule in silence. */
    if (call < 0)
        filter->error = -ENOSYS;
    if (!filter->error)
        filter->error = seccomp_rule_add_array(filter->context, action, call, count, conditions);
}

static struct scmp_arg_cmp differs(unsigned argument, uint64_t value)
{
    return (struct scmp_arg_cmp){argument, SCMP_CMP_NE, value, 0};
}

/* Refuses a call with one value of an int argument. The kernel ignores the upper 32 bits of such an argument, so the
 * filter must too. */
static void refuse_value(struct filter *filter, int call, unsigned argument, uint32_t value)
{
    add(filter, REFUSE, call, 1, &(struct scmp_arg_cmp){argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value});
}

/* A worker may signal only itself. Signal 0 is allowed to any process, since it only asks whether that lives. */
static void keep_signals_within(struct filter *filter)
{
    const struct scmp_arg_cmp other = differs(0, (uint64_t)getpid());
    add(filter, REFUSE, SCMP_SYS(kill), 2, (struct scmp_arg_cmp[]){other, differs(1, 0)});
    add(filter, REFUSE, SCMP_SYS(tgkill), 2, (struct scmp_arg_cmp[]){other, differs(2, 0)});
    add(filter, REFUSE, SCMP_SYS(rt_sigqueueinfo), 1, &other);
    add(filter, REFUSE, SCMP_SYS(rt_tgsigqueueinfo), 1, &other);
    /* These would signal another process indirectly: by lowering its limits, or by making it the receiver of a file's
     * SIGIO. */
    add(filter, REFUSE, SCMP_SYS(prlimit64), 2, (struct scmp_arg_cmp[]){differs(0, 0), differs(2, 0)});
    refuse_value(filter, SCMP_SYS(fcntl), 1, F_SETOWN);
    refuse_value(filter, SCMP_SYS(fcntl), 1, F_SETOWN_EX);
    refuse_value(filter, SCMP_SYS(ioctl), 1, FIOSETOWN);
    refuse_value(filter, SCMP_SYS(ioctl), 1, SIOCSPGRP);
    /* A worker's standard error may be the operator's terminal, which it must not type into or take over. */
    refuse_value(filter, SCMP_SYS(ioctl), 1, TIOCSTI);
    refuse_value(filter, SCMP_SYS(ioctl), 1, TIOCLINUX);
    refuse_value(filter, SCMP_SYS(ioctl), 1, TIOCSPGRP);
}

/* A worker gets its network connections from the server, so it may open only local and netlink sockets. */
static void keep_sockets_local(struct filter *filter)
{
    const uint32_t absent = SCMP_ACT_ERRNO(EAFNOSUPPORT);
    for (uint64_t family = AF_UNIX + 1; family < AF_NETLINK; family++)
        add(filter, absent, SCMP_SYS(socket), 1, &(struct scmp_arg_cmp){0, SCMP_CMP_EQ, family, 0});
    add(filter, absent, SCMP_SYS(socket), 1, &(struct scmp_arg_cmp){0, SCMP_CMP_GT, AF_NETLINK, 0});
    /* With MSG_FASTOPEN a worker could connect a socket that it was given to another address, and Landlock would not
     * check that. */
    const uint64_t fast = MSG_FASTOPEN;
    add(filter, REFUSE, SCMP_SYS(sendto), 1, &(struct scmp_arg_cmp){3, SCMP_CMP_MASKED_EQ, fast, fast});
    add(filter, REFUSE, SCMP_SYS(sendmsg), 1, &(struct scmp_arg_cmp){2, SCMP_CMP_MASKED_EQ, fast, fast});
    add(filter, REFUSE, SCMP_SYS(sendmmsg), 1, &(struct scmp_arg_cmp){3, SCMP_CMP_MASKED_EQ, fast, fast});
}

bool sandbox_calls_are_enforced(void)
{
    /* With a null filter the call always fails, but with EFAULT only if the kernel has seccomp filters. */
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) < 0 && errno == EFAULT;
}

int sandbox_calls_enforce(void)
{
    struct filter filter = {seccomp_init(SCMP_ACT_ALLOW), 0};
    if (!filter.context)
        return -ENOMEM;
    /* Before Linux 5.16 a filter would also turn on a mitigation that slows all the worker's code. */
    seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_SSB, 1);
    seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_OPTIMIZE, 2);
    for (size_t i = 0; i < COUNT(refused); i++)
        add(&filter, REFUSE, refused[i], 0, NULL);
    for (size_t i = 0; i < COUNT(ignored); i++)
        add(&filter, SCMP_ACT_ERRNO(0), ignored[i], 0, NULL);
    /* clone3 has its flags in memory, where a filter cannot read them. ENOSYS makes the C library use clone instead. */
    add(&filter, SCMP_ACT_ERRNO(ENOSYS), SYSCALL_CLONE3, 0, NULL);
    add(&filter, REFUSE, SCMP_SYS(clone), 1,
        &(struct scmp_arg_cmp){0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER});
    keep_signals_within(&filter);
    keep_sockets_local(&filter);
    int status = filter.error ? filter.error : seccomp_load(filter.context);
    seccomp_release(filter.context);
    return status;
}
