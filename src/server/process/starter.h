/* The first step of each process that the server starts. It sets up the environment and the sandbox, and then becomes
 * the program.
 *
 * That work allocates memory and takes libc's locks, which the child of a fork must not do, since another of the
 * server's threads may have held them. So it runs after an exec of the server's own binary:
 *
 *     yonder STARTER_COMMAND VISIBLE HOME SCRATCH SECRET... PROGRAM ARGUMENT...
 *
 * An empty HOME or SCRATCH means none. The rest of the setting is the first message on LINK_CONTROL_FD. */
#pragma once

#include "server/process/sandbox.h"

#define STARTER_COMMAND "start-process"

enum { STARTER_VISIBLE, STARTER_HOME, STARTER_SCRATCH, STARTER_FIRST_SECRET };

struct starter_message {
    pid_t server;
    unsigned server_index;
    bool sets_visible, lasting, mirrors, is_sandboxed, has_driver, has_gpu;
    struct sandbox sandbox; /* its `secrets` are among the words */
};

/* Takes the words after STARTER_COMMAND. Returns an exit status if it fails, and does not return otherwise. */
int starter_main(char **words);
