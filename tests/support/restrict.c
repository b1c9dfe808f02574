/* restrict WHAT PROGRAM [ARGUMENT...] runs a program with less privilege, as many machines do. WHAT is
 *   kernel-faults   userfaultfd only for faults in user mode, as for an ordinary user of most distributions
 *   userfaultfd     none at all, as in Docker
 *   ptrace          no tracing of any process */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { USER_MODE_ONLY = 1 };

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    unsigned call = strcmp(argv[1], "ptrace") == 0 ? SYS_ptrace : SYS_userfaultfd;
    unsigned allowed_flags = strcmp(argv[1], "kernel-faults") == 0 ? USER_MODE_ONLY : 0;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, allowed_flags, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        execvp(argv[2], argv + 2);
    perror("restrict");
    return 126;
}
