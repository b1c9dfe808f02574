#include "cli/support/program.h"

#include "base/deadline.h"
#include "base/log.h"
#include "cli/support/exit_status.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SURVIVOR_US = 100000 };

static sigset_t held, inherited_mask;
static sighandler_t inherited_child_handler;

/* Returns the exit status for a program that could not be started, having said why. */
static int execute(char **argv)
{
    execvp(argv[0], argv);
    bool missing = errno == ENOENT;
    log_error("cannot run \"%s\": %m. Check its %s.", argv[0], missing ? "name and PATH" : "permissions and format");
    return missing ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

void program_hold_signals(void)
{
    sigfillset(&held);
    /* The terminal sends these to the whole group. They must stop this process too, or the shell would not notice that
     * the job has stopped. */
    sigdelset(&held, SIGTTIN);
    sigdelset(&held, SIGTTOU);
    sigprocmask(SIG_BLOCK, &held, &inherited_mask);
    inherited_child_handler = signal(SIGCHLD, SIG_DFL);
}

void program_release_signals(void)
{
    signal(SIGCHLD, inherited_child_handler);
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
}

/* Gives this process a held signal with its default effect. If that is a stop, it returns once continued. */
static void take_signal(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    sigprocmask(SIG_BLOCK, &only, NULL);
}

/* Whether a signal has to be passed on. The kernel sends the terminal's signals to the whole group, so the program has
 * them already. The exceptions are an alarm, and the hang-up that goes only to a session's leader. */
static bool reached_only_us(const siginfo_t *signal_info)
{
    return signal_info->si_code != SI_KERNEL || signal_info->si_signo == SIGALRM ||
           (signal_info->si_signo == SIGHUP && getsid(0) == getpid());
}

int program_wait(pid_t program)
{
    for (;;) {
        siginfo_t signal_info;
        int number = sigwaitinfo(&held, &signal_info);
        if (number > 0 && number != SIGCHLD && reached_only_us(&signal_info))
            kill(program, number);
        int status;
        for (pid_t child; number == SIGCHLD && (child = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
            if (child == program && !WIFSTOPPED(status))
                return status;
            /* If job control has stopped the program, this process stops too, so that the shell notices. It does not if
             * a debugger or a SIGSTOP has. */
            if (child == program && WSTOPSIG(status) == SIGTSTP)
                take_signal(SIGTSTP);
        }
    }
}

/* Closes this process's copies of the descriptors that it inherited, so that when the program closes a pipe, the other
 * end sees that. Yonder's own are told apart by their close-on-exec flag. */
static void close_inherited_files(void)
{
    dup2(STDERR_FILENO, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    DIR *files = opendir("/proc/self/fd");
    for (const struct dirent *entry; files && (entry = readdir(files));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
    if (files)
        closedir(files);
}

bool program_has_survivors(void)
{
    /* The first process of a container inherits every orphan, the watchdogs too, and its end is the end of them all. */
    if (getpid() == 1)
        return false;
    for (int64_t deadline = deadline_in(SURVIVOR_US); deadline_left(deadline) > 0;) {
        pid_t child = waitpid(-1, NULL, WNOHANG);
        if (child < 0)
            return false;
        if (child == 0)
            usleep(SURVIVOR_US / 50);
    }
    return true;
}

int program_supervise(char **argv)
{
    sigset_t early;
    sigpending(&early);
    if (sigismember(&early, SIGINT) && !sigismember(&inherited_mask, SIGINT))
        return W_EXITCODE(0, SIGINT); /* Ctrl-C came before there was a program to get it */
    pid_t parent = getpid();
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* so that we learn whether any of its processes outlive it */
    pid_t program = fork();
    if (program < 0) {
        log_error("cannot run \"%s\": %m. Raise the limit on processes.", argv[0]);
        return W_EXITCODE(EXIT_RUN_FAILED, 0);
    }
    if (program == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        program_release_signals();
        _exit(getppid() == parent ? execute(argv) : EXIT_RUN_FAILED);
    }
    close_inherited_files();
    return program_wait(program);
}

int program_mirror_end(int wait_status)
{
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    int number = WTERMSIG(wait_status);
    prctl(PR_SET_DUMPABLE, 0); /* our core would overwrite the program's */
    take_signal(number);
    return 128 + number;
}
