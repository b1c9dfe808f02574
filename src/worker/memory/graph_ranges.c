#include "worker/memory/graph_ranges.h"

#include "base/map.h"
#include "worker/core/driver.h"
#include "worker/memory/arena.h"
#include "worker/memory/heat.h"

#include <pthread.h>
#include <stdlib.h>

struct entry {
    CUgraphNode node; /* of the outermost graph */
    struct span range;
};

/* Heat is only a guide, so what cannot be noted for lack of memory is left out. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the map and its lists */
static struct map lists;                                 /* from an executable graph to a buffer of entries */

static void add(struct buffer *list, CUgraphNode node, struct span range)
{
    if (arena_overlaps((struct span){range.start, 1}))
        buffer_append(list, &(struct entry){node, range}, sizeof(struct entry));
}

static void add_arguments(struct buffer *list, CUgraphNode node, const void *bytes, size_t size)
{
    for (size_t offset = 0; bytes && offset + sizeof(uint64_t) <= size; offset += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, (const char *)bytes + offset, sizeof word);
        add(list, node, (struct span){word, 0});
    }
}

static struct span side_of_copy(CUmemorytype type, CUdeviceptr address, size_t offset, size_t size)
{
    bool is_linear = type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
    return is_linear && size ? (struct span){address + offset, size} : (struct span){0};
}

void graph_ranges_of_copy(const CUDA_MEMCPY3D *c, struct span ranges[2])
{
    size_t size = c->WidthInBytes * c->Height * c->Depth;
    ranges[0] = side_of_copy(c->srcMemoryType, c->srcDevice,
                             c->srcXInBytes + c->srcPitch * (c->srcY + c->srcHeight * c->srcZ), size);
    ranges[1] = side_of_copy(c->dstMemoryType, c->dstDevice,
                             c->dstXInBytes + c->dstPitch * (c->dstY + c->dstHeight * c->dstZ), size);
}

static void add_copy(struct buffer *list, CUgraphNode node, const CUDA_MEMCPY3D *copy)
{
    struct span ranges[2];
    graph_ranges_of_copy(copy, ranges);
    add(list, node, ranges[0]);
    add(list, node, ranges[1]);
}

static void add_memset(struct buffer *list, CUgraphNode node, CUdeviceptr target, size_t size)
{
    if (size)
        add(list, node, (struct span){target, size});
}

/* ---- Reading a graph from the driver */

static void add_kernel(struct buffer *list, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    size_t offset, size = 0;
    for (size_t i = 0; kernel->kernelParams; i++) {
        if (kernel->func ? driver.cuFuncGetParamInfo(kernel->func, i, &offset, &size)
                         : driver.cuKernelGetParamInfo(kernel->kern, i, &offset, &size))
            return;
        add_arguments(list, node, kernel->kernelParams[i], size);
    }
    const void *bytes = NULL;
    for (void **word = kernel->extra; word && *word != CU_LAUNCH_PARAM_END; word += 2) {
        if (*word == CU_LAUNCH_PARAM_BUFFER_POINTER)
            bytes = word[1];
        else if (*word == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = *(size_t *)word[1];
    }
    add_arguments(list, node, bytes, size);
}

static void add_graph(struct buffer *list, CUgraphNode outermost, CUgraph graph);

static void add_node(struct buffer *list, CUgraphNode outermost, CUgraphNode node)
{
    CUgraphNodeType type;
    CUDA_KERNEL_NODE_PARAMS kernel = {0};
    CUDA_MEMCPY3D copy;
    CUDA_MEMSET_NODE_PARAMS fill;
    CUgraph child;
    if (driver.cuGraphNodeGetType(node, &type))
        return;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL && !driver.cuGraphKernelNodeGetParams_v2(node, &kernel))
        add_kernel(list, outermost, &kernel);
    else if (type == CU_GRAPH_NODE_TYPE_MEMCPY && !driver.cuGraphMemcpyNodeGetParams(node, &copy))
        add_copy(list, outermost, &copy);
    else if (type == CU_GRAPH_NODE_TYPE_MEMSET && !driver.cuGraphMemsetNodeGetParams(node, &fill))
        add_memset(list, outermost, fill.dst, fill.elementSize * fill.width * fill.height);
    else if (type == CU_GRAPH_NODE_TYPE_GRAPH && !driver.cuGraphChildGraphNodeGetGraph(node, &child))
        add_graph(list, outermost, child);
}

