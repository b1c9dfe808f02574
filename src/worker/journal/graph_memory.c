#include "worker/journal/graph_memory.h"

#include "base/map.h"
#include "worker/core/context.h"

#include <stdlib.h>

static const char UNREADABLE[] = "its worker has lost track of its graphs' memory";
static const char UPDATED[] = "it has updated a graph whose memory outlasts a launch";
static const char CANNOT_DISABLE[] =
    "it holds memory that a graph has left, and that graph has other work than kernels, copies and fills";

/* The attachment of a graph from which a graph_memory was read. Each of those holds a reference, as does the graph. */
struct graph_origin {
    struct attachment attachment;
    _Atomic size_t references;
    CUgraph graph;
    bool is_put_off; /* the driver's graph is destroyed with the last reference */
};

_Atomic size_t graph_memory_users;

/* Until a graph has allocated, none need be read. */
static atomic_bool has_allocated;

static void release_origin(struct attachment *attachment)
{
    struct graph_origin *origin = (struct graph_origin *)attachment;
    if (--origin->references)
        return;
    if (origin->is_put_off)
        driver.cuGraphDestroy(origin->graph);
    free(origin);
}

static struct graph_origin *retain_origin(struct object *graph)
{
    struct graph_origin *origin = (struct graph_origin *)graph->attachment;
    if (!origin && (origin = malloc(sizeof *origin))) {
        *origin = (struct graph_origin){{release_origin}, 1, (CUgraph)graph->raw, false};
        graph->attachment = &origin->attachment;
    }
    if (origin)
        origin->references++;
    return origin;
}

static void destroy_memory(struct attachment *attachment)
{
    struct graph_memory *memory = (struct graph_memory *)attachment;
    if (memory->origin) {
        release_origin(&memory->origin->attachment);
        graph_memory_users--;
    }
    free(memory->left.bytes);
    free(memory->freed.bytes);
    free(memory);
}

/* ---- Reading a graph. A child graph or the body of a conditional node cannot allocate or free. */

struct node {
    CUgraphNode handle;
    CUgraphNodeType type;
    struct span span; /* what it allocates, or the address that it frees */
    unsigned was_enabled;
};

