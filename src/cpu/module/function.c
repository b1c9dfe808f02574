#include "cpu/module/function.h"

#include "cpu/core/context.h"
#include "cpu/core/device.h"
#include "cpu/module/library.h"

/* The number that is reported, since a CPU has no such limit. It is low enough that registers never limit a block's
 * size. */
enum { REGISTERS_PER_THREAD = 32 };

struct description {
    const struct ptx_kernel *kernel;
    struct function_settings *settings;
    struct function_settings effective;
};

static struct function_settings effective_settings(CUfunction function)
{
    struct function_settings settings = function->settings;
    if (function->origin && settings.max_dynamic_shared < 0)
        settings.max_dynamic_shared = function->origin->settings.max_dynamic_shared;
    if (function->origin && settings.carveout < 0)
        settings.carveout = function->origin->settings.carveout;
    return settings;
}

static CUresult describe(void *handle, struct description *description)
{
    CUfunction function = handle;
    CUkernel kernel = handle;
    if (object_is(handle, OBJECT_FUNCTION))
        *description = (struct description){function->kernel, &function->settings, effective_settings(function)};
    else if (object_is(handle, OBJECT_KERNEL))
        *description = (struct description){kernel->kernel, &kernel->settings, kernel->settings};
    else
        return CUDA_ERROR_INVALID_HANDLE;
    return CUDA_SUCCESS;
}

CUresult function_get(void *handle, CUcontext context, CUfunction *function)
{
    if (object_is(handle, OBJECT_FUNCTION)) {
        *function = handle;
        return CUDA_SUCCESS;
    }
    if (!object_is(handle, OBJECT_KERNEL))
        return CUDA_ERROR_INVALID_HANDLE;
    CUkernel kernel = handle;
    CUmodule module;
    TRY(context_get(context, &context));
    TRY(library_module(kernel->library, context, &module));
    *function = &module->functions[kernel->index];
    return CUDA_SUCCESS;
}

CUresult function_prepare(CUfunction function)
{
    if (function->prepared)
        return CUDA_SUCCESS;
    struct code *code = function->module->code;
    struct ptx_kernel *kernel = function->kernel;
    struct ptx_error error;
    code->references++;
    pthread_mutex_unlock(&driver_lock);
    CUresult result = ptx_kernel_prepare(kernel, &error);
    pthread_mutex_lock(&driver_lock);
    if (result != CUDA_SUCCESS)
        driver_report(error.text);
    else if (object_is(function, OBJECT_FUNCTION) && function->kernel == kernel)
        function->prepared = true;
    else
        result = CUDA_ERROR_INVALID_HANDLE;
    code_release(code);
    return result;
}

static unsigned max_dynamic_shared(const struct ptx_kernel *kernel, struct function_settings settings)
{
    if (settings.max_dynamic_shared >= 0)
        return (unsigned)settings.max_dynamic_shared;
    return kernel->shared_bytes < DEVICE_SHARED_PER_BLOCK ? DEVICE_SHARED_PER_BLOCK - kernel->shared_bytes : 0;
}

unsigned function_max_dynamic_shared(CUfunction function)
{
    return max_dynamic_shared(function->kernel, effective_settings(function));
}

static CUresult get_attribute(void *handle, CUfunction_attribute attribute, int *value)
{
    DRIVER_ENTER();
    struct description about;
    TRY(describe(handle, &about));
    REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX);
    const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = (int)about.kernel->max_threads,
        [CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = (int)about.kernel->shared_bytes,
        [CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES] = (int)about.kernel->const_bytes,
        [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = (int)about.kernel->local_bytes,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = REGISTERS_PER_THREAD,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = (int)about.kernel->target_sm,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = PTX_DEVICE_SM,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = (int)max_dynamic_shared(about.kernel, about.effective),
        [CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = about.effective.carveout,
    };
    *value = values[attribute];
    return CUDA_SUCCESS;
}

static CUresult set_attribute(void *handle, CUfunction_attribute attribute, int value)
{
    DRIVER_ENTER();
    struct description about;
    TRY(describe(handle, &about));
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        REQUIRE(value >= 0 && (size_t)value + about.kernel->shared_bytes <= DEVICE_SHARED_PER_CORE);
        about.settings->max_dynamic_shared = value;
    } else {
        REQUIRE(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 && value <= 100);
        about.settings->carveout = value;
    }
    return CUDA_SUCCESS;
}

/* Only checks its arguments: the preference is about a cache that this device does not have. */
static CUresult set_cache_config(void *handle, CUfunc_cache config)
{
    DRIVER_ENTER();
    REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    return describe(handle, &(struct description){0});
}

static CUresult get_name(void *handle, const char **name)
{
    DRIVER_ENTER();
    struct description about;
    REQUIRE(name && describe(handle, &about) == CUDA_SUCCESS);
    *name = about.kernel->name;
    return CUDA_SUCCESS;
}

