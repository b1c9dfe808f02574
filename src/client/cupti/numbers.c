#include "client/cupti/numbers.h"

#include "base/map.h"
#include "profile/cupti.h"

#include <link.h>
#include <pthread.h>

/* The client never sees a call of the runtime's, only the call of the driver's that does its work. */
static const struct {
    const char *runtime, *driver[4];
} counterparts[] = {
    {"cudaLaunchKernel_v7000", {"cuLaunchKernel"}},
    {"cudaLaunchKernelExC_v11060", {"cuLaunchKernelEx"}},
    {"cudaLaunchCooperativeKernel_v9000", {"cuLaunchCooperativeKernel"}},
    {"cudaGraphLaunch_v10000", {"cuGraphLaunch"}},
    {"cudaMemcpy_v3020", {"cuMemcpy", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cuMemcpyDtoD_v2"}},
    {"cudaMemcpyAsync_v3020",
     {"cuMemcpyAsync", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"}},
    {"cudaMemset_v3020", {"cuMemsetD8_v2"}},
    {"cudaMemsetAsync_v3020", {"cuMemsetD8Async"}},
    {"cudaStreamSynchronize_v3020", {"cuStreamSynchronize"}},
    {"cudaDeviceSynchronize_v3020", {"cuCtxSynchronize", "cuCtxSynchronize_v2"}},
    {"cudaEventSynchronize_v3020", {"cuEventSynchronize"}},
    {"cudaEventRecord_v3020", {"cuEventRecord"}},
    {"cudaEventRecordWithFlags_v11010", {"cuEventRecordWithFlags"}},
    {"cudaStreamWaitEvent_v3020", {"cuStreamWaitEvent"}},
    {"cudaMalloc_v3020", {"cuMemAlloc_v2"}},
    {"cudaFree_v3020", {"cuMemFree_v2"}},
    {"cudaHostAlloc_v3020", {"cuMemHostAlloc"}},
    {"cudaFreeHost_v3020", {"cuMemFreeHost"}},
};

/* These do not change once numbers_init has returned. */
static struct map driver_numbers, runtime_numbers; /* by the hash of the driver's name */
static struct span runtime_code;

static callback_namer *_Atomic source;

void numbers_set_source(callback_namer *namer)
{
    source = namer;
}

static const char *name_of(enum cupti_domain domain, uint32_t number)
{
    const char *name = NULL;
    return source && source(domain, number, &name) == CUPTI_OK ? name : NULL;
}

static uint64_t hash_of(const char *name)
{
    return hash_bytes(0, name, strlen(name));
}

static void note_runtime_call(const char *name, uint32_t number)
{
    for (size_t i = 0; i < sizeof counterparts / sizeof *counterparts; i++)
        for (int j = 0; strcmp(name, counterparts[i].runtime) == 0 && j < 4 && counterparts[i].driver[j]; j++)
            map_put(&runtime_numbers, hash_of(counterparts[i].driver[j]), number);
}

static int find_runtime(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (int i = 0; strncmp(basename(info->dlpi_name), "libcudart", 9) == 0 && i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == PT_LOAD && info->dlpi_phdr[i].p_flags & PF_X)
            runtime_code = (struct span){info->dlpi_addr + info->dlpi_phdr[i].p_vaddr, info->dlpi_phdr[i].p_memsz};
    return runtime_code.size != 0;
}

static void learn(void)
{
    for (uint32_t number = 1; number < NUMBERS_LIMIT; number++) {
        const char *name = name_of(CUPTI_DRIVER, number);
        if (name)
            map_put(&driver_numbers, hash_of(name), number);
        if ((name = name_of(CUPTI_RUNTIME, number)))
            note_runtime_call(name, number);
    }
    dl_iterate_phdr(find_runtime, NULL);
}

void numbers_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, learn);
}

uint32_t numbers_of_driver_call(const struct observed_call *call)
{
    return (uint32_t)map_get(&driver_numbers, hash_of(call->name));
}

uint32_t numbers_of_runtime_call(const struct observed_call *call)
{
    bool from_runtime = (uint64_t)call->caller - runtime_code.start < runtime_code.size;
    return from_runtime ? (uint32_t)map_get(&runtime_numbers, hash_of(call->name)) : 0;
}
