#include "worker/checkpoint/child.h"

#include "base/compat.h"
#include "link/link.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *driver;

void child_init(const char *driver_path)
{
    driver = driver_path;
}

pid_t child_start(const char *role, const char *argument, int channel)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = channel < 0 ? posix_spawn_file_actions_addclose(&actions, LINK_CONTROL_FD)
                            : posix_spawn_file_actions_adddup2(&actions, channel, LINK_CONTROL_FD);
    /* The sandbox lets a worker signal no other process. So a child limits its own time with an alarm, which the mask
     * of the worker's threads would block. */
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t child = 0;
    const char *words[] = {"yonder-worker", driver, role, argument, NULL};
    if (!error)
        error = posix_spawn(&child, "/proc/self/exe", &actions, &attributes, (char *const *)words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error ? -error : child;
}

/* The server names the driver by a descriptor if the workers' user cannot reach its folder. */
void child_close_inherited(const char *driver_path)
{
    static const char BY_DESCRIPTOR[] = "/proc/self/fd/";
    bool is_descriptor = strncmp(driver_path, BY_DESCRIPTOR, strlen(BY_DESCRIPTOR)) == 0;
    int kept = is_descriptor ? (int)strtol(driver_path + strlen(BY_DESCRIPTOR), NULL, 10) : LINK_CONTROL_FD;
    for (int fd = LINK_CONTROL_FD + 1; fd < kept; fd++)
        close(fd);
    compat_close_from(kept + 1);
}
