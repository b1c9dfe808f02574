/* Makes the addresses that the driver chooses depend on one call, and not on the process's whole history. A move
 * replays only the calls that still matter, and must get the same addresses.
 *
 * NVIDIA's driver takes address space from Linux in *reservations*, and hands that out in pages. Managed memory has
 * reservations of its own; all other memory shares theirs. This file puts a call's new reservations where the call's
 * hint says, by standing in for mmap. It can also *plug* the unused pages of the shared reservations, so that a call
 * that needs a page has to make a new one. None of this is documented, so a move still compares every address. */
#pragma once

#include "base/mapping_hint.h"
#include "wire/call.h"

enum { STEERING_PAGE = 2 << 20, STEERING_RESERVATION = 32 << 20 };

struct steering {
    struct mapping_hint *outer;
};

/* From the first to the second, this thread's reservations follow `hint`. They may be nested. The CPU device
 * takes hints itself, and needs no plugs. */
void steering_begin(struct steering *steering, struct mapping_hint *hint, bool plugged);
void steering_end(struct steering *steering);

/* Plugs keep their reservations from ending. Call this before giving up addresses that may be wanted again. */
void steering_unplug(void);

/* Stands for cuMemAddressReserve. Where the caller wants no address, it asks for the hint's. The driver's own choice
 * could lie within a reservation, and it does not grant a wish for such an address. */
CUresult steering_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                          unsigned long long flags);