static bool read_node(CUgraphNode handle, struct node *node)
{
    CUDA_MEM_ALLOC_NODE_PARAMS params = {0};
    *node = (struct node){.handle = handle};
    CUresult result = driver.cuGraphNodeGetType(handle, &node->type);
    if (!result && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        result = driver.cuGraphMemAllocNodeGetParams(handle, &params);
    else if (!result && node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        result = driver.cuGraphMemFreeNodeGetParams(handle, &params.dptr);
    node->span = (struct span){params.dptr, params.bytesize};
    return !result;
}

/* Returns null if it fails. The caller frees them. */
static struct node *read_nodes(CUgraph graph, size_t *count)
{
    CUgraphNode *handles = driver.cuGraphGetNodes(graph, NULL, count) ? NULL : calloc(*count + 1, sizeof(CUgraphNode));
    struct node *nodes = handles ? calloc(*count + 1, sizeof *nodes) : NULL;
    bool is_read = nodes && (!*count || !driver.cuGraphGetNodes(graph, handles, count));
    for (size_t i = 0; is_read && i < *count; i++)
        is_read = read_node(handles[i], &nodes[i]);
    free(handles);
    if (is_read)
        return nodes;
    free(nodes);
    return NULL;
}

/* The driver lists an edge that has data only to a caller who takes the data too. */
static bool append_dependents(CUgraphNode node, struct buffer *list)
{
    size_t count = 0;
    if (driver.cuGraphNodeGetDependentNodes_v2(node, NULL, NULL, &count))
        return false;
    if (!count)
        return true;
    CUgraphNode *dependents = buffer_extend(list, count * sizeof(CUgraphNode));
    CUgraphEdgeData *edges = calloc(count, sizeof *edges);
    bool is_listed = dependents && edges && !driver.cuGraphNodeGetDependentNodes_v2(node, dependents, edges, &count);
    free(edges);
    return is_listed;
}

/* Looks for a node that depends on this one, however indirectly, and frees its address. */
static bool find_later_free(const struct node *allocation, bool *is_found)
{
    struct buffer waiting = {0};
    struct map seen = {0};
    bool is_read = append_dependents(allocation->handle, &waiting);
    while (is_read && !*is_found && waiting.size) {
        waiting.size -= sizeof(CUgraphNode);
        CUgraphNode next = *(CUgraphNode *)(waiting.bytes + waiting.size);
        struct node node = {0};
        if (!map_get(&seen, (uint64_t)next))
            is_read =
                map_put(&seen, (uint64_t)next, true) && read_node(next, &node) && append_dependents(next, &waiting);
        *is_found = node.type == CU_GRAPH_NODE_TYPE_MEM_FREE && node.span.start == allocation->span.start;
    }
    free(waiting.bytes);
    map_fini(&seen);
    return is_read;
}

static bool can_be_disabled(CUgraphNodeType type)
{
    return type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY || type == CU_GRAPH_NODE_TYPE_MEMSET;
}

/* The driver gives an address out again within a graph once a node has freed it. So of several allocations at one
 * address only the last can be left. */
static bool read_memory(CUgraph graph, struct graph_memory *memory)
{
    size_t count = 0;
    struct node *nodes = read_nodes(graph, &count);
    struct map allocations = {0}, frees = {0}; /* how many at each address */
    bool is_read = nodes != NULL;
    for (size_t i = 0; is_read && i < count; i++) {
        CUgraphNodeType type = nodes[i].type;
        struct map *counts = type == CU_GRAPH_NODE_TYPE_MEM_ALLOC ? &allocations : &frees;
        if (nodes[i].span.start)
            is_read = map_put(counts, nodes[i].span.start, map_get(counts, nodes[i].span.start) + 1);
        else if (type != CU_GRAPH_NODE_TYPE_EMPTY && !can_be_disabled(type))
            memory->obstacle = CANNOT_DISABLE;
    }
    for (size_t i = 0; is_read && i < count; i++) {
        const struct span span = nodes[i].span;
        uint64_t made = span.start ? map_get(&allocations, span.start) : 0,
                 ended = span.start ? map_get(&frees, span.start) : 0;
        bool is_freed = made <= ended;
        if (nodes[i].type == CU_GRAPH_NODE_TYPE_MEM_FREE && ended > made)
            buffer_append(&memory->freed, &span.start, sizeof span.start);
        if (nodes[i].type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            continue;
        if (!is_freed && ended)
            is_read = find_later_free(&nodes[i], &is_freed);
        if (!is_freed)
            buffer_append(&memory->left, &span, sizeof span);
    }
    map_fini(&allocations);
    map_fini(&frees);
    free(nodes);
    return is_read && !memory->left.failed && !memory->freed.failed;
}

/* ---- For the recorder */

const struct graph_memory *graph_memory_of(const struct job *job)
{
    const struct object *exec = job->frame.type == OP_cuGraphLaunch && !job->refusal ? job->origin.subject : NULL;
    return exec ? (const struct graph_memory *)exec->attachment : NULL;
}

/* Both calls have the executable graph as their first argument, and the graph as their second. */
static const char *read_executable(const struct job *job, bool is_update)
{
    struct object *exec = object_find(job->request.handles[0], KIND_EXEC),
                  *graph = object_find(job->request.handles[1], KIND_GRAPH);
    struct graph_memory *memory = exec && graph ? calloc(1, sizeof *memory) : NULL;
    if (!memory)
        return UNREADABLE;
    memory->attachment.destroy = destroy_memory;
    bool is_read = read_memory((CUgraph)graph->raw, memory), lasts = memory->left.size || memory->freed.size;
    if (is_read && lasts && !is_update && (memory->origin = retain_origin(graph))) {
        exec->attachment = &memory->attachment;
        graph_memory_users++;
        return NULL;
    }
    destroy_memory(&memory->attachment);
    return is_update && (lasts || exec->attachment) ? UPDATED : !is_read || lasts ? UNREADABLE : NULL;
}

void graph_memory_note_allocation(void)
{
    has_allocated = true;
}

const char *graph_memory_follow(const struct job *job)
{
    enum opcode opcode = job->frame.type;
    bool instantiates = opcode == OP_cuGraphInstantiateWithFlags || opcode == OP_cuGraphInstantiateWithParams;
    return has_allocated && (instantiates || opcode == OP_cuGraphExecUpdate_v2) ? read_executable(job, !instantiates)
                                                                                : NULL;
}

/* ---- Replays */

static CUresult launch_disabled(struct job *job, CUgraph graph, CUresult (*run)(struct job *job))
{
    CUgraphExec exec = (CUgraphExec)job->request.arguments[0];
    size_t count = 0;
    struct node *nodes = read_nodes(graph, &count);
    CUresult result = nodes ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
    for (size_t i = 0; !result && i < count; i++)
        if (can_be_disabled(nodes[i].type) &&
            !(result = driver.cuGraphNodeGetEnabled(exec, nodes[i].handle, &nodes[i].was_enabled)))
            result = driver.cuGraphNodeSetEnabled(exec, nodes[i].handle, false);
    result = result ? result : run(job);
    result = result ? result : driver.cuStreamSynchronize((CUstream)job->request.arguments[1]);
    for (size_t i = 0; !result && i < count; i++)
        if (nodes[i].was_enabled)
            result = driver.cuGraphNodeSetEnabled(exec, nodes[i].handle, true);
    free(nodes);
    return result;
}

CUresult graph_memory_replay(struct job *job, CUresult (*run)(struct job *job))
{
    const struct graph_memory *memory = graph_memory_of(job);
    if (memory) {
        context_enter(job->origin.context);
        return launch_disabled(job, memory->origin->graph, run);
    }
    const struct object *graph = job->frame.type == OP_cuGraphDestroy && !job->refusal ? job->origin.subject : NULL;
    if (!graph || !graph->attachment)
        return run(job);
    ((struct graph_origin *)graph->attachment)->is_put_off = true;
    return CUDA_SUCCESS;
}
