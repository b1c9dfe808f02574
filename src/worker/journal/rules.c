#include "worker/journal/rules.h"

#include <pthread.h>

#define KEY(a) ARGUMENT_BIT(a)

static const char SHARES[] = "it shares virtual memory, a pool or memory outside the arena with another process";
static const char NETWORK[] = "NCCL has connected it to another rank";
static const char GREEN[] = "it has divided the device for green contexts";
static const char MULTICAST[] = "it uses multicast memory or the fabric's endpoints";

// clang-format off
#define NONE {EFFECT_NONE}
#define CAPTURED {EFFECT_CAPTURED}
#define ADDS {EFFECT_ADDS}
#define SETS(...) {EFFECT_SETS, __VA_ARGS__}
#define CLAIMS(kind, ...) {EFFECT_CLAIMS, .resource = RESOURCE_##kind, __VA_ARGS__}
#define FREES(kind, ...) {EFFECT_FREES, .resource = RESOURCE_##kind, .address = 1, __VA_ARGS__}
#define FOR_GOOD(why) {EFFECT_ONCE, OWNER_WORKER, .obstacle = (why)}

/* The calls for which infer() would be wrong or has no answer. */
static struct rule rules[OP_LIMIT] = {
    [OP_ydStart] = {EFFECT_ADDS, OWNER_WORKER},
    [OP_ydChoose] = {EFFECT_ADDS, OWNER_WORKER},
    [OP_ydForwardLogs] = {EFFECT_ONCE, OWNER_WORKER},
    [OP_ydWelcome] = NONE, [OP_ydDescribeDevice] = NONE, [OP_cuFlushGPUDirectRDMAWrites] = NONE,
    [OP_cuProfilerStart] = NONE, [OP_cuProfilerStop] = NONE, [OP_cuLogsCurrent] = NONE, [OP_cuLogsDumpToMemory] = NONE,
    [OP_ydStartTiming] = NONE, [OP_ydGatherRecords] = NONE, [OP_ydReadRecords] = NONE, [OP_ydPause] = NONE,
    [OP_ydJoinPeer] = NONE, /* after a move the client joins the workers again */
    [OP_ydListen] = FOR_GOOD(NETWORK), [OP_ydConnect] = FOR_GOOD(NETWORK),
    [OP_ydAttachMemory] = NONE, [OP_ydDisconnect] = NONE, [OP_ydAwaitFlags] = NONE,
    [OP_ydNamePeerGroup] = NONE, [OP_ydNoteRanks] = {EFFECT_ONCE, OWNER_WORKER},

    [OP_cuDevicePrimaryCtxRelease_v2] = {EFFECT_HANDLES},
    [OP_cuDevicePrimaryCtxReset_v2] = {EFFECT_HANDLES},
    [OP_cuDevicePrimaryCtxSetFlags_v2] = SETS(OWNER_WORKER, KEY(1)),
    [OP_cuCtxSetFlags] = SETS(), [OP_cuCtxSetCacheConfig] = SETS(), [OP_cuCtxSetSharedMemConfig] = SETS(),
    [OP_cuCtxSetLimit] = SETS(.key = KEY(1)),
    [OP_ydMakeHeap] = {EFFECT_ONCE, OWNER_CONTEXT},
    [OP_cuCtxEnablePeerAccess] = {EFFECT_ADDS, OWNER_CONTEXT},
    [OP_cuCtxDisablePeerAccess] = {EFFECT_ADDS, OWNER_CONTEXT},
    [OP_cuCtxGetId] = {EFFECT_IDENTIFIES, .answer = 2},
    [OP_cuCtxSynchronize] = NONE, [OP_ydWaitContext] = NONE, [OP_cuCtxResetPersistingL2Cache] = NONE,
    [OP_cuCtxRecordEvent] = NONE, [OP_cuCtxWaitEvent] = NONE,
    /* The program holds descriptions of the parts, which mean nothing to another process's driver. */
    [OP_cuDevSmResourceSplitByCount] = FOR_GOOD(GREEN), [OP_cuDevSmResourceSplit] = FOR_GOOD(GREEN),
    [OP_cuDevResourceGenerateDesc] = FOR_GOOD(GREEN),
    [OP_cuGreenCtxRecordEvent] = NONE, [OP_cuGreenCtxWaitEvent] = NONE,

