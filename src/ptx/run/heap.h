/* malloc and free in kernels. The heap is a mapping of its own, and its bookkeeping lies elsewhere, so a kernel that
 * overruns an allocation cannot corrupt the allocator. */
#pragma once

#include "ptx/device/abi.h"

void heap_allocate(struct block *block, u8 *const *arguments);
void heap_free(struct block *block, u8 *const *arguments);

/* Each loaded program holds a reference. The heap is unmapped when the last one goes. */
void heap_retain(void);
void heap_release(void);
