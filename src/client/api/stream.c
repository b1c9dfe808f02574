/* Streams, and the operations on memory that they can wait for. */
#include "client/work/stream.h"
#include "base/map.h"
#include "client/api/memory.h"
#include "client/memory/exchange.h"
#include "client/rpc/owed_wait.h"
#include "client/state/context.h"
#include "client/state/object.h"
#include "client/state/settings.h"
#include "client/state/thread.h"
#include "client/work/wait.h"
#include "generated/client.h"

CUresult client_cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags, int priority)
{
    return stream_create(phStream, flags, priority);
}

CUresult client_cuGreenCtxStreamCreate(CUstream *phStream, CUgreenCtx greenCtx, unsigned int flags, int priority)
{
    CUcontext context;
    CUresult result = client_cuCtxFromGreenCtx(&context, greenCtx);
    if (!result)
        result = remote_cuGreenCtxStreamCreate(phStream, greenCtx, flags, priority);
    if (!result)
        stream_init(*phStream, context_find(context), flags);
    return result;
}

CUresult client_cuStreamDestroy_v2(CUstream hStream)
{
    const struct stream *stream = stream_find(hStream);
    return stream && stream->implicit ? CUDA_ERROR_INVALID_HANDLE : stream_destroy(hStream);
}

CUresult client_cuStreamSetAttribute(CUstream hStream, CUstreamAttrID attr, const CUstreamAttrValue *value)
{
    CUresult result = remote_cuStreamSetAttribute(hStream, attr, value);
    if (attr == CU_STREAM_ATTRIBUTE_PRIORITY)
        settings_touch(hStream ? object_find(hStream, KIND_STREAM) : object_find(this_thread.current, KIND_CONTEXT));
    return result;
}

CUresult client_cuStreamCopyAttributes(CUstream dst, CUstream src)
{
    CUresult result = remote_cuStreamCopyAttributes(dst, src);
    settings_touch(dst ? object_find(dst, KIND_STREAM) : object_find(this_thread.current, KIND_CONTEXT));
    return result;
}

CUresult client_cuStreamSynchronize(CUstream hStream)
{
    return pools_after_wait(wait_synchronize_stream(hStream));
}

CUresult client_cuStreamQuery(CUstream hStream)
{
    owed_wait_pay();
    return wait_query_stream(hStream);
}

/* ---- Operations on memory */

/* The key leaves out the value that is written or awaited, since the driver accepts any. */
static uint64_t operation_key(enum opcode opcode, CUstream stream, CUdeviceptr address, unsigned flags)
{
    const struct stream *known = stream_find(stream);
    const uint64_t parts[] = {opcode, (uint64_t)this_thread.current, address, flags, known && known->capture};
    return hash_bytes(0, parts, sizeof parts);
}

CUresult client_cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned int flags)
{
    exchange_note_awaited(addr, sizeof value);
    uint64_t key = operation_key(OP_cuStreamWaitValue32_v2, stream, addr, flags);
    enum call_mode mode = call_mode_for(key);
    return stream_note_gate(
        stream,
        call_learn(key, mode, remote_cuStreamWaitValue32_v2_with(OPTIONS(.mode = mode), stream, addr, value, flags)));
}

CUresult client_cuStreamWaitValue64_v2(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned int flags)
{
    exchange_note_awaited(addr, sizeof value);
    uint64_t key = operation_key(OP_cuStreamWaitValue64_v2, stream, addr, flags);
    enum call_mode mode = call_mode_for(key);
    return stream_note_gate(
        stream,
        call_learn(key, mode, remote_cuStreamWaitValue64_v2_with(OPTIONS(.mode = mode), stream, addr, value, flags)));
}

CUresult client_cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned int flags)
{
    uint64_t key = operation_key(OP_cuStreamWriteValue32_v2, stream, addr, flags);
    enum call_mode mode = call_mode_for(key);
    return call_learn(key, mode,
                      remote_cuStreamWriteValue32_v2_with(OPTIONS(.mode = mode), stream, addr, value, flags));
}

CUresult client_cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned int flags)
{
    uint64_t key = operation_key(OP_cuStreamWriteValue64_v2, stream, addr, flags);
    enum call_mode mode = call_mode_for(key);
    return call_learn(key, mode,
                      remote_cuStreamWriteValue64_v2_with(OPTIONS(.mode = mode), stream, addr, value, flags));
}

CUresult client_cuStreamBatchMemOp_v2(CUstream stream, unsigned int count, CUstreamBatchMemOpParams *paramArray,
                                      unsigned int flags)
{
    exchange_note_operations(paramArray, count);
    return stream_note_gate(stream, remote_cuStreamBatchMemOp_v2(stream, count, paramArray, flags));
}

CUresult client_cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
    return client_cuStreamCreateWithPriority(phStream, Flags, 0);
}
