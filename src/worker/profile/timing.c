#include "worker/profile/timing.h"

#include "profile/clock.h"
#include "worker/profile/events.h"
#include "worker/profile/records.h"
#include "worker/profile/tracer.h"

#include <pthread.h>

/* A shorter wait was only the check that the lease has its turn. */
enum { SHORTEST_HOLD_NS = 20000 };

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER; /* held to start, gather and stop */
static _Atomic enum yd_timing method;
static unsigned last_device; /* as the client numbers it. A worker that swaps has only one. */
static bool is_rest;         /* the job between timing_begin and timing_end had been paused */

/* ---- What a call's work is, from its arguments in the order of api/protocol.h and cuda.h */

static enum record_type type_of(const struct job *job)
{
    switch (job->frame.type) {
    case OP_ydLaunch:
    case OP_cuLaunchGridAsync:
        return RECORD_KERNEL;
    case OP_cuGraphLaunch:
        return RECORD_GRAPH;
    case OP_ydMemset:
        return RECORD_MEMSET;
    case OP_ydUploadInline:
    case OP_ydUpload:
    case OP_ydUploadPiece:
    case OP_ydDownload:
    case OP_ydStreamDownload:
    case OP_ydCopyToPeer:
    case OP_ydCopyFromPeer:
    case OP_cuMemcpyAsync:
    case OP_cuMemcpyHtoDAsync_v2:
    case OP_cuMemcpyDtoHAsync_v2:
    case OP_cuMemcpyDtoDAsync_v2:
    case OP_cuMemcpy3DAsync_v2:
        return RECORD_COPY;
    default:
        return RECORD_TYPES;
    }
}

static uint64_t copy_size(const struct job *job)
{
    const uint64_t *arguments = job->request.arguments;
    const yd_box *box = (const yd_box *)arguments[0];
    const CUDA_MEMCPY3D *copy = (const CUDA_MEMCPY3D *)arguments[0];
    if (job->request.call->flags & CALL_OWN)
        return box->width * box->height * box->depth;
    return job->frame.type == OP_cuMemcpy3DAsync_v2 ? copy->WidthInBytes * copy->Height * copy->Depth : arguments[2];
}

static void describe_kernel(const struct job *job, struct work_record *work)
{
    CUfunction function = job->function ? (CUfunction)job->function->raw : NULL;
    const char *name = NULL;
    int registers = 0, shared = 0;
    if (object_kind(job->function) == KIND_KERNEL) {
        driver.cuKernelGetName(&name, (CUkernel)function);
        if (driver.cuKernelGetFunction(&function, (CUkernel)function))
            function = NULL;
    } else if (function) {
        driver.cuFuncGetName(&name, function);
    }
    if (function) {
        driver.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
        driver.cuFuncGetAttribute(&shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    }
    work->head.name = name ? records_name(name) : 0;
    work->registers = registers;
    work->static_shared = shared;
    if (job->frame.type != OP_ydLaunch)
        return;
    const CUlaunchConfig *config = (const CUlaunchConfig *)job->request.arguments[0];
    memcpy(work->grid, (unsigned[]){config->gridDimX, config->gridDimY, config->gridDimZ}, sizeof work->grid);
    memcpy(work->block, (unsigned[]){config->blockDimX, config->blockDimY, config->blockDimZ}, sizeof work->block);
    work->dynamic_shared = config->sharedMemBytes;
}

/* The call has succeeded, so its pointers are not null. The rest of a paused copy no longer has its arguments, and its
 * bytes have been counted with its first part. */
static void describe(const struct job *job, struct work_record *work)
{
    const uint64_t *arguments = job->request.arguments;
    *work = (struct work_record){.head.type = type_of(job), .tag = job->tag};
    if (work->head.type == RECORD_KERNEL) {
        describe_kernel(job, work);
    } else if (work->head.type == RECORD_COPY && !is_rest) {
        work->bytes = copy_size(job);
    } else if (work->head.type == RECORD_MEMSET) {
        work->value = (uint32_t)arguments[2];
        work->bytes = (uint32_t)arguments[3] * arguments[4] * arguments[5];
    }
}

/* ---- Calls */

static CUstream stream_of(const struct job *job)
{
    return job->stream ? (CUstream)job->stream->raw : NULL;
}

void timing_begin(struct job *job)
{
    job->has_events = false;
    last_device = job->tag.device;
    if (type_of(job) == RECORD_TYPES)
        return;
    is_rest = job->deferred.run != NULL;
    if (method == YD_TIMING_CUPTI)
        tracer_attribute(&job->tag);
    else if (method == YD_TIMING_EVENTS)
        job->has_events = events_begin(job_stream_context(job, stream_of(job)), stream_of(job));
}

void timing_end(struct job *job, CUresult result)
{
    tracer_attribute(NULL);
    if (!job->has_events)
        return;
    struct work_record work;
    bool given = !result || result == JOB_PAUSED;
    if (given)
        describe(job, &work);
    events_end(stream_of(job), given ? &work : NULL, records_add);
}

void timing_note_held(const struct job *job, int64_t since)
{
    struct work_record work = {.head = {.type = RECORD_HELD, .start = since, .end = clock_now_ns()}, .tag = job->tag};
    if (method && work.head.end - since >= SHORTEST_HOLD_NS)
        records_add(&work);
}

void timing_note_swapped(int64_t since)
{
    if (method)
        records_add(&(struct work_record){.head = {.type = RECORD_HELD, .start = since, .end = clock_now_ns()},
                                          .tag.device = last_device,
                                          .value = RECORD_HELD_BY_SWAP});
}

/* ---- The profile */

enum yd_timing timing_start(void)
{
    pthread_mutex_lock(&changing);
    if (!method) {
        records_clear();
        method = tracer_start() ? YD_TIMING_CUPTI : YD_TIMING_EVENTS;
    }
    enum yd_timing chosen = method;
    pthread_mutex_unlock(&changing);
    return chosen;
}

void timing_gather(bool last)
{
    pthread_mutex_lock(&changing);
    enum yd_timing used = last ? atomic_exchange(&method, YD_TIMING_NONE) : method;
    if (used == YD_TIMING_CUPTI)
        tracer_gather(last);
    else if (used == YD_TIMING_EVENTS)
        events_gather(last);
    pthread_mutex_unlock(&changing);
}

/* Both methods keep their times in the context until they are gathered. */
void timing_drop_context(CUcontext context)
{
    if (method == YD_TIMING_CUPTI)
        timing_gather(false);
    events_drop_context(context);
}

bool timing_is_on(void)
{
    return method != YD_TIMING_NONE;
}
