#include "server/process/spawn.h"

#include "base/compat.h"
#include "base/layout.h"
#include "base/log.h"
#include "link/servers.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define SERVER_INDEX_VARIABLE "YONDER_WORKER_PLACE"

/* Whether the folder holds a Yonder client: this installation's, or another's, which is known by the worker beside
 * it. */
static bool is_client_folder(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/../client/../yonder-worker", folder);
    if (access(path, F_OK) == 0)
        return true;
    char real[PATH_MAX];
    layout_path(LAYOUT_CLIENT_FOLDER, path);
    return realpath(folder, real) && strcmp(real, path) == 0;
}

/* A server may itself run under "yonder run". Its workers must find NVIDIA's libcuda, not ours. */
static void leave_client_environment(void)
{
    unsetenv("YONDER_SERVERS");
    unsetenv("YONDER_KEY");
    unsetenv(SERVERS_LEASE_VARIABLE);
    unsetenv("YONDER_STATS_DIR");
    unsetenv(SERVER_INDEX_VARIABLE);
    const char *inherited = getenv("LD_LIBRARY_PATH");
    char *folders = inherited ? strdup(inherited) : NULL;
    char *kept = folders ? calloc(strlen(folders) + 2, 1) : NULL;
    if (kept) {
        char *end = kept;
        char *rest = folders;
        for (const char *folder; (folder = strsep(&rest, ":"));)
            if (!is_client_folder(folder))
                end = stpcpy(stpcpy(end, ":"), folder);
        setenv("LD_LIBRARY_PATH", kept + 1, 1);
    }
    free(kept);
    free(folders);
}

static bool apply(const struct spawn_setting *setting)
{
    char server_index[12];
    snprintf(server_index, sizeof server_index, "%u", setting->server_index);
    return (!setting->visible || setenv("CUDA_VISIBLE_DEVICES", setting->visible, 1) == 0) &&
           (!setting->server_index || setenv(SERVER_INDEX_VARIABLE, server_index, 1) == 0);
}

/* Finds a library that is named by a path or lies in LD_LIBRARY_PATH. Returns false for one in the system's folders. */
static bool locate(const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s", name);
    if (strchr(name, '/'))
        return true;
    for (const char *rest = getenv("LD_LIBRARY_PATH"); rest && *rest; rest += *rest == ':') {
        int length = (int)strcspn(rest, ":");
        snprintf(path, PATH_MAX, "%.*s/%s", length, rest, name);
        if (*rest == '/' && access(path, R_OK) == 0)
            return true;
        rest += length;
    }
    return false;
}

/* Yonder may be installed in a folder that the workers' user cannot enter, such as /root. Then `path` is replaced by a
 * /proc path to `fd`, which was opened before the change of user, or to a copy in memory if that user may not even read
 * the file. */
static void keep_within_reach(char path[PATH_MAX], int fd, int mode, bool past_exec)
{
    if (fd < 0 || access(path, mode) == 0)
        return;
    snprintf(path, PATH_MAX, "/proc/self/fd/%d", fd);
    if (access(path, mode) < 0) {
        int copy = memfd_create("yonder", 0);
        while (sendfile(copy, fd, NULL, INT_MAX) > 0)
            continue;
        dup3(copy, fd, O_CLOEXEC);
        close(copy);
    }
    if (past_exec)
        fcntl(fd, F_SETFD, 0);
}

/* Returns the program to run, and may change the driver's name in `words`. */
static const char *enter_sandbox(const struct spawn_setting *setting, char **words)
{
    static char program[PATH_MAX], driver[PATH_MAX];
    struct sandbox_scope scope = setting->scope;
    snprintf(program, sizeof program, "%s", words[0]);
    scope.program = program;
    scope.driver = scope.driver && locate(scope.driver, driver) ? driver : NULL;
    int driver_fd = scope.driver ? open(driver, O_RDONLY | O_CLOEXEC) : -1;
    int program_fd = open(program, O_RDONLY | O_CLOEXEC);
    if (!sandbox_enter(setting->sandbox, &scope))
        _exit(1);
    keep_within_reach(program, program_fd, X_OK, false);
    if (scope.driver && access(driver, R_OK) < 0) {
        keep_within_reach(driver, driver_fd, R_OK, true);
        words[1] = driver;
    }
    return program;
}

static _Noreturn void exec_child(char *const argv[], int channel, const struct spawn_setting *setting, pid_t parent)
{
    setpgid(0, 0);
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, number == SIGTTOU ? SIG_IGN : SIG_DFL); /* it logs from outside the terminal's process group */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    if (dup2(channel, LINK_CONTROL_FD) < 0 || fcntl(LINK_CONTROL_FD, F_SETFD, 0) < 0)
        _exit(1);
    compat_close_from(LINK_CONTROL_FD + 1);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
        _exit(1);
    leave_client_environment();
    if (setting && !apply(setting))
        _exit(1);
    char *words[LINK_MAX_DEVICES + 3] = {argv[0]};
    for (size_t i = 1; argv[i] && i + 1 < sizeof words / sizeof *words; i++)
        words[i] = argv[i];
    const char *program = setting && setting->sandbox ? enter_sandbox(setting, words) : argv[0];
    /* The death signal is set last, since a change of user would clear it. A worker that outlasts the server ignores
     * SIGPIPE instead, because whatever reads its log may end with the server. */
    if (setting && setting->lasting)
        signal(SIGPIPE, SIG_IGN);
    else if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(1);
    execv(program, words);
    log_error("cannot start \"%s\": %m. Build or install Yonder again.", argv[0]);
    _exit(127);
}

pid_t spawn_driver_process(char *const argv[], int channel, const struct spawn_setting *setting)
{
    /* Signals stay blocked until the child has reset their handlers. libevent's handlers write to a pipe that the child
     * shares, so the server would take the child's signals for its own. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        exec_child(argv, channel, setting, parent);
    if (child < 0)
        child = -errno;
    else
        setpgid(child, child); /* whichever runs first, the group exists before anybody signals it */
    sigprocmask(SIG_SETMASK, &before, NULL);
    return child;
}

pid_t spawn_with_channel(char *const argv[], const struct spawn_setting *setting, int *channel)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    pid_t pid = spawn_driver_process(argv, ends[1], setting);
    close(ends[1]);
    if (pid < 0)
        close(ends[0]);
    else
        *channel = ends[0];
    return pid;
}
