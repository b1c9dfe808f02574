/* CUDA's many copy functions. Each names its shape, what its ends may be, and whether it returns before it is done. */
#include "client/api/copy.h"
#include "generated/client.h"

CUresult client_cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    return copy_linear(dst, COPY_ANY, src, COPY_ANY, ByteCount, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *pCopy, CUstream hStream)
{
    return copy_3d(pCopy, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream default_stream)
{
    return copy_linear(dst, COPY_ANY, src, COPY_ANY, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyHtoD_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream default_stream)
{
    return copy_linear(dstDevice, COPY_DEVICE, (CUdeviceptr)srcHost, COPY_ANY, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyDtoH_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream default_stream)
{
    return copy_linear((CUdeviceptr)dstHost, COPY_ANY, srcDevice, COPY_DEVICE, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyDtoD_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream default_stream)
{
    return copy_linear(dstDevice, COPY_DEVICE, srcDevice, COPY_DEVICE, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyPeer(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice, CUcontext srcContext,
                             size_t ByteCount, CUstream default_stream)
{
    (void)dstContext, (void)srcContext; /* the addresses say where each end is */
    return copy_linear(dstDevice, COPY_DEVICE, srcDevice, COPY_DEVICE, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyHtoDAsync_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream)
{
    return copy_linear(dstDevice, COPY_DEVICE, (CUdeviceptr)srcHost, COPY_ANY, ByteCount, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpyDtoHAsync_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    return copy_linear((CUdeviceptr)dstHost, COPY_ANY, srcDevice, COPY_DEVICE, ByteCount, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpyDtoDAsync_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    return copy_linear(dstDevice, COPY_DEVICE, srcDevice, COPY_DEVICE, ByteCount, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                                  CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    (void)dstContext, (void)srcContext; /* the addresses say where each end is */
    return copy_linear(dstDevice, COPY_DEVICE, srcDevice, COPY_DEVICE, ByteCount, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpyDtoA_v2(CUarray dstArray, size_t dstOffset, CUdeviceptr srcDevice, size_t ByteCount,
                                CUstream default_stream)
{
    return copy_row(dstArray, dstOffset, NULL, srcDevice, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyAtoD_v2(CUdeviceptr dstDevice, CUarray srcArray, size_t srcOffset, size_t ByteCount,
                                CUstream default_stream)
{
    return copy_row(NULL, dstDevice, srcArray, srcOffset, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyAtoA_v2(CUarray dstArray, size_t dstOffset, CUarray srcArray, size_t srcOffset,
                                size_t ByteCount, CUstream default_stream)
{
    return copy_row(dstArray, dstOffset, srcArray, srcOffset, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyHtoA_v2(CUarray dstArray, size_t dstOffset, const void *srcHost, size_t ByteCount,
                                CUstream default_stream)
{
    return copy_row(dstArray, dstOffset, NULL, (size_t)srcHost, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyAtoH_v2(void *dstHost, CUarray srcArray, size_t srcOffset, size_t ByteCount,
                                CUstream default_stream)
{
    return copy_row(NULL, (size_t)dstHost, srcArray, srcOffset, ByteCount, default_stream, COPY_NOW);
}

CUresult client_cuMemcpyHtoAAsync_v2(CUarray dstArray, size_t dstOffset, const void *srcHost, size_t ByteCount,
                                     CUstream hStream)
{
    return copy_row(dstArray, dstOffset, NULL, (size_t)srcHost, ByteCount, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpyAtoHAsync_v2(void *dstHost, CUarray srcArray, size_t srcOffset, size_t ByteCount,
                                     CUstream hStream)
{
    return copy_row(NULL, (size_t)dstHost, srcArray, srcOffset, ByteCount, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpy2D_v2(const CUDA_MEMCPY2D *pCopy, CUstream default_stream)
{
    return copy_2d(pCopy, default_stream, COPY_NOW);
}

CUresult client_cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D *pCopy, CUstream default_stream)
{
    return copy_2d(pCopy, default_stream, COPY_NOW);
}

CUresult client_cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *pCopy, CUstream hStream)
{
    return copy_2d(pCopy, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpy3D_v2(const CUDA_MEMCPY3D *pCopy, CUstream default_stream)
{
    return copy_3d(pCopy, default_stream, COPY_NOW);
}

CUresult client_cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER *pCopy, CUstream default_stream)
{
    return copy_peer(pCopy, default_stream, COPY_NOW);
}

CUresult client_cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *pCopy, CUstream hStream)
{
    return copy_peer(pCopy, hStream, COPY_ASYNC);
}

CUresult client_cuMemcpyBatchAsync_v2(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                                      CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs, CUstream hStream)
{
    return copy_batch(dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs, NULL, hStream);
}

CUresult client_cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                                   CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs, size_t *failIdx,
                                   CUstream hStream)
{
    return copy_batch(dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs, failIdx, hStream);
}

CUresult client_cuMemcpy3DBatchAsync_v2(size_t numOps, CUDA_MEMCPY3D_BATCH_OP *opList, unsigned long long flags,
                                        CUstream hStream)
{
    return copy_batch_3d(numOps, opList, NULL, flags, hStream);
}

CUresult client_cuMemcpy3DBatchAsync(size_t numOps, CUDA_MEMCPY3D_BATCH_OP *opList, size_t *failIdx,
                                     unsigned long long flags, CUstream hStream)
{
    return copy_batch_3d(numOps, opList, failIdx, flags, hStream);
}
