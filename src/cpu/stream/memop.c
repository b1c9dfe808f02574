#include "cpu/stream/memop.h"

#include "cpu/core/region.h"
#include "cpu/stream/stream.h"

#include <sched.h>
#include <string.h>
#include <time.h>

enum {
    MAX_BATCH = 256,
    SPIN_NS = 100 * 1000,
    MAX_SLEEP_NS = 1000 * 1000,
    SLEEP_FRACTION = 16, /* of the time waited so far, which bounds how late a wait ends */
};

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

/* The loads pair with the store, by the host or another stream, that ends the wait. */
static bool satisfied(const CUstreamBatchMemOpParams *op)
{
    /* With 32-bit values in the top half, one cyclic comparison serves both widths. */
    void *word = pointer_of(op->waitValue.address);
    bool narrow = width_of(op) == 4;
    uint64_t seen = narrow ? (uint64_t)__atomic_load_n((uint32_t *)word, __ATOMIC_ACQUIRE) << 32
                           : __atomic_load_n((uint64_t *)word, __ATOMIC_ACQUIRE);
    uint64_t wanted = narrow ? (uint64_t)op->waitValue.value << 32 : op->waitValue.value64;
    switch (op->waitValue.flags) {
    case CU_STREAM_WAIT_VALUE_EQ:
        return seen == wanted;
    case CU_STREAM_WAIT_VALUE_AND:
        return seen & wanted;
    case CU_STREAM_WAIT_VALUE_NOR:
        return ~(seen | wanted) >> (narrow ? 32 : 0);
    default:
        return (int64_t)(seen - wanted) >= 0;
    }
}

/* The stores publish the stream's earlier work to whoever polls the word. */
static void perform(const CUstreamBatchMemOpParams *op)
{
    void *word = pointer_of(op->writeValue.address);
    if (op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32)
        __atomic_store_n((uint32_t *)word, op->writeValue.value, __ATOMIC_SEQ_CST);
    else if (op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
        __atomic_store_n((uint64_t *)word, op->writeValue.value64, __ATOMIC_SEQ_CST);
}

/* A plain store ends the wait, so there is nothing to sleep on but the clock. */
void memop_poll(const CUstreamBatchMemOpParams *op, CUcontext context)
{
    uint64_t start = driver_now_ns();
    while (!satisfied(op) && !context->failed) {
        uint64_t waited = driver_now_ns() - start;
        uint64_t nap = waited / SLEEP_FRACTION;
        if (waited < SPIN_NS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = nap < MAX_SLEEP_NS ? (long)nap : MAX_SLEEP_NS}, NULL);
    }
}

static CUresult run_memops(struct work *work, CUcontext context)
{
    const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *batch = &work->params.memOp;
    for (unsigned i = 0; i < batch->count && !context->failed; i++) {
        if (is_wait(&batch->paramArray[i]))
            memop_poll(&batch->paramArray[i], context);
        else
            perform(&batch->paramArray[i]);
    }
    return CUDA_SUCCESS;
}

/* Takes batches whose waits all come first and are already over. */
static bool try_memops(struct work *work)
{
    const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *batch = &work->params.memOp;
    bool written = false;
    for (unsigned i = 0; i < batch->count; i++) {
        if (is_wait(&batch->paramArray[i]) && (written || !satisfied(&batch->paramArray[i])))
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

/* Waits and writes have one layout. */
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
