/* The sandbox's system calls, by seccomp. Nobody knows all that a driver will call, so this names what it must not. */
#pragma once

#include <stdbool.h>

bool sandbox_calls_are_enforced(void);

/* For this process and its children. Returns a negative errno on failure. */
int sandbox_calls_enforce(void);
