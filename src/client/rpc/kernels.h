/* A vector clock of the kernels that each stream's next work is ordered after, for memory/early.h. A graph counts as a
 * kernel, and so does anything else that may wait for a flag in device memory.
 *
 * Kernels are numbered across all contexts. Each of the first few streams with unfinished kernels has a column, and a
 * clock holds for each column the number of the last kernel that comes before it. All further streams share the last
 * column. A number there shows that the work may follow that kernel, but never proves that it does. */
#pragma once

#include "client/state/stream.h"

/* Notes the work that has just been given to the stream, as number `sequence` of its context. */
void kernels_note_work(struct stream *stream, uint64_t sequence, bool is_kernel);

/* Note that an event with this clock has been recorded in the stream, or that the stream waits for it. */
void kernels_note_record(struct kernel_clock *event, const struct stream *stream);
void kernels_note_wait(struct stream *stream, const struct kernel_clock *event);

/* Adds to `clock` the kernels that the stream's next work follows. Returns false, and adds nothing, if all of those are
 * known to have finished. */
bool kernels_add_unfinished(struct kernel_clock *clock, const struct stream *stream);

/* Whether the stream's next work can start only once every kernel of the clock has finished. */
bool kernels_precede(const struct kernel_clock *clock, const struct stream *stream);
