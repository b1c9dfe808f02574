/* Reads how much of the first device's memory is really free, whoever has the rest. A checkpointed process cannot ask
 * its driver, so a child process asks NVML. Only the dispatcher may call the first two functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts the child if none runs. The first reading calls the driver, and so must come before any checkpoint. */
bool gauge_read(uint64_t *free_bytes);

void gauge_stop(void);

#define GAUGE_ROLE "--gauge"

/* The child. Returns its exit status. */
int gauge_main(const char *driver_path, const char *uuid);
