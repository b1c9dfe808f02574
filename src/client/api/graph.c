/* Graphs and their executable forms. */
#include "client/state/graph.h"
#include "base/map.h"
#include "client/memory/coherence.h"
#include "client/memory/exchange.h"
#include "client/state/cache.h"
#include "client/state/context.h"
#include "client/state/progress.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/support/file.h"
#include "client/work/callback.h"
#include "client/work/stream.h"
#include "client/work/wait.h"
#include "generated/client.h"

static CUresult note_created(CUresult result)
{
    if (!result)
        graph_note_created();
    return result;
}

static CUresult note_destroyed(CUresult result)
{
    if (!result && graph_note_destroyed() && progress_is_idle())
        coherence_return_borrowed();
    return result;
}

/* ---- Creating and destroying */

CUresult client_cuGraphCreate(CUgraph *phGraph, unsigned int flags)
{
    CUresult result = note_created(remote_cuGraphCreate(phGraph, flags));
    if (!result)
        graph_find(*phGraph)->plain = true;
    return result;
}

CUresult client_cuGraphClone(CUgraph *phGraphClone, CUgraph originalGraph)
{
    return note_created(remote_cuGraphClone(phGraphClone, originalGraph));
}

/* Destroying a plain graph (see state/graph.h) always succeeds, so it is posted. Any other graph may belong to a node
 * or a capture, and then the driver refuses, so the call waits for its answer. */
CUresult client_cuGraphDestroy(CUgraph hGraph)
{
    return note_destroyed(
        remote_cuGraphDestroy_with(OPTIONS(.mode = graph_shape(hGraph) ? MODE_BY_CLASS : MODE_WAIT), hGraph));
}

CUresult client_cuGraphDebugDotPrint(CUgraph hGraph, const char *path, unsigned int flags)
{
    const char *dot;
    CUresult result = path ? remote_ydDescribeGraph(hGraph, flags, &dot) : CUDA_ERROR_INVALID_VALUE;
    return result ? result : file_write(path, dot, strlen(dot));
}

/* ---- Structure */

static CUresult list_nodes(CUgraph graph, CUgraphNode *nodes, size_t *count, enum opcode opcode)
{
    uint64_t shape = nodes || !count ? 0 : graph_shape(graph), key = hash_mix(shape, opcode);
    struct buffer *answer = &this_thread.frame;
    answer->size = 0;
    if (shape && cache_find(key, answer)) {
        stats_shortcut(SHORTCUT_CACHE);
        memcpy(count, answer->bytes, sizeof *count);
        return CUDA_SUCCESS;
    }
    CUresult result = opcode == OP_cuGraphGetNodes ? remote_cuGraphGetNodes(graph, nodes, count)
                                                   : remote_cuGraphGetRootNodes(graph, nodes, count);
    if (shape && !result)
        cache_store(key, count, sizeof *count);
    return result;
}

CUresult client_cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
    return list_nodes(hGraph, nodes, numNodes, OP_cuGraphGetNodes);
}

CUresult client_cuGraphGetRootNodes(CUgraph hGraph, CUgraphNode *rootNodes, size_t *numRootNodes)
{
    return list_nodes(hGraph, rootNodes, numRootNodes, OP_cuGraphGetRootNodes);
}

CUresult client_cuGraphAddDependencies_v2(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                          const CUgraphEdgeData *edgeData, size_t numDependencies)
{
    graph_note_change(hGraph);
    return remote_cuGraphAddDependencies_v2(hGraph, from, to, edgeData, numDependencies);
}

CUresult client_cuGraphRemoveDependencies_v2(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                             const CUgraphEdgeData *edgeData, size_t numDependencies)
{
    graph_note_change(hGraph);
    return remote_cuGraphRemoveDependencies_v2(hGraph, from, to, edgeData, numDependencies);
}

CUresult client_cuGraphDestroyNode(CUgraphNode hNode)
{
    graph_note_edit();
    return remote_cuGraphDestroyNode(hNode);
}

/* ---- Executable graphs */