    [OP_cuStreamCopyAttributes] = ADDS,
    [OP_cuStreamSetAttribute] = SETS(.key = KEY(2)),
    [OP_cuStreamGetId] = {EFFECT_IDENTIFIES, .key = KEY(1), .answer = 2},
    [OP_ydWaitStream] = NONE, [OP_ydQueryStream] = NONE, [OP_ydWaitAndSurvey] = NONE, [OP_ydSettle] = NONE,
    [OP_cuStreamSynchronize] = NONE, [OP_cuStreamQuery] = NONE, [OP_ydWatchStream] = NONE, [OP_ydRevokeGuesses] = NONE,
    [OP_cuEventQuery] = NONE, [OP_ydWaitEvent] = NONE, [OP_cuEventSynchronize] = NONE,
    [OP_cuEventElapsedTime_v2] = NONE,
    [OP_cuIpcGetEventHandle] = {EFFECT_ONCE, .token = 1},

    [OP_cuStreamBeginCapture_v2] = CAPTURED, [OP_cuStreamBeginCaptureToGraph] = CAPTURED,
    [OP_cuStreamBeginRecaptureToGraph] = CAPTURED, [OP_cuStreamUpdateCaptureDependencies_v2] = CAPTURED,
    [OP_cuStreamGetCaptureInfo_v3] = CAPTURED, [OP_cuStreamEndCapture] = CAPTURED, [OP_cuStreamIsCapturing] = NONE,

    [OP_cuModuleGetGlobal_v2] = {EFFECT_ONCE, .key = KEY_WHOLE, .answer = 1},
    [OP_cuLibraryGetGlobal] = {EFFECT_ONCE, .key = KEY_WHOLE, .answer = 1},
    [OP_cuLibraryGetManaged] = {EFFECT_ONCE, .key = KEY_WHOLE, .answer = 1},
    [OP_cuLibraryGetUnifiedFunction] = {EFFECT_ONCE, .key = KEY_WHOLE, .answer = 1},
    [OP_ydLinkAdd] = ADDS, [OP_ydLinkComplete] = ADDS,
    [OP_ydDescribeFunction] = {EFFECT_ONCE}, [OP_ydMeetFunction] = {EFFECT_ONCE},
    [OP_cuFuncLoad] = {EFFECT_ONCE}, [OP_ydLoadKernel] = {EFFECT_ONCE}, [OP_cuFuncIsLoaded] = NONE,
    [OP_cuKernelSetAttribute] = SETS(.key = KEY(1) | KEY(4)),
    [OP_cuKernelSetCacheConfig] = SETS(.key = KEY(3)),
    [OP_cuFuncSetAttribute] = SETS(.key = KEY(2)),
    [OP_cuFuncSetCacheConfig] = SETS(), [OP_cuFuncSetSharedMemConfig] = SETS(),
    [OP_cuFuncSetBlockShape] = SETS(), [OP_cuFuncSetSharedSize] = SETS(), [OP_cuParamSetSize] = SETS(),
    [OP_cuParamSeti] = SETS(.key = KEY(2)), [OP_cuParamSetf] = SETS(.key = KEY(2)),
    [OP_cuParamSetv] = SETS(.key = KEY(2) | KEY(4)), [OP_cuParamSetTexRef] = SETS(.key = KEY(2) | KEY(3)),

    [OP_ydAddNode] = {EFFECT_ADDS, .answer = 8}, /* the address, if it allocates */
    [OP_cuGraphDestroyNode] = ADDS, [OP_cuGraphKernelNodeCopyAttributes] = ADDS,
    [OP_cuGraphAddDependencies_v2] = ADDS, [OP_cuGraphRemoveDependencies_v2] = ADDS,
    [OP_cuGraphConditionalHandleCreate] = {EFFECT_ADDS, .answer = 1},
    [OP_ydSetNode] = SETS(.key = KEY(2)),
    [OP_cuGraphKernelNodeSetAttribute] = SETS(.key = KEY(1) | KEY(2)),
    [OP_cuGraphNodeSetEnabled] = SETS(.key = KEY(2)),
    [OP_cuGraphExecUpdate_v2] = SETS(),
    [OP_cuGraphGetId] = {EFFECT_IDENTIFIES, .key = KEY(1), .answer = 2},
    [OP_cuGraphExecGetId] = {EFFECT_IDENTIFIES, .answer = 2},
    [OP_cuGraphNodeGetToolsId] = {EFFECT_IDENTIFIES, .key = KEY(1), .answer = 2},
    [OP_ydDescribeGraph] = NONE, [OP_cuDeviceGraphMemTrim] = NONE, [OP_cuDeviceSetGraphMemAttribute] = NONE,
    [OP_ydCreateUserObject] = FOR_GOOD("it has given a graph a user object"),
    [OP_cuUserObjectRetain] = NONE, [OP_cuUserObjectRelease] = NONE,
    [OP_cuGraphRetainUserObject] = NONE, [OP_cuGraphReleaseUserObject] = NONE,

