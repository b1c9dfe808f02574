#include "worker/checkpoint/history.h"

#include "worker/core/driver.h"

#include <stdatomic.h>

static const char MANAGED[] = "managed memory", SHARED[] = "memory or events that processes can share";

static struct driver plain;
static bool is_kept;
static const char *_Atomic obstacle;
static atomic_uint own_contexts;

static CUresult note(const char *cause, CUresult result)
{
    if (!result && cause)
        obstacle = cause;
    return result;
}

/* Defines watched_NAME, after whose success `cause` is an obstacle. */
#define WATCH(name, cause, parameters, ...)                                                                            \
    static CUresult watched_##name parameters                                                                          \
    {                                                                                                                  \
        return note(cause, plain.name(__VA_ARGS__));                                                                   \
    }

/* clang-format off */
WATCH(cuMemAllocManaged, MANAGED, (CUdeviceptr *address, size_t size, unsigned flags), address, size, flags)
WATCH(cuLibraryGetManaged, MANAGED, (CUdeviceptr *address, size_t *size, CUlibrary library, const char *name),
      address, size, library, name)
WATCH(cuIpcGetMemHandle, SHARED, (CUipcMemHandle *handle, CUdeviceptr address), handle, address)
WATCH(cuIpcOpenMemHandle_v2, SHARED, (CUdeviceptr *address, CUipcMemHandle handle, unsigned flags),
      address, handle, flags)
WATCH(cuIpcOpenEventHandle, SHARED, (CUevent *event, CUipcEventHandle handle), event, handle)
WATCH(cuEventCreate, flags & CU_EVENT_INTERPROCESS ? SHARED : NULL, (CUevent *event, unsigned flags), event, flags)
WATCH(cuMemExportToShareableHandle, SHARED,
      (void *handle, CUmemGenericAllocationHandle memory, CUmemAllocationHandleType type, unsigned long long flags),
      handle, memory, type, flags)
WATCH(cuMemImportFromShareableHandle, SHARED,
      (CUmemGenericAllocationHandle *memory, void *handle, CUmemAllocationHandleType type), memory, handle, type)
WATCH(cuMemPoolImportFromShareableHandle, SHARED,
      (CUmemoryPool *pool, void *handle, CUmemAllocationHandleType type, unsigned long long flags),
      pool, handle, type, flags)
WATCH(cuMemPoolCreate, properties && properties->handleTypes ? SHARED : NULL,
      (CUmemoryPool *pool, const CUmemPoolProps *properties), pool, properties)
/* clang-format on */

/* A driver that has the checkpoint makes the client's contexts with a later version of this function. */
static CUresult watched_cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    CUresult result = plain.cuCtxCreate_v2(context, flags, device);
    own_contexts += !result;
    return result;
}

#define INSTALL(name) (driver.name = DRIVER_HAS(name) ? watched_##name : driver.name)

void history_init(void)
{
    is_kept = true;
    plain = driver;
    INSTALL(cuMemAllocManaged);
    INSTALL(cuLibraryGetManaged);
    INSTALL(cuIpcGetMemHandle);
    INSTALL(cuIpcOpenMemHandle_v2);
    INSTALL(cuIpcOpenEventHandle);
    INSTALL(cuEventCreate);
    INSTALL(cuMemExportToShareableHandle);
    INSTALL(cuMemImportFromShareableHandle);
    INSTALL(cuMemPoolImportFromShareableHandle);
    INSTALL(cuMemPoolCreate);
    INSTALL(cuCtxCreate_v2);
}

bool history_is_kept(void)
{
    return is_kept;
}

const char *history_obstacle(void)
{
    return obstacle;
}

unsigned history_own_contexts(void)
{
    return own_contexts;
}
