/* The check, before a process leaves its GPU for the CPU device, that every kernel which it holds would do the same
 * there. Both workers' dispatchers must be parked, or be the caller. */
#pragma once

#include "base/buffer.h"

/* For the source: appends what its driver says of each kernel. Returns null, or why the process cannot leave. */
const char *kernels_list(struct buffer *out);

/* For the CPU device: compiles each of those. Returns false with the reason, a clause, if one will not do. */
bool kernels_accept(const struct buffer *list, char *reason, size_t capacity);
