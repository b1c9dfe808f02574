#include "server/process/starter.h"

#include "base/compat.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/os/mmap_base.h"
#include "link/link.h"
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
#include <sys/socket.h>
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

static bool set_variables(const struct starter_message *message, const char *visible)
{
    char server_index[12];
    snprintf(server_index, sizeof server_index, "%u", message->server_index);
    return (!message->sets_visible || setenv("CUDA_VISIBLE_DEVICES", visible, 1) == 0) &&
           (!message->server_index || setenv(SERVER_INDEX_VARIABLE, server_index, 1) == 0);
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

/* Returns the program to run, or null after a failure, which is logged. May change the driver's name in `argv`. */
static const char *enter_sandbox(const struct starter_message *message, char *const words[], char *argv[])
{
    static char program[PATH_MAX], driver[PATH_MAX];
    snprintf(program, sizeof program, "%s", argv[0]);
    const struct sandbox_scope scope = {
        .program = program,
        .driver = message->has_driver && locate(argv[1], driver) ? driver : NULL,
        .home = *words[STARTER_HOME] ? words[STARTER_HOME] : NULL,
        .scratch = *words[STARTER_SCRATCH] ? words[STARTER_SCRATCH] : NULL,
        .has_gpu = message->has_gpu,
    };
    int driver_fd = scope.driver ? open(driver, O_RDONLY | O_CLOEXEC) : -1;
    int program_fd = open(program, O_RDONLY | O_CLOEXEC);
    if (!sandbox_enter(&message->sandbox, &scope))
        return NULL;
    keep_within_reach(program, program_fd, X_OK, false);
    if (scope.driver && access(driver, R_OK) < 0) {
        keep_within_reach(driver, driver_fd, R_OK, true);
        argv[1] = driver;
    }
    return program;
}

/* Leaves standard error and the channel. */
static bool close_server_files(void)
{
    compat_close_from(LINK_CONTROL_FD + 1);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    return null >= 0 && dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0;
}

static _Noreturn void become_program(const struct starter_message *message, char *words[])
{
    char **argv = words + STARTER_FIRST_SECRET + message->sandbox.secret_count;
    leave_client_environment();
    if (!close_server_files() || !set_variables(message, words[STARTER_VISIBLE]))
        _exit(1);
    const char *program = message->is_sandboxed ? enter_sandbox(message, words, argv) : argv[0];
    if (!program)
        _exit(1);
    /* The death signal is set last, since a change of user would clear it. A worker that outlasts the server ignores
     * SIGPIPE instead, because whatever reads its log may end with the server. */
    if (message->lasting)
        signal(SIGPIPE, SIG_IGN);
    else if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != message->server)
        _exit(1);
    if (message->mirrors)
        mmap_base_lower();
    execv(program, argv);
    log_error("cannot start \"%s\": %m. Build or install Yonder again.", argv[0]);
    _exit(127);
}

int starter_main(char **words)
{
    signal(SIGTTOU, SIG_IGN); /* it logs from outside the terminal's process group */
    struct starter_message message;
    if (recv(LINK_CONTROL_FD, &message, sizeof message, MSG_DONTWAIT) != sizeof message) {
        log_error(STARTER_COMMAND " is run by \"yonder serve\" alone.");
        return EXIT_FAILURE;
    }
    message.sandbox.secrets = words + STARTER_FIRST_SECRET;
    become_program(&message, words);
}
