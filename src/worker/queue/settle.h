/* The wait that the worker owes for a ydSettle, which the client has answered already (its work/settle.h says when). It
 * is put off while further uploads to the same stream arrive, so that a run of synchronous copies overlaps on the link.
 * The dispatcher makes it before the first call that could see those bytes. Nothing but the arrival of bytes that the
 * client has in hand can hold it up. Only the dispatcher may call these functions. */
#pragma once

#include "wire/frame.h"

/* Returns the ydSettle that must run before this call, or null. The frame lasts until the next settle_take. */
struct frame *settle_before(const struct frame *frame);

/* Keeps the call, and returns true, if it is a ydSettle. Call settle_before first. */
bool settle_take(const struct frame *frame);
