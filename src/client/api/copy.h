/* Copies of every shape. Each is reduced to a CUDA_MEMCPY3D, and takes its route from where its two ends are. */
#pragma once

#include "client/work/copy_plan.h"

CUresult copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream, enum copy_when when);

/* For a graph's copy: mirrors whatever host memory it names. `key` receives a hash of all that decides
 * whether the driver accepts it. */
CUresult copy_for_graph(const CUDA_MEMCPY3D *copy, uint64_t *key);

/* ---- The other shapes, in copy_shapes.c */

CUresult copy_linear(CUdeviceptr to, CUmemorytype to_type, CUdeviceptr from, CUmemorytype from_type, size_t size,
                     CUstream stream, enum copy_when when);

/* Each end of the copy is an array and an offset into it or, if its array is null, an address. */
CUresult copy_row(CUarray to_array, size_t to, CUarray from_array, size_t from, size_t size, CUstream stream,
                  enum copy_when when);
CUresult copy_2d(const CUDA_MEMCPY2D *copy, CUstream stream, enum copy_when when);
CUresult copy_peer(const CUDA_MEMCPY3D_PEER *copy, CUstream stream, enum copy_when when);
CUresult copy_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes, size_t count,
                    const CUmemcpyAttributes *attributes, const size_t *firsts, size_t attribute_count, size_t *failed,
                    CUstream stream);
CUresult copy_batch_3d(size_t count, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t *failed, unsigned long long flags,
                       CUstream stream);
