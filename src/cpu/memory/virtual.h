/* Virtual memory management: reserved address ranges, and physical memory as memory files mapped into them. */
#pragma once

#include "cpu/core/region.h"

/* Leaves the outputs alone if no reserved range holds `address`. */
void virtual_reservation(CUdeviceptr address, CUdeviceptr *base, size_t *size);

bool virtual_is_on_host(const struct region *mapping);
CUmemAllocationHandleType virtual_handle_types(const struct region *mapping);
