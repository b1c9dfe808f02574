#include "cpu/stream/memop.h"

#include "cpu/core/region.h"
#include "cpu/core/wait_value.h"
#include "cpu/stream/stream.h"

#include <string.h>

enum { MAX_BATCH = 256 };

struct memop_work {
    struct work work;
    CUstreamBatchMemOpParams operations[];
};

static bool is_wait(const CUstreamBatchMemOpParams *op)
{
    return op->operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 || op->operation == CU_STREAM_MEM_OP_WAIT_VALUE_64;
}

static bool is_write(const CUstreamBatchMemOpParams *op)
{
    return op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 || op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_64;
}

static size_t width_of(const CUstreamBatchMemOpParams *op)
{
    return op->operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 || op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 ? 4 : 8;
}

/* Performs a write, and ignores any other operation. The store makes the stream's earlier work visible to whoever polls
 * the word: it pairs with the loads in wait_value_is_met. */
static void perform(const CUstreamBatchMemOpParams *op)
{
    void *word = pointer_of(op->writeValue.address);
    if (op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32)
        __atomic_store_n((uint32_t *)word, op->writeValue.value, __ATOMIC_SEQ_CST);
    else if (op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
        __atomic_store_n((uint64_t *)word, op->writeValue.value64, __ATOMIC_SEQ_CST);
}

static CUresult run_memops(struct work *work, CUcontext context)
{
    const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *batch = &work->params.memOp;
    for (unsigned i = 0; i < batch->count && !context->failed; i++) {
        if (is_wait(&batch->paramArray[i]))
            wait_value_poll(&batch->paramArray[i], context);
        else
            perform(&batch->paramArray[i]);
    }
    return CUDA_SUCCESS;
}

/* Runs the batch at once if no wait follows a write and every wait's condition is already met. */
static bool try_memops(struct work *work)
{
    const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *batch = &work->params.memOp;
    bool written = false;
    for (unsigned i = 0; i < batch->count; i++) {
        if (is_wait(&batch->paramArray[i]) && (written || !wait_value_is_met(&batch->paramArray[i])))
            return false;
        written |= is_write(&batch->paramArray[i]);
    }
    for (unsigned i = 0; i < batch->count; i++)
        perform(&batch->paramArray[i]);
    return true;
}

static CUresult check_memops(const struct work *work)
{
    const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *batch = &work->params.memOp;
    for (unsigned i = 0; i < batch->count; i++) {
        const CUstreamBatchMemOpParams *op = &batch->paramArray[i];
        if (op->operation != CU_STREAM_MEM_OP_BARRIER)
            TRY(region_check_mapped(op->waitValue.address, width_of(op), is_write(op)));
    }
    return CUDA_SUCCESS;
}

static CUresult validate(const CUstreamBatchMemOpParams *op)
{
    if (op->operation == CU_STREAM_MEM_OP_BARRIER)
        return CUDA_SUCCESS;
    if (op->operation == CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES ||
        (is_wait(op) && (op->waitValue.flags & CU_STREAM_WAIT_VALUE_FLUSH)))
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(is_wait(op) ? op->waitValue.flags <= CU_STREAM_WAIT_VALUE_NOR
                        : is_write(op) && op->writeValue.flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    REQUIRE(op->waitValue.address % width_of(op) == 0);
    return region_check_range(op->waitValue.address, width_of(op), is_write(op));
}

CUresult memop_work_create(const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *params, struct work **work)
{
    static const struct work_class class = {
        .check = check_memops, .try_run = try_memops, .run = run_memops, .only_waits = true};
    REQUIRE(params->paramArray && params->count > 0 && params->count <= MAX_BATCH && params->flags == 0);
    for (unsigned i = 0; i < params->count; i++)
        TRY(validate(&params->paramArray[i]));
    size_t bytes = params->count * sizeof *params->paramArray;
    struct memop_work *memop = work_create(sizeof *memop + bytes, &class, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
    if (!memop)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memop->work.params.memOp = *params;
    memop->work.params.memOp.paramArray = memcpy(memop->operations, params->paramArray, bytes);
    *work = &memop->work;
    return CUDA_SUCCESS;
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations, unsigned flags)
{
    STREAM_ENTER_WORK(stream);
    struct work *work;
    TRY(memop_work_create(&(CUDA_BATCH_MEM_OP_NODE_PARAMS_v2){stream->context, count, operations, flags}, &work));
    return stream_submit(stream, work);
}

/* `waitValue` and `writeValue` have the same layout, so this fills in either. */
static CUresult submit_one(CUstream stream, CUstreamBatchMemOpType type, CUdeviceptr address, uint64_t value,
                           unsigned flags)
{
    CUstreamBatchMemOpParams op = {.waitValue = {.operation = type, .address = address, .flags = flags}};
    if (width_of(&op) == 4)
        op.waitValue.value = (uint32_t)value;
    else
        op.waitValue.value64 = value;
    return cuStreamBatchMemOp(stream, 1, &op, 0);
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    return submit_one(stream, CU_STREAM_MEM_OP_WAIT_VALUE_32, address, value, flags);
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    return submit_one(stream, CU_STREAM_MEM_OP_WAIT_VALUE_64, address, value, flags);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    return submit_one(stream, CU_STREAM_MEM_OP_WRITE_VALUE_32, address, value, flags);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    return submit_one(stream, CU_STREAM_MEM_OP_WRITE_VALUE_64, address, value, flags);
}