    [OP_ydOpenArena] = {EFFECT_ONCE, OWNER_WORKER, .answer = 1},
    [OP_ydMapChunk] = CLAIMS(CHUNK, .address = 1, .size = 2),
    [OP_ydMapCovered] = CLAIMS(CHUNK, .address = 1, .size = 2),
    [OP_ydImportChunk] = CLAIMS(CHUNK, .address = 1, .size = 2),
    [OP_ydExportChunk] = CLAIMS(EXPORT, .owner = OWNER_MEMORY, .address = 2, .token = 1),
    [OP_ydEndExport] = {EFFECT_FREES, .resource = RESOURCE_EXPORT, .token = 1},
    [OP_ydUnmapChunk] = FREES(CHUNK), [OP_ydAwaitUnmapped] = NONE, [OP_ydDropReserve] = NONE,
    [OP_cuMemAlloc_v2] = CLAIMS(PLAIN, .answer = 1, .size = 2),
    [OP_cuMemAllocPitch_v2] = CLAIMS(PLAIN, .answer = 1, .size = 4), /* that many rows */
    [OP_cuMemAllocManaged] = CLAIMS(PLAIN, .answer = 1, .size = 2),
    [OP_cuMemAllocAsync] = CLAIMS(POOLED, .answer = 1, .size = 2),
    [OP_cuMemAllocFromPoolAsync] = CLAIMS(POOLED, .answer = 1, .size = 2),
    [OP_cuMemFree_v2] = FREES(PLAIN), [OP_cuMemFreeAsync] = FREES(POOLED),
    [OP_cuIpcGetMemHandle] = {EFFECT_ONCE, OWNER_MEMORY, .address = 2, .obstacle = SHARES},
    /* The driver counts how often a handle is open. */
    [OP_cuIpcOpenMemHandle_v2] = FOR_GOOD(SHARES), [OP_cuIpcCloseMemHandle] = NONE,
    [OP_cuPointerSetAttribute] = SETS(OWNER_MEMORY, KEY(2), .address = 3),
    [OP_cuMemAdvise_v2] = SETS(OWNER_MEMORY, KEY_WHOLE, .address = 1),
    [OP_ydPointerAttributes] = NONE, [OP_ydAwaitUpdates] = NONE,
    [OP_ydMirror] = CLAIMS(MIRROR, .address = 2, .size = 3), [OP_ydUnmirror] = FREES(MIRROR),
    [OP_ydMirrorMapping] = FOR_GOOD("it has given the CPU access to virtual memory"),
    [OP_ydChargePinned] = CLAIMS(PINNED_CHARGE, .address = 1, .size = 2), [OP_ydRefundPinned] = FREES(PINNED_CHARGE),

