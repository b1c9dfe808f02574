#include "client/entry.h"

#include "base/log.h"
#include "client/nccl/host.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "generated/client.h"
#include "wire/oldest_driver.h"

CUresult entry_refuse(atomic_flag *said, const char *name, const char *reason)
{
    if (!atomic_flag_test_and_set(said))
        log_warn("%s is not supported: %s.", name, reason);
    return entry_leave(name, CUDA_ERROR_NOT_SUPPORTED);
}

static size_t first_procedure(const char *name)
{
    size_t low = 0, high = entry_procedure_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(entry_procedures[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A program learns from a missing entry point that the driver is too old for it, and takes another way. The servers are
 * only asked about functions that a driver may lack. */
static bool is_offered(const struct entry_procedure *variant)
{
    int version = 0;
    return variant->version <= OLDEST_DRIVER || variant->emulated ||
           (client_cuDriverGetVersion(&version) == CUDA_SUCCESS && variant->version <= version);
}

CUresult client_cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult *symbolStatus)
{
    if (!symbol || !pfn || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    /* An NCCL that shares its runtime with the program calls no cuInit, but it starts by asking for functions. */
    nccl_follow_servers();
    bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    const struct entry_procedure *best = NULL;
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (size_t i = first_procedure(symbol); i < entry_procedure_count; i++) {
        const struct entry_procedure *variant = &entry_procedures[i];
        if (strcmp(variant->name, symbol) != 0)
            break;
        status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (variant->version <= cudaVersion && variant->per_thread <= per_thread &&
            (!best || variant->per_thread > best->per_thread))
            best = variant;
    }
    /* An older variant would not do: it has another signature than the one that was asked for. */
    if (best && !is_offered(best)) {
        best = NULL;
        status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    if (!best && *symbol)
        log_debug("the program asks for %s of CUDA %d, which is not offered here", symbol, cudaVersion);
    *pfn = best ? best->address : NULL;
    if (symbolStatus)
        *symbolStatus = best ? CU_GET_PROC_ADDRESS_SUCCESS : status;
    return CUDA_SUCCESS;
}

CUresult client_cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags)
{
    CUresult result = client_cuGetProcAddress_v2(symbol, pfn, cudaVersion, flags, NULL);
    return result || *pfn ? result : CUDA_ERROR_NOT_FOUND;
}

CUresult client_cuGetErrorName(CUresult error, const char **pStr)
{
    if (!pStr)
        return CUDA_ERROR_INVALID_VALUE;
    *pStr = wire_error_name(error);
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The text comes from the server's driver. With no session, the error's name is given instead. */
CUresult client_cuGetErrorString(CUresult error, const char **pStr)
{
    static const char *_Atomic known[CUDA_ERROR_UNKNOWN + 1];
    CUresult result = client_cuGetErrorName(error, pStr);
    if (result)
        return result;
    if (known[error])
        *pStr = known[error];
    else if (session_ready) {
        (void)remote_cuGetErrorString_with(OPTIONS(.mode = MODE_WAIT, .internal = true), error, pStr);
        known[error] = *pStr;
    }
    return CUDA_SUCCESS;
}

CUresult client_cuProfilerStart(void)
{
    CUresult result = remote_cuProfilerStart();
    if (!result)
        stats_begin_region();
    return result;
}

CUresult client_cuProfilerStop(void)
{
    stats_end_region();
    return remote_cuProfilerStop();
}
