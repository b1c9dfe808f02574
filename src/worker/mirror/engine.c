#include "worker/mirror/engine.h"

#include "account/account.h"
#include "base/pace.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/transfer/staging.h"

#include <stdlib.h>
#include <sys/param.h>

__asm__(".pushsection .rodata\n"
        "mirror_kernels: .incbin \"" MIRROR_KERNELS_PATH "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char mirror_kernels[] __attribute__((visibility("hidden")));

enum {
    THREADS = 256,
    BLOCKS_PER_PROCESSOR = 6,
    SPIN_US = 20000,
    /* What a context takes of an H100 or H200 once its stack, heap and printf buffer are as small as they can be. */
    CONTEXT_BYTES = 260 << 20,
};

_Static_assert(sizeof(struct line) == 80 && sizeof(struct patch) == 152 && sizeof(struct run[ENGINE_MOST_RUNS]) == 1536,
               "kernels.ptx has these sizes");

/* Pinned memory that the worker shares with the kernels. */
struct shared {
    struct line found[ENGINE_MOST_LINES + 1]; /* those after the last that was found have no changed bytes */
    struct patch patches[ENGINE_MOST_LINES];
    _Atomic uint64_t conflict;
    _Atomic uint32_t hold[2]; /* whether the kernel keeps the GPU, and whether it may let go */
};

struct engine {
    CUcontext context;
    CUdevice device;
    bool separate;
    CUmodule module;
    CUfunction compare, patch;
    CUstream stream;
    unsigned most_blocks;
    CUdeviceptr counters; /* two, used in turn */
    unsigned turn;
    struct shared *shared;
    size_t found_count;
};

static CUresult load(struct engine *engine)
{
    int processors = 0;
    CUresult result;
    if ((result = driver.cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, engine->device)) ||
        (result = driver.cuModuleLoadData(&engine->module, mirror_kernels)) ||
        (result = driver.cuModuleGetFunction(&engine->compare, engine->module, "compare")) ||
        (result = driver.cuModuleGetFunction(&engine->patch, engine->module, "patch")) ||
        (result = driver.cuStreamCreateWithPriority(&engine->stream, CU_STREAM_NON_BLOCKING, 0)) ||
        (result = driver.cuMemAlloc_v2(&engine->counters, 2 * sizeof(uint32_t))) ||
        (result = staging_allocate(engine->context, sizeof *engine->shared, (uint8_t **)&engine->shared)))
        return result;
    engine->most_blocks = processors * BLOCKS_PER_PROCESSOR;
    return engine_clear(engine, engine->counters, 2 * sizeof(uint32_t));
}

/* Takes over the model's context if that is separate. */
static CUresult create(struct engine model, struct engine **out)
{
    struct engine *engine = malloc(sizeof *engine);
    if (!engine)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *engine = model;
    CUcontext before = context_enter(engine->context);
    for (CUlimit limit = CU_LIMIT_STACK_SIZE; engine->separate && limit <= CU_LIMIT_MALLOC_HEAP_SIZE; limit++)
        driver.cuCtxSetLimit(limit, 0);
    CUresult result = load(engine);
    context_enter(before);
    if (result)
        engine_destroy(engine);
    else
        *out = engine;
    return result;
}

CUresult engine_create(CUcontext context, struct engine **out)
{
    return create((struct engine){.context = context, .device = context_device(context)}, out);
}

CUresult engine_create_separate(CUdevice device, struct engine **out)
{
    CUcontext context;
    CUresult result = driver.cuCtxCreate_v2(&context, CU_CTX_SCHED_YIELD, device);
    if (result)
        return result;
    driver.cuCtxPopCurrent_v2(&(CUcontext){NULL});
    context_forget_current();
    account_overdraw(device, CONTEXT_BYTES);
    return create((struct engine){.context = context, .device = device, .separate = true}, out);
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    CUcontext before = context_enter(engine->context);
    if (engine->shared)
        staging_free((uint8_t *)engine->shared, sizeof *engine->shared);
    if (engine->counters)
        driver.cuMemFree_v2(engine->counters);
    if (engine->stream)
        driver.cuStreamDestroy_v2(engine->stream);
    if (engine->module)
        driver.cuModuleUnload(engine->module);
    context_enter(before);
    if (engine->separate) {
        driver.cuCtxDestroy_v2(engine->context);
        context_forget_current();
        account_refund(engine->device, CONTEXT_BYTES);
    }
    free(engine);
}

