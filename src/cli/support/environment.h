/* The environment through which every process of a run finds the client library and its settings. */
#pragma once

#include <stdio.h>

/* Sets it in this process, which holds the leases or has inherited them. Logs a failure. */
int environment_prepare(void);

/* Prints what that has set, and the leases, as NAME=VALUE lines. Logs a failure. */
int environment_print(FILE *to);
