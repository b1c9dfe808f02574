/* The last of a move: what a worker holds beside its journal and its memory, and the check that the target has the same
 * objects under the same handles. Both functions return null, or why the process cannot be moved. */
#pragma once

#include "base/buffer.h"

/* For the source, at a standstill. */
const char *handover_write(struct buffer *out);

/* For the target's dispatcher, once its memory is complete. */
const char *handover_read(const struct buffer *state);
