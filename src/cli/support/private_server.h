/* The server that a run starts for itself when none is set. */
#pragma once

#include <sys/types.h>

/* Starts it with a new key in `scratch`, says which device it serves, and points the options at it. Returns its
 * process id, or logs and returns a negative errno. It ends with this process at the latest. */
pid_t private_server_start(const char *scratch);

void private_server_stop(pid_t server);
