#include "worker/sync/gate.h"

#include "wire/address.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"

/* Each word holds the last gate that was opened in it. The numbers wrap as cuStreamWaitValue32 expects. */
static _Alignas(ADDRESS_PAGE) _Atomic uint32_t words[YD_GATES];

void gate_open(uint32_t gate)
{
    words[gate % YD_GATES] = gate;
}

/* The words are registered with the driver on demand. A registration ends with the context that made it, so each use
 * checks for one. */
static CUresult find_words(CUcontext context, CUdeviceptr *address)
{
    CUcontext before = context_enter(context);
    driver_probing = true;
    CUresult result = driver.cuMemHostGetDevicePointer_v2(address, words, 0);
    driver_probing = false;
    if (result == CUDA_ERROR_INVALID_VALUE) {
        result = driver.cuMemHostRegister_v2(words, sizeof words,
                                             CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
        result = result ? result : driver.cuMemHostGetDevicePointer_v2(address, words, 0);
    }
    context_enter(before);
    return result;
}

bool gate_is_open(uint32_t gate)
{
    return (int32_t)(words[gate % YD_GATES] - gate) >= 0;
}

CUresult gate_hold_stream(CUcontext context, CUstream stream, uint32_t gate)
{
    CUdeviceptr address;
    CUresult result = find_words(context, &address);
    return result ? result
                  : driver.cuStreamWaitValue32_v2(stream, address + gate % YD_GATES * sizeof *words, gate,
                                                  CU_STREAM_WAIT_VALUE_GEQ);
}

uint32_t gate_last_opened(unsigned word)
{
    return words[word];
}