static CUresult get_param_info(void *handle, size_t index, size_t *offset, size_t *size)
{
    DRIVER_ENTER();
    struct description about;
    TRY(describe(handle, &about));
    REQUIRE(offset && index < about.kernel->param_count);
    *offset = about.kernel->params[index].offset;
    if (size)
        *size = about.kernel->params[index].size;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    return get_attribute(function, attribute, value);
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device)
{
    TRY(device_check(device));
    return get_attribute(kernel, attribute, value);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    return set_attribute(function, attribute, value);
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device)
{
    TRY(device_check(device));
    return set_attribute(kernel, attribute, value);
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config)
{
    return set_cache_config(function, config);
}

CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice device)
{
    TRY(device_check(device));
    return set_cache_config(kernel, config);
}

CUresult cuFuncSetSharedMemConfig(CUfunction function, CUsharedconfig config)
{
    REQUIRE(config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
    return set_cache_config(function, CU_FUNC_CACHE_PREFER_NONE);
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
    return get_name(function, name);
}

CUresult cuKernelGetName(const char **name, CUkernel kernel)
{
    return get_name(kernel, name);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    if (context_current())
        TRY(context_current()->error);
    return get_param_info(function, index, offset, size);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size)
{
    return get_param_info(kernel, index, offset, size);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    DRIVER_ENTER();
    if (!object_is(kernel, OBJECT_KERNEL))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(function);
    return function_get(kernel, NULL, function);
}

/* DRIVER_ENTER for a call that takes a function. Replaces a kernel's handle by its function in the current context. */
#define FUNCTION_ENTER(function)                                                                                       \
    DRIVER_ENTER();                                                                                                    \
    TRY(function_get(function, NULL, &(function)))

CUresult cuFuncGetModule(CUmodule *module, CUfunction function)
{
    FUNCTION_ENTER(function);
    REQUIRE(module);
    *module = function->module;
    return CUDA_SUCCESS;
}

CUresult cuFuncIsLoaded(CUfunctionLoadingState *state, CUfunction function)
{
    FUNCTION_ENTER(function);
    REQUIRE(state);
    *state = function->prepared ? CU_FUNCTION_LOADING_STATE_LOADED : CU_FUNCTION_LOADING_STATE_UNLOADED;
    return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function)
{
    FUNCTION_ENTER(function);
    return function_prepare(function);
}

/* Occupancy follows a GPU's limits, so that programs choose the launch shapes that they were written for. On this
 * device its only effect is to limit the blocks of a cooperative launch. */
unsigned function_blocks_per_core(CUfunction function, size_t threads, size_t dynamic_shared)
{
    if (!threads || threads > function->kernel->max_threads || dynamic_shared > function_max_dynamic_shared(function))
        return 0;
    size_t blocks = DEVICE_THREADS_PER_CORE / round_up(threads, PTX_WARP_SIZE);
    size_t shared = function->kernel->shared_bytes + dynamic_shared;
    if (shared && DEVICE_SHARED_PER_CORE / shared < blocks)
        blocks = DEVICE_SHARED_PER_CORE / shared;
    return blocks < DEVICE_BLOCKS_PER_CORE ? (unsigned)blocks : DEVICE_BLOCKS_PER_CORE;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function, int threads,
                                                              size_t dynamic_shared, unsigned flags)
{
    FUNCTION_ENTER(function);
    REQUIRE(blocks && threads > 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
    *blocks = (int)function_blocks_per_core(function, (size_t)threads, dynamic_shared);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared)
{
    return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, dynamic_shared, 0);
}

/* Does not hold the lock, because it calls the program's function `shared_for`. */
CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *block, CUfunction function,
                                                   CUoccupancyB2DSize shared_for, size_t dynamic_shared, int limit,
                                                   unsigned flags)
{
    int most;
    TRY(get_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &most));
    REQUIRE(grid && block && limit >= 0);
    if (limit && limit < most)
        most = limit;
    int best_blocks = 0, best_threads = 0;
    for (int threads = most; threads > 0; threads = (threads - 1) / PTX_WARP_SIZE * PTX_WARP_SIZE) {
        int blocks;
        size_t shared = shared_for ? shared_for(threads) : dynamic_shared;
        TRY(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, function, threads, shared, flags));
        if (blocks * threads > best_blocks * best_threads) {
            best_blocks = blocks;
            best_threads = threads;
        }
    }
    *grid = best_blocks * (int)ptx_core_count();
    *block = best_threads;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *block, CUfunction function, CUoccupancyB2DSize shared_for,
                                          size_t dynamic_shared, int limit)
{
    return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, shared_for, dynamic_shared, limit, 0);
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *dynamic_shared, CUfunction function, int blocks, int threads)
{
    FUNCTION_ENTER(function);
    REQUIRE(dynamic_shared && blocks > 0 && threads > 0);
    REQUIRE((unsigned)blocks <= function_blocks_per_core(function, (size_t)threads, 0));
    size_t room = DEVICE_SHARED_PER_CORE / (size_t)blocks - function->kernel->shared_bytes;
    size_t allowed = function_max_dynamic_shared(function);
    *dynamic_shared = room < allowed ? room : allowed;
    return CUDA_SUCCESS;
}
