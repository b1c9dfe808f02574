/* The driver prints kernels' printf and assertion messages to the worker's stdout and stderr. This sends them to the
 * client's instead. */
#pragma once

#include <stdbool.h>

bool output_divert(void);
