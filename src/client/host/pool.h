/* Stream-ordered pools that lie on the host.
 *
 * The server's driver has each pool, checks its properties and keeps its settings. But its allocations are pinned
 * memory of this process, and its figures are counted here. A new block is ready at once, and a freed one is used again
 * or given back only when its stream has reached the free. A pool that can be exported has its blocks in a file.
 *
 * The functions that return a bool give false for any other pool or memory, and then do nothing. */
#pragma once

#include "client/state/range.h"
#include "client/state/stream.h"

/* Follows the driver's call that has given the handle. A default pool may be noted any number of times. */
CUresult host_pool_note(CUmemoryPool handle, const CUmemPoolProps *properties);
void host_pool_note_destroyed(CUmemoryPool handle);

bool host_pool_is(CUmemoryPool handle);

/* `stream` must not be capturing. With none, the free is at once. */
CUresult host_pool_allocate(CUmemoryPool handle, size_t size, const struct stream *stream, CUdeviceptr *address);
CUresult host_pool_free(CUdeviceptr address, struct stream *stream);

/* Each follows the driver's own call. */
void host_pool_trim(CUmemoryPool handle, uint64_t keep);
void host_pool_set(CUmemoryPool handle, CUmemPool_attribute attribute, const void *value);
void host_pool_get(CUmemoryPool handle, CUmemPool_attribute attribute, void *value);

/* Gives back what lies beyond each pool's threshold. */
void host_pools_after_wait(void);

/* Blocks outlast the context, but a worker can pin them only in one. So they are staged again. */
void host_pools_end_context(CUcontext context);

bool host_pool_export(CUmemoryPool handle, unsigned long long flags, int *fd, CUresult *result);
bool host_pool_import(int fd, unsigned long long flags, CUmemoryPool *handle, CUresult *result);
bool host_pool_export_block(CUdeviceptr address, CUmemPoolPtrExportData *data, CUresult *result);
CUresult host_pool_import_block(CUmemoryPool handle, const CUmemPoolPtrExportData *data, CUdeviceptr *address);
