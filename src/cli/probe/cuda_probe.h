/* Times CUDA through the client library, as a program would meet it. Times are as in timing.h. */
#pragma once

#include "cli/probe/link_probe.h"

struct gauge;

/* Takes the first device, and buffers for copies of up to `largest` bytes. Logs a failure and returns null. */
struct gauge *gauge_create(size_t largest);
void gauge_destroy(struct gauge *gauge);

const char *gauge_device_name(const struct gauge *gauge);

/* An empty kernel, and a wait for it. */
double gauge_launch_and_wait(struct gauge *gauge);

/* The time for each of many launches in a row, until the last is done. `calling` gets their thread's part of it. */
double gauge_launch_burst(struct gauge *gauge, double *calling);

/* A copy to the device and one back. Fails if the bytes that come back differ. */
bool gauge_copies(struct gauge *gauge, size_t size, bool pinned, double seconds[2]);
