/* Device and managed memory. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* Enters a variable of a module or library in the table of ranges. */
CUresult memory_note_variable(struct span span, const void *image, bool managed);

/* Pools and virtual memory cannot lie on the host, since that would be the server's. Null is not on the host. */
bool memory_is_on_host(const CUmemLocation *location);
