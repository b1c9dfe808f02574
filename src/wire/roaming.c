#include "wire/roaming.h"

#include <stdio.h>

enum reach { HOME_ONLY, CARRIED, ANYWHERE };

#define C(name) [OP_##name] = CARRIED
#define A(name) [OP_##name] = ANYWHERE

// clang-format off
static const uint8_t reaches[OP_LIMIT] = {
    /* Only the GPU can say whether these succeed, and what they answer. A move checks that the CPU device agrees. */
    C(ydStart), C(ydChoose), C(ydForwardLogs), C(ydOpenArena), C(ydMapChunk), C(ydMapCovered),
    C(cuCtxCreate_v4), C(cuDevicePrimaryCtxSetFlags_v2), C(cuCtxSetFlags), C(cuCtxSetLimit), C(cuCtxSetCacheConfig),
    C(cuCtxSetSharedMemConfig),
    C(ydLoadModule), C(ydLoadLibrary), C(ydGetKernel), C(ydBindKernel), C(ydLoadKernel), C(cuFuncLoad),
    C(cuLibraryGetKernel), C(cuLibraryGetModule), C(cuLibraryEnumerateKernels), C(cuModuleGetFunction),
    C(cuModuleEnumerateFunctions), C(cuKernelGetFunction), C(ydDescribeFunction), C(ydMeetFunction),
    C(cuFuncSetAttribute), C(cuFuncSetCacheConfig), C(cuFuncSetSharedMemConfig), C(cuKernelSetAttribute),
    C(cuKernelSetCacheConfig),

    A(cuGetErrorString), A(cuProfilerStart), A(cuProfilerStop),
    A(cuDevicePrimaryCtxRetain), A(cuDevicePrimaryCtxRelease_v2), A(cuDevicePrimaryCtxReset_v2), A(cuCtxDestroy_v2),
    A(cuCtxGetId), A(cuModuleUnload), A(cuLibraryUnload), A(cuFuncGetModule), A(cuKernelGetLibrary),

    A(cuStreamCreateWithPriority), A(cuStreamDestroy_v2), A(cuStreamGetId), A(cuStreamGetFlags), A(cuStreamGetCtx),
    A(cuStreamGetCtx_v2), A(cuStreamGetDevice), A(cuStreamIsCapturing), A(cuStreamWaitEvent), A(ydLaunchHost),
    A(cuEventCreate), A(cuEventDestroy_v2), A(ydRecordEvent), A(cuEventElapsedTime_v2),
    A(cuCtxSynchronize), A(cuStreamSynchronize), A(cuStreamQuery), A(cuEventSynchronize), A(cuEventQuery),
    A(ydWaitContext), A(ydWaitStream), A(ydWaitEvent), A(ydWaitAndSurvey), A(ydQueryStream), A(ydSettle),
    A(ydMarkStream), A(ydWatchStream),

    A(ydMemset), A(ydUploadInline), A(ydUpload), A(ydUploadPiece), A(ydRevokeGuesses), A(ydDownload),
    A(ydStreamDownload), A(cuMemcpyAsync), A(cuMemcpyHtoDAsync_v2), A(cuMemcpyDtoHAsync_v2), A(cuMemcpyDtoDAsync_v2),
    A(cuMemcpy3DAsync_v2),

    /* The client chooses all these addresses, and none of them takes memory that the GPU might lack. */
    A(ydUnmapChunk), A(ydAwaitUnmapped), A(ydDropReserve),
    A(ydChargePinned), A(ydRefundPinned), A(ydMirror), A(ydUnmirror), A(ydAwaitUpdates),
};
// clang-format on

/* The client posts a launch only if the GPU has accepted one like it, and a move checks that the CPU device's limits
 * for each kernel are no lower. That leaves the launches which depend on the device's size or features. */
static bool is_plain_launch(const uint64_t *arguments)
{
    enum { CONFIG = 0, FLAGS = 4 };
    const CUlaunchConfig *config = (const CUlaunchConfig *)arguments[CONFIG];
    return !config->numAttrs && !(arguments[FLAGS] & YD_LAUNCH_COOPERATIVE);
}

bool roaming_runs_anywhere(enum opcode opcode, const uint64_t *arguments, bool is_posted)
{
    return opcode == OP_ydLaunch ? is_posted && is_plain_launch(arguments) : reaches[opcode] == ANYWHERE;
}

bool roaming_carries(enum opcode opcode)
{
    return reaches[opcode] != HOME_ONLY;
}

void roaming_describe_need(uint64_t opcode, char *text, size_t capacity)
{
    const char *name = opcode < OP_LIMIT ? wire_calls[opcode].name : NULL;
    if (opcode == OP_ydMapChunk || opcode == OP_ydMapCovered)
        snprintf(text, capacity, "it needs more device memory");
    else if (opcode == OP_ydLaunch)
        snprintf(text, capacity, "it makes a launch that only the GPU can accept");
    else if (opcode == OP_ydLoadModule || opcode == OP_ydLoadLibrary || opcode == OP_ydGetKernel)
        snprintf(text, capacity, "it loads code");
    else
        snprintf(text, capacity, "only that can answer its call %s", name ? name : "?");
}
