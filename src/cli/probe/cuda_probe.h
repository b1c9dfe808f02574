/* Times CUDA through the client library, as a program would meet it. Times are as in timing.h. */
#pragma once

#include "cli/probe/link_probe.h"

struct cuda_probe;

/* Takes the first device, and buffers for copies of up to `largest` bytes. Logs a failure and returns null. */
struct cuda_probe *cuda_probe_create(size_t largest);
void cuda_probe_destroy(struct cuda_probe *probe);

const char *cuda_probe_device_name(const struct cuda_probe *probe);

/* An empty kernel, and a wait for it. */
double cuda_probe_launch_and_wait(struct cuda_probe *probe);

/* The time for each of many launches in a row, until the last is done. `calling` gets their thread's part of it. */
double cuda_probe_launch_burst(struct cuda_probe *probe, double *calling);

/* A copy to the device and one back. Fails if the bytes that come back differ. */
bool cuda_probe_copies(struct cuda_probe *probe, size_t size, bool pinned, double seconds[2]);