    [OP_cuMemAddressReserve] = CLAIMS(RESERVATION, .answer = 1, .size = 2), [OP_cuMemAddressFree] = FREES(RESERVATION),
    [OP_cuMemMap] = CLAIMS(MAPPING, .address = 1, .size = 2), [OP_cuMemUnmap] = FREES(MAPPING, .size = 2),
    [OP_cuMemSetAccess] = NONE, /* a move asks each mapping for it */
    [OP_ydExportAllocation] = FOR_GOOD(SHARES), [OP_ydImportAllocation] = FOR_GOOD(SHARES),
    [OP_ydExportPool] = FOR_GOOD(SHARES), [OP_ydImportPool] = FOR_GOOD(SHARES),
    [OP_cuMemPoolExportPointer] = FOR_GOOD(SHARES), [OP_cuMemPoolImportPointer] = FOR_GOOD(SHARES),
    [OP_cuMulticastCreate] = FOR_GOOD(MULTICAST), [OP_cuMulticastAddDevice] = NONE, [OP_cuMulticastUnbind] = NONE,
    [OP_cuMulticastBindMem] = NONE, [OP_cuMulticastBindAddr] = NONE,
    [OP_cuMulticastBindMem_v2] = NONE, [OP_cuMulticastBindAddr_v2] = NONE,
    [OP_cuLogicalEndpointIdReserve] = FOR_GOOD(MULTICAST), [OP_cuLogicalEndpointCreate] = FOR_GOOD(MULTICAST),
    [OP_cuLogicalEndpointIdRelease] = NONE, [OP_cuLogicalEndpointAddDevice] = NONE, [OP_cuLogicalEndpointQuery] = NONE,
    [OP_cuLogicalEndpointBindAddr] = NONE, [OP_cuLogicalEndpointBindMem] = NONE, [OP_cuLogicalEndpointUnbind] = NONE,
    [OP_cuLogicalEndpointDestroy] = NONE,
    [OP_cuMemPoolSetAttribute] = SETS(.key = KEY(2)), [OP_cuMemPoolSetAccess] = SETS(.key = KEY_WHOLE),
    [OP_cuDeviceSetMemPool] = SETS(OWNER_WORKER, KEY(1)), [OP_cuMemSetMemPool] = SETS(OWNER_WORKER, KEY_WHOLE),
    [OP_cuMemPoolTrimTo] = NONE,

    [OP_cuMemMapArrayAsync] = FOR_GOOD("it has mapped memory into a sparse array"),
    [OP_cuTexObjectCreate] = CLAIMS(TEXTURE, .answer = 1), [OP_cuTexObjectDestroy] = FREES(TEXTURE),
    [OP_cuSurfObjectCreate] = CLAIMS(SURFACE, .answer = 1), [OP_cuSurfObjectDestroy] = FREES(SURFACE),
    [OP_cuTexRefSetArray] = SETS(), [OP_cuTexRefSetMipmappedArray] = SETS(), [OP_cuTexRefSetAddress_v2] = SETS(),
    [OP_cuTexRefSetAddress2D_v3] = SETS(), [OP_cuTexRefSetFormat] = SETS(),
    [OP_cuTexRefSetAddressMode] = SETS(.key = KEY(2)), [OP_cuTexRefSetFilterMode] = SETS(),
    [OP_cuTexRefSetMipmapFilterMode] = SETS(), [OP_cuTexRefSetMipmapLevelBias] = SETS(),
    [OP_cuTexRefSetMipmapLevelClamp] = SETS(), [OP_cuTexRefSetMaxAnisotropy] = SETS(),
    [OP_cuTexRefSetBorderColor] = SETS(), [OP_cuTexRefSetFlags] = SETS(), [OP_cuSurfRefSetArray] = SETS(),
};
// clang-format on

static bool has_handle(const struct wire_field *field)
{
    for (; field && field->type != FIELD_END; field++)
        if (field->type == FIELD_HANDLE ? field->kind != KIND_DEVICE : has_handle(field->items.shape))
            return true;
    return false;
}

static enum effect infer(const struct wire_call *call)
{
    if (call->flags & CALL_WORK)
        return EFFECT_CAPTURED;
    for (const struct wire_parameter *each = call->parameters; each < call->parameters + call->count; each++)
        if (each->passing & (PASS_NEW | PASS_DROP) || (each->passing & PASS_OUT && has_handle(each->items.shape)))
            return EFFECT_HANDLES;
    return call->cost == COST_CACHED || strstr(call->name, "Get") ? EFFECT_NONE : EFFECT_UNKNOWN;
}

static void complete_rules(void)
{
    for (unsigned opcode = 0; opcode < OP_LIMIT; opcode++)
        if (wire_calls[opcode].name && !rules[opcode].effect)
            rules[opcode].effect = infer(&wire_calls[opcode]);
}

const struct rule *rule_for(enum opcode opcode)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, complete_rules);
    return &rules[opcode];
}

const struct rule *rule_in_capture(enum opcode opcode)
{
    static const struct rule allocates = {.effect = EFFECT_CAPTURED, .answer = 1}, frees = {.effect = EFFECT_CAPTURED};
    if (opcode == OP_cuMemAllocAsync || opcode == OP_cuMemAllocFromPoolAsync)
        return &allocates;
    return opcode == OP_cuMemFreeAsync ? &frees : NULL;
}
