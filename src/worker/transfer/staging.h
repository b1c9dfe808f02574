/* The pinned memory that copies pass through. It lies outside the window, where no pointer that the client was ever
 * given can lead, so a copy to memory that has been freed cannot land in it. */
#pragma once

#include "wire/call.h"

/* The memory is zeroed, and has the same address on the device. Free it before the context ends. */
CUresult staging_allocate(CUcontext context, size_t size, uint8_t **out);
void staging_free(uint8_t *bytes, size_t size);
