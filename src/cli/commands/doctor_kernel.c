/* The part of `yonder doctor` that runs under a lease and uses CUDA as any program would. */
#include "base/log.h"
#include "base/os/dynamic.h"
#include "cli/commands/commands.h"
#include "cli/commands/doctor.h"
#include "cli/probe/link_probe.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>

enum { THREADS = 256, BLOCKS = 1024, WORDS = THREADS * BLOCKS };

static const double slow_round_trip = 500e-6;

/* words[i] = words[i] * 3 + i */
static const char kernel[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                             ".visible .entry mix(.param .u64 words)\n{\n"
                             "    .reg .b32 %r<5>;\n    .reg .b64 %rd<2>;\n"
                             "    mov.u32 %r0, %ctaid.x;\n    mov.u32 %r1, %ntid.x;\n    mov.u32 %r2, %tid.x;\n"
                             "    mad.lo.u32 %r3, %r0, %r1, %r2;\n"
                             "    ld.param.u64 %rd0, [words];\n    cvta.to.global.u64 %rd0, %rd0;\n"
                             "    mul.wide.u32 %rd1, %r3, 4;\n    add.u64 %rd0, %rd0, %rd1;\n"
                             "    ld.global.u32 %r4, [%rd0];\n    mad.lo.u32 %r4, %r4, 3, %r3;\n"
                             "    st.global.u32 [%rd0], %r4;\n    ret;\n}\n";

#define CALL(name, ...) succeeded(library, #name, DYNAMIC_CALL(library, CUDA_ERROR_NOT_FOUND, name, __VA_ARGS__))

static const char *advice_for(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return "The device is full. See who has its memory with \"yonder status\", or nvidia-smi on the server.";
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
        return "Check CUDA_VISIBLE_DEVICES, here and in the server's environment. Here it counts the lease's devices.";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        return "The server's driver was upgraded while it was loaded. Restart that machine.";
    default:
        return "See the server's log, and nvidia-smi there.";
    }
}

static bool succeeded(void *library, const char *call, CUresult result)
{
    const char *name = "an unknown error";
    if (result == CUDA_SUCCESS)
        return true;
    (void)DYNAMIC_CALL(library, CUDA_ERROR_NOT_FOUND, cuGetErrorName, result, &name);
    return doctor_say(FINDING_FAILED, "kernel", "%s gave %s. %s", call, name, advice_for(result));
}

static bool check_latency(void)
{
    struct link_probe *probe = link_probe_create(LINK_ROLE_PROBE);
    double seconds = probe ? link_probe_round_trip(probe) : -1;
    if (seconds >= 0)
        doctor_say(seconds < slow_round_trip ? FINDING_OK : FINDING_WARNING, "latency", "%.0f us to %s over %s%s",
                   seconds * 1e6, link_server_name(link_probe_link(probe)), link_transport_name(link_probe_link(probe)),
                   seconds < slow_round_trip ? ""
                                             : ". Programs that wait often will be slow. Use a nearer server, or "
                                               "leave a core free at each end.");
    link_probe_destroy(probe);
    return seconds >= 0;
}

static bool check_version(void *library)
{
    int version = 0;
    if (!CALL(cuDriverGetVersion, &version))
        return false;
    if (version / 1000 >= CUDA_VERSION / 1000)
        return doctor_say(FINDING_OK, "cuda", "programs see a driver for CUDA %d.%d", version / 1000,
                          version % 1000 / 10);
    return doctor_say(FINDING_WARNING, "cuda",
                      "the server's driver is for CUDA %d.%d. Upgrade it to run programs built with CUDA %d.",
                      version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
}

static bool check_kernel(void *library, CUdevice device)
{
    static uint32_t words[WORDS];
    char name[128] = "";
    CUcontext context;
    CUmodule module;
    CUfunction function;
    CUdeviceptr memory;
    for (uint32_t i = 0; i < WORDS; i++)
        words[i] = i * i;
    if (!(CALL(cuDeviceGetName, name, sizeof name - 1, device) && CALL(cuDevicePrimaryCtxRetain, &context, device) &&
          CALL(cuCtxSetCurrent, context) && CALL(cuModuleLoadData, &module, kernel) &&
          CALL(cuModuleGetFunction, &function, module, "mix") && CALL(cuMemAlloc, &memory, sizeof words) &&
          CALL(cuMemcpyHtoD, memory, words, sizeof words) &&
          CALL(cuLaunchKernel, function, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, (void *[]){&memory}, NULL) &&
          CALL(cuMemcpyDtoH, words, memory, sizeof words)))
        return false;
    for (uint32_t i = 0; i < WORDS; i++)
        if (words[i] != i * i * 3 + i)
            return doctor_say(FINDING_FAILED, "kernel",
                              "a wrong result in word %u on %s. Do not use this server; report the fault.", i, name);
    return doctor_say(FINDING_OK, "kernel", "the right result on %s", name);
}

int doctor_examine(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    Dl_info where;
    if (!library || !dladdr(dlsym(library, "cuInit"), &where)) {
        const char *cause = dlerror();
        doctor_say(FINDING_FAILED, "libcuda", "cannot load it: %s. Check LD_PRELOAD, or install Yonder again.",
                   cause ? cause : "it has no cuInit");
        return EXIT_FAILURE;
    }
    int count = 0;
    bool sound = doctor_judge_library("a program", where.dli_fname) && check_latency() && CALL(cuInit, 0) &&
                 check_version(library) && CALL(cuDeviceGetCount, &count);
    for (CUdevice device = 0; device < count && sound; device++)
        sound = check_kernel(library, device);
    return sound && doctor_check_runtimes() ? EXIT_SUCCESS : EXIT_FAILURE;
}
