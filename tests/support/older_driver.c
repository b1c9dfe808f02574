/* The source of older_driver.py's stand-in. It forwards the functions that FORWARDED lists to the CPU device.
 *
 * Like NVIDIA's driver it reads its variables in cuInit. So that tests can see them, the device's name lists them. It
 * also logs the failures of two functions. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifndef FORWARDED
#define FORWARDED
#define VERSION CUDA_VERSION
#define CPU_DRIVER ""
#endif

extern char **environ;

#define X(name)                                                                                                        \
    __attribute__((used)) static void *to_##name;                                                                      \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ": jmp *to_" #name "(%rip)");
FORWARDED
#undef X

static void *device;
static char variables[1024];
static CUlogsCallback logger;

__attribute__((constructor)) static void load(void)
{
    device = dlopen(CPU_DRIVER, RTLD_NOW);
#define X(name) to_##name = dlsym(device, #name);
    FORWARDED
}

CUresult cuDriverGetVersion(int *version)
{
    *version = VERSION;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    if (!*variables) {
        size_t used = (size_t)snprintf(variables, sizeof variables, "older");
        for (char **entry = environ; *entry && used < sizeof variables; entry++)
            if (strncmp(*entry, "CUDA_", strlen("CUDA_")) == 0)
                used += (size_t)snprintf(variables + used, sizeof variables - used, " %s", *entry);
    }
    return ((__typeof__(&cuInit))dlsym(device, "cuInit"))(flags);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal)
{
    (void)ordinal;
    snprintf(name, (size_t)length, "%s", variables);
    return CUDA_SUCCESS;
}

/* The CPU device has only the newer variants of these two. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return ((__typeof__(&cuEventElapsedTime))dlsym(device, "cuEventElapsedTime_v2"))(milliseconds, start, end);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice ordinal)
{
    return ((__typeof__(&cuCtxCreate_v4))dlsym(device, "cuCtxCreate_v4"))(context, NULL, flags, ordinal);
}

#if VERSION >= 12090
CUresult cuLogsRegisterCallback(CUlogsCallback callback, void *data, CUlogsCallbackHandle *handle)
{
    (void)data;
    logger = callback;
    *handle = (CUlogsCallbackHandle)&logger;
    return CUDA_SUCCESS;
}
#endif

static CUresult logged(CUresult result, char *message)
{
    if (result && logger)
        logger(NULL, CU_LOG_LEVEL_ERROR, message, strlen(message));
    return result;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    __typeof__(&cuFuncGetParamInfo) real = dlsym(device, "cuFuncGetParamInfo");
    return logged(real(function, index, offset, size), "no such parameter");
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    __typeof__(&cuMemAlloc_v2) real = dlsym(device, "cuMemAlloc_v2");
    return logged(real(address, size), "the allocation failed");
}
