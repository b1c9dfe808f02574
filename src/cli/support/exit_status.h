/* Exit statuses besides EXIT_SUCCESS and EXIT_FAILURE. */
#pragma once

#include <stdlib.h>

/* `run` passes on its program's status, so its own are those that env(1) uses, which programs avoid. */
enum { EXIT_USAGE = 2, EXIT_RUN_FAILED = 125, EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127 };
