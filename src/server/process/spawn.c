#include "server/process/spawn.h"

#include "link/link.h"
#include "server/process/starter.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int send_message(int fd, const struct spawn_setting *setting)
{
    struct starter_message message = {
        .server = getpid(),
        .server_index = setting->server_index,
        .sets_visible = setting->visible,
        .lasting = setting->lasting,
        .mirrors = setting->mirrors,
        .is_sandboxed = setting->sandbox,
        .has_driver = setting->scope.driver,
        .has_gpu = setting->scope.has_gpu,
    };
    if (setting->sandbox)
        message.sandbox = *setting->sandbox;
    return send(fd, &message, sizeof message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* Returns the starter's command line, which the caller frees, or null. */
static const char **make_command(char *const argv[], const struct spawn_setting *setting)
{
    size_t secret_count = setting->sandbox ? setting->sandbox->secret_count : 0, argument_count = 0;
    while (argv[argument_count])
        argument_count++;
    const char **command = calloc(2 + STARTER_FIRST_SECRET + secret_count + argument_count + 1, sizeof *command);
    if (!command)
        return NULL;
    command[0] = "/proc/self/exe";
    command[1] = STARTER_COMMAND;
    const char **words = command + 2;
    words[STARTER_VISIBLE] = setting->visible ? setting->visible : "";
    words[STARTER_HOME] = setting->scope.home ? setting->scope.home : "";
    words[STARTER_SCRATCH] = setting->scope.scratch ? setting->scope.scratch : "";
    for (size_t i = 0; i < secret_count; i++)
        words[STARTER_FIRST_SECRET + i] = setting->sandbox->secrets[i];
    memcpy((void *)(words + STARTER_FIRST_SECRET + secret_count), (const void *)argv, argument_count * sizeof *argv);
    return command;
}

/* The process group exists when this returns, so the caller may signal it at once. */
static pid_t run_command(const char **command, int channel)
{
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    pid_t pid = 0;
    int error = posix_spawn_file_actions_adddup2(&actions, channel, LINK_CONTROL_FD);
    if (!error)
        error = posix_spawn(&pid, command[0], &actions, &attributes, (char **)command, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error ? -error : pid;
}

pid_t spawn_with_channel(char *const argv[], const struct spawn_setting *setting, int *channel)
{
    static const struct spawn_setting plain;
    setting = setting ? setting : &plain;
    /* The standard streams are always open, so the second end never has the number LINK_CONTROL_FD already. That
     * matters because glibc 2.28 would leave its close-on-exec flag set. */
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    const char **command = make_command(argv, setting);
    int status = command ? send_message(ends[0], setting) : -ENOMEM;
    pid_t pid = status < 0 ? status : run_command(command, ends[1]);
    free((void *)command);
    close(ends[1]);
    if (pid < 0)
        close(ends[0]);
    else
        *channel = ends[0];
    return pid;
}