static CUresult graph_instantiate(CUgraphExec *exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *params, CUstream own)
{
    if (!params)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_GRAPH_INSTANTIATE_PARAMS clean = {.flags = params->flags, .result_out = CUDA_GRAPH_INSTANTIATE_ERROR};
    if (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        clean.hUploadStream = stream_resolve(params->hUploadStream, own);
    CUresult result = remote_cuGraphInstantiateWithParams(exec, graph, &clean);
    params->hErrNode_out = clean.hErrNode_out;
    params->result_out = clean.result_out;
    return note_created(result);
}

CUresult client_cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags)
{
    return note_created(remote_cuGraphInstantiateWithFlags(phGraphExec, hGraph, flags));
}

CUresult client_cuGraphInstantiate_v2(CUgraphExec *phGraphExec, CUgraph hGraph, CUgraphNode *phErrorNode,
                                      char *logBuffer, size_t bufferSize)
{
    CUDA_GRAPH_INSTANTIATE_PARAMS params = {0};
    CUresult result = graph_instantiate(phGraphExec, hGraph, &params, CU_STREAM_LEGACY);
    if (phErrorNode)
        *phErrorNode = params.hErrNode_out;
    if (logBuffer && bufferSize)
        *logBuffer = '\0';
    return result;
}

CUresult client_cuGraphExecUpdate_v2(CUgraphExec hGraphExec, CUgraph hGraph, CUgraphExecUpdateResultInfo *resultInfo)
{
    if (resultInfo)
        *resultInfo = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    return remote_cuGraphExecUpdate_v2(hGraphExec, hGraph, resultInfo);
}

CUresult client_cuGraphExecUpdate(CUgraphExec hGraphExec, CUgraph hGraph, CUgraphNode *hErrorNode_out,
                                  CUgraphExecUpdateResult *updateResult_out)
{
    CUgraphExecUpdateResultInfo info;
    CUresult result = client_cuGraphExecUpdate_v2(hGraphExec, hGraph, &info);
    if (hErrorNode_out)
        *hErrorNode_out = info.errorNode;
    if (updateResult_out)
        *updateResult_out = info.result;
    return result;
}

CUresult client_cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    const struct stream *stream = stream_find(hStream);
    exchange_push(MIRROR_ALL);
    CUresult result = remote_cuGraphLaunch_with(OPTIONS(.mode = stream && stream->capture ? MODE_WAIT : MODE_BY_CLASS),
                                                hGraphExec, hStream);
    if (graph_any_gate() || callback_nodes_exist())
        result = stream_note_gate(hStream, result);
    return wait_if_launches_block(hStream, result);
}

CUresult client_cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    return note_destroyed(remote_cuGraphExecDestroy(hGraphExec));
}

CUresult client_cuGraphGetEdges(CUgraph hGraph, CUgraphNode *from, CUgraphNode *to, size_t *numEdges)
{
    return client_cuGraphGetEdges_v2(hGraph, from, to, NULL, numEdges);
}

CUresult client_cuGraphNodeGetDependencies(CUgraphNode hNode, CUgraphNode *dependencies, size_t *numDependencies)
{
    return client_cuGraphNodeGetDependencies_v2(hNode, dependencies, NULL, numDependencies);
}

CUresult client_cuGraphNodeGetDependentNodes(CUgraphNode hNode, CUgraphNode *dependentNodes, size_t *numDependentNodes)
{
    return client_cuGraphNodeGetDependentNodes_v2(hNode, dependentNodes, NULL, numDependentNodes);
}

CUresult client_cuGraphAddDependencies(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                       size_t numDependencies)
{
    return client_cuGraphAddDependencies_v2(hGraph, from, to, NULL, numDependencies);
}

CUresult client_cuGraphRemoveDependencies(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                          size_t numDependencies)
{
    return client_cuGraphRemoveDependencies_v2(hGraph, from, to, NULL, numDependencies);
}

CUresult client_cuGraphInstantiateWithParams(CUgraphExec *phGraphExec, CUgraph hGraph,
                                             CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams, CUstream default_stream)
{
    return graph_instantiate(phGraphExec, hGraph, instantiateParams, default_stream);
}
