#include "client/rpc/limit.h"

#include "base/map.h"
#include "client/state/cache.h"

static _Atomic uint64_t epoch;
static _Atomic uint64_t
    kernel_changes; /* counts the calls that may have given a graph a kernel that needs more stack */

uint64_t limit_epoch(void)
{
    return epoch;
}

/* A graph's kernels may not take their stack until it is uploaded or launched, and those calls may be posted. */
static void note_graph_use(const struct object *exec)
{
    uint64_t key = hash_mix(hash_mix(OP_cuCtxGetLimit, exec ? exec->entry.handle : 0), kernel_changes);
    if (cache_find(key, NULL))
        return;
    epoch++;
    cache_store(key, NULL, 0);
}

void limit_note_call(enum opcode opcode, const struct object *subject, bool posted)
{
    switch (opcode) {
    case OP_cuGraphLaunch:
    case OP_cuGraphUpload:
        note_graph_use(subject);
        break;
    case OP_ydLaunch:
    case OP_cuLaunchGridAsync:
    case OP_ydSetNode:
    case OP_cuGraphNodeSetEnabled:
    case OP_cuGraphExecUpdate_v2:
    case OP_cuGraphInstantiateWithFlags:
    case OP_cuGraphInstantiateWithParams:
    case OP_ydLoadModule:
    case OP_ydLoadLibrary:
    case OP_cuModuleGetFunction:
    case OP_cuKernelGetFunction:
    case OP_cuFuncLoad:
    case OP_cuCtxSetLimit: /* contexts can share a limit: a green one with its primary, and all the L2 cache's */
        if (!posted) {
            kernel_changes++;
            epoch++;
        }
        break;
    default:
        break;
    }
}
