/* How nvidia-smi gives up: with one line that names the cause, and the exit status that NVIDIA's has for it. */
#pragma once

#include "base/log.h"

#include <stdlib.h>

enum { EXIT_USAGE = 2, EXIT_NOT_FOUND = 6, EXIT_NO_DRIVER = 9, EXIT_GPU_LOST = 15, EXIT_OTHER = 255 };

#define FAIL(status, ...) (log_error("nvidia-smi: " __VA_ARGS__), exit(status))
