/* The oldest driver that a worker can use, by its version of CUDA. Older ones cannot list a kernel's parameters. */
#pragma once

enum { OLDEST_DRIVER = 12040 };

#define OLDEST_DRIVER_TEXT "CUDA 12.4 (driver 550)"
