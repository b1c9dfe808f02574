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

#define PLACE_VARIABLE "YONDER_WORKER_PLACE"

/* Any installation's client folder, under any name: each has a worker beside it. */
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
    unsetenv(PLACE_VARIABLE);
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
    char place[12];
    snprintf(place, sizeof place, "%u", setting->place);
    return (!setting->visible || setenv("CUDA_VISIBLE_DEVICES", setting->visible, 1) == 0) &&
           (!setting->place || setenv(PLACE_VARIABLE, place, 1) == 0);
}

/* Where the loader will find it, if that is by a path or through LD_LIBRARY_PATH. */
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

/* Root may run Yonder from where the workers' user cannot look. Then `path` becomes a way to the file through `fd`,
 * which was opened before, or to a copy if even the file is closed to that user. */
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
static const char *contain(const struct spawn_setting *setting, char **words)
{
    static char program[PATH_MAX], driver[PATH_MAX];
    struct cell cell = setting->cell;
    snprintf(program, sizeof program, "%s", words[0]);
    cell.program = program;
    cell.driver = cell.driver && locate(cell.driver, driver) ? driver : NULL;
    int driver_fd = cell.driver ? open(driver, O_RDONLY | O_CLOEXEC) : -1;
    int program_fd = open(program, O_RDONLY | O_CLOEXEC);
    if (!sandbox_enter(setting->sandbox, &cell))
        _exit(1);
    keep_within_reach(program, program_fd, X_OK, false);
    if (cell.driver && access(driver, R_OK) < 0) {
        keep_within_reach(driver, driver_fd, R_OK, true);
        words[1] = driver;
    }
    return program;
}

static _Noreturn void become(char *const argv[], int channel, const struct spawn_setting *setting, pid_t parent)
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
    const char *program = setting && setting->sandbox ? contain(setting, words) : argv[0];
    /* Last, since a change of user would clear the signal. The reader of the log may end with the server. */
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
    /* Until the child has reset them, the server's handlers would report the child's signals to the server. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        become(argv, channel, setting, parent);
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
