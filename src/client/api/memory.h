/* Device and managed memory. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* Enters a variable of a module or library in the table of ranges. */
CUresult memory_note_variable(struct span span, const void *image, bool managed);
