/* Draws a graph in Graphviz's DOT language: each node's type, a kernel's shape, and child graphs as clusters. */
#include "cpu/core/graph.h"

#include <stdio.h>

static const char *type_name(CUgraphNodeType type)
{
    static const char *const names[] = {
        [CU_GRAPH_NODE_TYPE_KERNEL] = "KERNEL",
        [CU_GRAPH_NODE_TYPE_MEMCPY] = "MEMCPY",
        [CU_GRAPH_NODE_TYPE_MEMSET] = "MEMSET",
        [CU_GRAPH_NODE_TYPE_HOST] = "HOST",
        [CU_GRAPH_NODE_TYPE_GRAPH] = "GRAPH",
        [CU_GRAPH_NODE_TYPE_EMPTY] = "EMPTY",
        [CU_GRAPH_NODE_TYPE_WAIT_EVENT] = "WAIT_EVENT",
        [CU_GRAPH_NODE_TYPE_EVENT_RECORD] = "EVENT_RECORD",
        [CU_GRAPH_NODE_TYPE_MEM_ALLOC] = "MEM_ALLOC",
        [CU_GRAPH_NODE_TYPE_MEM_FREE] = "MEM_FREE",
        [CU_GRAPH_NODE_TYPE_BATCH_MEM_OP] = "BATCH_MEM_OP",
        [CU_GRAPH_NODE_TYPE_CONDITIONAL] = "CONDITIONAL",
    };
    return names[type];
}

static void draw(FILE *file, CUgraph graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        const CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &node->work->params.kernel;
        fprintf(file, "n%lu [label=\"%zu: %s", node->id, i, type_name(node_type(node)));
        if (node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL)
            fprintf(file, "\\n%ux%ux%u blocks of %ux%ux%u", kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ,
                    kernel->blockDimX, kernel->blockDimY, kernel->blockDimZ);
        fputs("\"];\n", file);
        for (size_t j = 0; j < node->inputs.count; j++)
            fprintf(file, "n%lu -> n%lu;\n", edge_at(&node->inputs, j)->from->id, node->id);
        for (size_t j = 0; j < node->children.count; j++) {
            fprintf(file, "subgraph cluster_%lu_%zu {\nlabel=\"graph %zu of node %zu\";\n", node->id, j, j, i);
            draw(file, node->children.items[j]);
            fputs("}\n", file);
        }
    }
}

CUresult cuGraphDebugDotPrint(CUgraph graph, const char *path, unsigned flags)
{
    DRIVER_ENTER();
    (void)flags; /* they only choose how much of each node is shown */
    REQUIRE(object_is(graph, OBJECT_GRAPH) && path);
    FILE *file = fopen(path, "we");
    if (!file)
        return CUDA_ERROR_OPERATING_SYSTEM;
    fputs("digraph dot {\n", file);
    draw(file, graph);
    fputs("}\n", file);
    bool failed = ferror(file);
    return fclose(file) != 0 || failed ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}