/* `outermost` is null unless the graph is a child. */
static void add_graph(struct buffer *list, CUgraphNode outermost, CUgraph graph)
{
    size_t count = 0;
    CUgraphNode *nodes = driver.cuGraphGetNodes(graph, NULL, &count) || !count ? NULL : calloc(count, sizeof *nodes);
    if (nodes && !driver.cuGraphGetNodes(graph, nodes, &count))
        for (size_t i = 0; i < count; i++)
            add_node(list, outermost ? outermost : nodes[i], nodes[i]);
    free(nodes);
}

/* ---- The lists */

static void destroy(struct buffer *list)
{
    if (list)
        buffer_reset(list, 0);
    free(list);
}

static struct buffer *find_locked(CUgraphExec exec)
{
    return exec ? (struct buffer *)map_get(&lists, (uint64_t)exec) : NULL;
}

void graph_ranges_forget(CUgraphExec exec)
{
    pthread_mutex_lock(&lock);
    struct buffer *list = find_locked(exec);
    if (list)
        map_remove(&lists, (uint64_t)exec);
    pthread_mutex_unlock(&lock);
    destroy(list);
}

void graph_ranges_read(CUgraphExec exec, CUgraph graph)
{
    graph_ranges_forget(exec);
    struct buffer *list = calloc(1, sizeof *list);
    if (!list)
        return;
    driver_probing = true;
    add_graph(list, NULL, graph);
    driver_probing = false;
    pthread_mutex_lock(&lock);
    bool is_kept = map_put(&lists, (uint64_t)exec, (uint64_t)list);
    pthread_mutex_unlock(&lock);
    if (!is_kept)
        destroy(list);
}

static void remove_node(struct buffer *list, CUgraphNode node)
{
    struct entry *entries = (struct entry *)list->bytes;
    size_t kept = 0;
    for (size_t i = 0; i < list->size / sizeof *entries; i++)
        if (entries[i].node != node)
            entries[kept++] = entries[i];
    list->size = kept * sizeof *entries;
}

static void add_params(struct buffer *list, CUgraphNode node, const CUgraphNodeParams *params)
{
    const CUDA_MEMSET_NODE_PARAMS_v2 *fill = &params->memset;
    if (params->type == CU_GRAPH_NODE_TYPE_KERNEL)
        add_arguments(list, node, (uint64_t *)params->kernel.extra + 1, *(uint64_t *)params->kernel.extra);
    else if (params->type == CU_GRAPH_NODE_TYPE_MEMCPY)
        add_copy(list, node, &params->memcpy.copyParams);
    else if (params->type == CU_GRAPH_NODE_TYPE_MEMSET)
        add_memset(list, node, fill->dst, fill->elementSize * fill->width * fill->height);
    else if (params->type == CU_GRAPH_NODE_TYPE_GRAPH)
        add_graph(list, node, params->graph.graph);
}

void graph_ranges_set_node(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params)
{
    pthread_mutex_lock(&lock);
    struct buffer *list = find_locked(exec);
    if (list) {
        remove_node(list, node);
        driver_probing = true;
        add_params(list, node, params);
        driver_probing = false;
    }
    pthread_mutex_unlock(&lock);
}

void graph_ranges_name(CUgraphExec exec)
{
    pthread_mutex_lock(&lock);
    const struct buffer *list = find_locked(exec);
    for (size_t i = 0; list && i < list->size / sizeof(struct entry); i++)
        heat_name(((const struct entry *)list->bytes)[i].range);
    pthread_mutex_unlock(&lock);
}
