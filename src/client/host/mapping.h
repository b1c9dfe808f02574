/* Virtual memory that lies on the host.
 *
 * The server's driver makes it, and while only devices have access it is like device memory. A mapping is *open* once
 * the CPU has been given access: it is then mirrored. Two copies of one buffer must never be joined both here and on
 * the server, or a write would come back as another's. So an allocation has at most one open mapping in a process, and
 * it is shared in one of two ways.
 *
 *   exported while open     Through file.h. Each importer's worker has memory of its own, and all mappings are open.
 *   exported while closed   On the server, as device memory is. It cannot be opened any more.
 *
 * The functions do nothing for handles and ranges of other memory. */
#pragma once

#include "client/state/range.h"

/* Each follows the driver's call that has succeeded. `size` is 0 for an allocation that was imported on the server. */
CUresult host_note_created(CUmemGenericAllocationHandle handle, size_t size, const CUmemAllocationProp *properties);
CUresult host_note_retained(CUmemGenericAllocationHandle handle, uint64_t address);
void host_note_released(CUmemGenericAllocationHandle handle);

/* Adds any new mapping to the table of ranges. If that fails, the caller must have the driver unmap it. */
CUresult host_note_mapped(struct range range, CUmemGenericAllocationHandle handle);

/* Call the first before the driver unmaps the span, and the second for each range that has then left the table. */
CUresult host_close(struct span span);
void host_note_unmapped(const struct range *range);

/* Call the first before the driver gives the CPU access to the span, and the second after. */
CUresult host_check_opening(struct span span);
CUresult host_open(struct span span);

/* Both return false if the call is one for the server. */
bool host_export(CUmemGenericAllocationHandle handle, unsigned long long flags, int *fd, CUresult *result);
bool host_import(int fd, CUmemGenericAllocationHandle *handle, CUresult *result);
