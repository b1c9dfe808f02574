/* The worker's end of mirrored memory; see mirror/mirror.h. These functions may call the driver, so a thread that the
 * driver has called back may use only coherence_is_active and coherence_collect_for_callback. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"
#include "wire/frame.h"

bool coherence_is_active(void);

/* For the dispatcher, after a call that gave the device work: wakes the pump, which polls for what that work writes. */
void coherence_note_work(void);

/* Puts what the device has written in the outbox. */
void coherence_collect(void);
void coherence_collect_for_callback(void);

/* Takes in a frame of the side lane that is about mirrored memory. It may wait for the device and for the link. */
void coherence_take(const struct frame *frame);

/* Starts to mirror a large region in the GPU's own memory, if that is possible. Managed memory's bytes are then sent.
 */
bool coherence_add_on_device(CUcontext context, struct span span, enum mirror_kind kind);

/* Starts to mirror a region that the worker has mapped. Managed memory's bytes are then sent. */
bool coherence_add(struct span span, enum mirror_kind kind);

void coherence_remove(uint64_t address);
void coherence_drop_context(CUcontext context);

/* ---- For a move, while the device is idle */

struct coherence_counts {
    uint64_t frames, unacknowledged;
};

/* Fails while a part of an update from the client has yet to come. */
bool coherence_hand_over(struct coherence_counts *out);

/* Appends the address of each block of a paged region that is mirrored now. */
void coherence_list_present(struct span region, struct buffer *blocks);

/* For the next worker, once its regions hold the bytes that the client is known to have. Its outbox must be muted. */
CUresult coherence_take_over(struct coherence_counts counts, const uint64_t *present, size_t present_count);