static CUresult run_kernel(struct engine *engine, CUfunction kernel, size_t threads, void **arguments,
                           const struct meanwhile *meanwhile)
{
    _Atomic uint32_t *hold = engine->shared->hold;
    hold[0] = hold[1] = 0;
    CUcontext before = context_enter(engine->context);
    CUresult result = driver.cuLaunchKernel(kernel, MAX((threads + THREADS - 1) / THREADS, 1), 1, 1, THREADS, 1, 1, 0,
                                            engine->stream, arguments, NULL);
    if (!result && meanwhile) {
        for (int64_t since = pace_now_us(); !hold[0] && driver.cuStreamQuery(engine->stream) == CUDA_ERROR_NOT_READY;)
            if (!pace_spin(since, SPIN_US))
                pace_sleep(pace_nap_us(since));
        if (hold[0])
            meanwhile->run(meanwhile->argument);
        hold[1] = 1;
    }
    if (!result)
        result = driver.cuStreamSynchronize(engine->stream);
    context_enter(before);
    return result;
}

CUresult engine_compare(struct engine *engine, const struct run *runs, unsigned run_count,
                        const struct meanwhile *meanwhile, const struct line **lines, size_t *count)
{
    struct line *found = engine->shared->found;
    while (engine->found_count)
        found[--engine->found_count].changed = 0;
    struct run table[ENGINE_MOST_RUNS] = {0};
    size_t longest = 0;
    for (unsigned i = 0; i < run_count; i++) {
        table[i] = runs[i];
        longest = MAX(longest, runs[i].size / LINE_SIZE);
    }
    unsigned capacity = ENGINE_MOST_LINES;
    uint64_t hold = meanwhile ? (uint64_t)engine->shared->hold : 0;
    uint64_t counter = engine->counters + engine->turn * sizeof(uint32_t);
    engine->turn ^= 1;
    uint64_t next_counter = engine->counters + engine->turn * sizeof(uint32_t);
    void *arguments[] = {table, &run_count, &capacity, &found, &counter, &next_counter, &hold};
    CUresult result =
        run_kernel(engine, engine->compare, MIN(longest, (size_t)engine->most_blocks * THREADS), arguments, meanwhile);
    while (found[engine->found_count].changed)
        engine->found_count++;
    *lines = found;
    *count = engine->found_count;
    return result;
}

struct patch *engine_patches(struct engine *engine)
{
    return engine->shared->patches;
}

CUresult engine_patch(struct engine *engine, unsigned count, bool only_touch, uint64_t *conflict)
{
    uint64_t patches = (uint64_t)engine->shared->patches, report = (uint64_t)&engine->shared->conflict;
    void *arguments[] = {&patches, &count, &report, &(unsigned){only_touch}};
    CUresult result = run_kernel(engine, engine->patch, (size_t)count * LINE_SIZE / sizeof(uint64_t), arguments, NULL);
    uint64_t found = atomic_exchange(&engine->shared->conflict, 0);
    *conflict = found ? found : *conflict;
    return result;
}

CUresult engine_clear(struct engine *engine, uint64_t address, size_t size)
{
    if (!size)
        return CUDA_SUCCESS;
    CUcontext before = context_enter(engine->context);
    CUresult result = driver.cuMemsetD8Async(address, 0, size, engine->stream);
    if (!result)
        result = driver.cuStreamSynchronize(engine->stream);
    context_enter(before);
    return result;
}
