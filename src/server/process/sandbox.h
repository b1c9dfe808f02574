/* What a worker may reach. The sandbox is closed before the worker's exec, so it holds for every thread that a driver
 * starts and for every program that it runs. docs/security.md says what it promises. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum { SANDBOX_MOST_GROUPS = 64 };

/* The same for all the workers of a server. */
struct sandbox {
    bool confines;
    bool changes_user;
    uid_t user;
    gid_t group, groups[SANDBOX_MOST_GROUPS];
    int group_count;
    unsigned most_tasks; /* of that user */
    char **secrets;      /* real paths */
    size_t secret_count;
};

/* What one worker may reach besides the system's files. Each path may be null. */
struct sandbox_scope {
    const char *program, *driver;
    const char *home;    /* the tenant's folder */
    const char *scratch; /* the worker's own */
    bool has_gpu;
};

/* Finds out what this machine allows, and warns of what it lacks. `user` matters only to root. Logs a failure. */
int sandbox_init(struct sandbox *sandbox, bool confines, const char *user, bool has_gpu);

/* Keeps workers from this file or folder, and as far as possible from the folder that it lies in. */
void sandbox_add_secret(struct sandbox *sandbox, const char *path);

/* Gives the folder to the user that workers run as. Returns a negative errno if it cannot. */
int sandbox_hand_over(const struct sandbox *sandbox, const char *folder);

/* Confines the calling process, which has one thread. After a failure, which it logs, the process may be
 * confined in part and must exit. */
bool sandbox_enter(const struct sandbox *sandbox, const struct sandbox_scope *scope);
