/* Device memory, managed memory and pools. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* Enters a variable of a module or library in the table of ranges. */
CUresult memory_note_variable(struct span span, const void *image, bool managed);

/* After a wait that has succeeded, pools give back what lies beyond their thresholds. Returns `result`. */
CUresult pools_after_wait(CUresult result);
