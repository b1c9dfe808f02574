/* Which allocations a graph leaves, where the driver gives an address out more than once. NVIDIA's does that, and the
 * CPU device never. */
#include "worker/journal/graph_memory.h"
#include "worker/core/context.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

struct driver driver;
struct handle_table objects = {
    .entry_size = sizeof(struct object), .first_index = HANDLE_WORKER_FIRST, .index_count = 16};

CUcontext context_enter(CUcontext context)
{
    return context;
}

/* ---- A driver whose graph is a chain. It lists the nodes from the last to the first. */

struct CUgraphNode_st {
    CUgraphNodeType type;
    uint64_t address, size;
};

static struct CUgraphNode_st *chain;
static size_t length;

static CUresult get_nodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    (void)graph;
    for (size_t i = 0; nodes && i < length; i++)
        nodes[i] = &chain[length - 1 - i];
    *count = length;
    return CUDA_SUCCESS;
}

static CUresult get_type(CUgraphNode node, CUgraphNodeType *type)
{
    *type = node->type;
    return CUDA_SUCCESS;
}

static CUresult get_allocation(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    *params = (CUDA_MEM_ALLOC_NODE_PARAMS){.dptr = node->address, .bytesize = node->size};
    return CUDA_SUCCESS;
}

static CUresult get_freed(CUgraphNode node, CUdeviceptr *address)
{
    *address = node->address;
    return CUDA_SUCCESS;
}

static CUresult get_dependents(CUgraphNode node, CUgraphNode *dependents, CUgraphEdgeData *edges, size_t *count)
{
    *count = node + 1 < chain + length;
    if (dependents && *count)
        *dependents = node + 1;
    return dependents && !edges ? CUDA_ERROR_LOSSY_QUERY : CUDA_SUCCESS;
}

/* ---- Tests */

#define ALLOCATES CU_GRAPH_NODE_TYPE_MEM_ALLOC
#define FREES CU_GRAPH_NODE_TYPE_MEM_FREE
#define KERNEL CU_GRAPH_NODE_TYPE_KERNEL
#define USE(nodes) (chain = (nodes), length = sizeof(nodes) / sizeof *(nodes))

static struct object *exec, *graph;

static const char *follow(enum opcode opcode)
{
    const struct job job = {.frame.type = opcode, .request.handles = {exec->entry.handle, graph->entry.handle}};
    return graph_memory_follow(&job);
}

static int set_up(void **state)
{
    (void)state;
    driver.cuGraphGetNodes = get_nodes;
    driver.cuGraphNodeGetType = get_type;
    driver.cuGraphMemAllocNodeGetParams = get_allocation;
    driver.cuGraphMemFreeNodeGetParams = get_freed;
    driver.cuGraphNodeGetDependentNodes_v2 = get_dependents;
    exec = handle_pick(&objects, KIND_EXEC);
    graph = handle_pick(&objects, KIND_GRAPH);
    graph_memory_note_allocation();
    return !exec || !graph;
}

static int tear_down(void **state)
{
    (void)state;
    if (exec->attachment)
        exec->attachment->destroy(exec->attachment);
    if (graph->attachment)
        graph->attachment->destroy(graph->attachment);
    return graph_memory_users != 0;
}

static struct CUgraphNode_st balanced[] = {
    {ALLOCATES, 0x1000, 64}, {FREES, 0x1000, 0}, {ALLOCATES, 0x1000, 8}, {FREES, 0x1000, 0}};

static struct CUgraphNode_st leaving[] = {{ALLOCATES, 0x1000, 64}, {KERNEL, 0, 0},     {FREES, 0x1000, 0},
                                          {ALLOCATES, 0x1000, 8},  {FREES, 0x1000, 0}, {ALLOCATES, 0x1000, 32},
                                          {FREES, 0x9000, 0},      {KERNEL, 0, 0}};

static void a_graph_that_frees_all_is_not_followed(void **state)
{
    (void)state;
    USE(balanced);
    assert_null(follow(OP_cuGraphInstantiateWithFlags));
    assert_null(follow(OP_cuGraphExecUpdate_v2));
    assert_null(exec->attachment);
}

static void the_last_allocation_at_an_address_is_left(void **state)
{
    (void)state;
    USE(leaving);
    assert_null(follow(OP_cuGraphInstantiateWithParams));
    const struct graph_memory *memory = (const struct graph_memory *)exec->attachment;
    const struct span left = {0x1000, 32};
    assert_int_equal(memory->left.size, sizeof left);
    assert_memory_equal(memory->left.bytes, &left, sizeof left);
    assert_int_equal(memory->freed.size, sizeof(uint64_t));
    assert_int_equal(*(const uint64_t *)memory->freed.bytes, 0x9000);
    assert_null(memory->obstacle);
}

static void an_update_from_or_to_a_graph_that_leaves_memory_is_an_obstacle(void **state)
{
    (void)state;
    USE(leaving);
    assert_non_null(strstr(follow(OP_cuGraphExecUpdate_v2), "updated"));
    assert_null(follow(OP_cuGraphInstantiateWithFlags));
    USE(balanced);
    assert_non_null(strstr(follow(OP_cuGraphExecUpdate_v2), "updated"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_graph_that_frees_all_is_not_followed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_last_allocation_at_an_address_is_left, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_update_from_or_to_a_graph_that_leaves_memory_is_an_obstacle, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
