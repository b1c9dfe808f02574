/* Which processes can make sense of each other's process ids. */
#pragma once

#include <stdint.h>

/* A number that is equal for the processes of one PID namespace on one boot of one machine, and differs for others. It
 * is 0 if /proc does not tell. */
uint64_t pid_namespace_id(void);
