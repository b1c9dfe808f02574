/* Graphs' fillers, on a model of how NVIDIA's driver 580 chooses the addresses of graphs' allocations. */
#include "worker/addresses/graph_fillers.h"
#include "worker/core/context.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

struct driver driver;
void (*driver_hint_mapping)(struct mapping_hint *hint);

CUcontext context_enter(CUcontext context)
{
    return context;
}

CUdevice context_device(CUcontext context)
{
    (void)context;
    return 0;
}

CUcontext job_context(const struct job *job)
{
    return job->origin.context;
}

/* ---- The model. It takes any hole that is large enough, and never joins two. */

enum { MOST = 1000, MOST_CHUNKS = 4, MIB = 1 << 20 };
static const uint64_t LOWEST = 0x302000000;

struct CUgraph_st {
    struct span chunks[MOST_CHUNKS];
    size_t count;
    uint64_t next; /* what is free of the last chunk begins here */
};

static struct span holes[MOST];
static size_t hole_count, graph_count;
static uint64_t top;
static unsigned seed;

static uint64_t take_chunk(size_t size)
{
    for (size_t i = 0, first = (size_t)rand_r(&seed); i < hole_count; i++) {
        struct span *hole = &holes[(first + i) % hole_count];
        if (hole->size >= size) {
            *hole = (struct span){hole->start + size, hole->size - size};
            return hole->start - size;
        }
    }
    return (top += size) - size;
}

static uint64_t allocate(CUgraph graph, size_t size)
{
    uint64_t end = graph->count ? span_end(&graph->chunks[graph->count - 1]) : 0;
    if (size > end - graph->next) {
        const struct span chunk = {take_chunk(round_up(size, GRAPH_UNIT)), round_up(size, GRAPH_UNIT)};
        assert_true(graph->count < MOST_CHUNKS);
        graph->chunks[graph->count++] = chunk;
        graph->next = chunk.start == end ? graph->next : chunk.start;
    }
    return (graph->next += size) - size;
}

static CUresult create(CUgraph *graph, unsigned flags)
{
    (void)flags;
    graph_count++;
    *graph = calloc(1, sizeof **graph);
    return CUDA_SUCCESS;
}

static CUresult destroy(CUgraph graph)
{
    assert_true(hole_count + graph->count <= MOST);
    for (size_t i = 0; i < graph->count; i++)
        holes[hole_count++] = graph->chunks[i];
    graph_count--;
    free(graph);
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                         CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    (void)node, (void)dependencies, (void)count;
    params->dptr = allocate(graph, params->bytesize);
    return CUDA_SUCCESS;
}

static CUresult reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                        unsigned long long flags)
{
    (void)size, (void)alignment, (void)wanted, (void)flags;
    *address = LOWEST;
    return CUDA_SUCCESS;
}

static CUresult unreserve(CUdeviceptr address, size_t size)
{
    (void)address, (void)size;
    return CUDA_SUCCESS;
}

static void restart(void)
{
    driver.cuMemAddressReserve = reserve;
    driver.cuMemAddressFree = unreserve;
    driver.cuGraphCreate = create;
    driver.cuGraphDestroy = destroy;
    driver.cuGraphAddMemAllocNode = add_node;
    assert_int_equal(graph_count, 0);
    hole_count = 0;
    top = LOWEST;
}

/* ---- Tests */

struct history {
    CUgraph graph;
    struct span allocations[MOST_CHUNKS];
};

/* Those that have a graph, in their order. */
static void replay(struct history *histories, size_t count)
{
    struct graph_fillers fillers = {0};
    for (struct history *each = histories; each < histories + count; each++) {
        if (each->graph)
            create(&each->graph, 0);
        for (size_t i = 0; each->graph && i < MOST_CHUNKS; i++) {
            const struct span wanted = each->allocations[i];
            struct object object = {.serial = 2 + (uint64_t)(each - histories)};
            const CUgraphNodeParams node = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc.bytesize = wanted.size};
            const struct job job = {
                .frame.type = OP_ydAddNode, .origin.subject = &object, .request.arguments[5] = (uint64_t)&node};
            graph_fillers_prepare(&fillers, &job, wanted.start);
            assert_int_equal(allocate(each->graph, wanted.size), wanted.start);
        }
    }
    graph_fillers_fini(&fillers);
}

static void destroy_all(const struct history *histories, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (histories[i].graph)
            destroy(histories[i].graph);
}

static void the_graphs_that_are_left_get_their_addresses_again(void **state)
{
    (void)state;
    enum { GRAPHS = 12 };
    static const size_t sizes[] = {512, 4096, MIB, 20 * MIB, 32 * MIB, 40 * MIB, 70 * MIB, 1000 * MIB};
    for (unsigned round = 0; round < 500; round++) {
        struct history histories[GRAPHS] = {0};
        seed = round;
        restart();
        for (size_t i = 0; i < GRAPHS; i++) {
            create(&histories[i].graph, 0);
            for (size_t j = 0; j < MOST_CHUNKS; j++) {
                size_t size = sizes[rand_r(&seed) % 8];
                histories[i].allocations[j] = (struct span){allocate(histories[i].graph, size), size};
            }
            struct history *victim = &histories[(size_t)rand_r(&seed) % (i + 1)];
            destroy_all(victim, 1);
            victim->graph = NULL;
        }
        destroy_all(histories, GRAPHS);
        restart();
        replay(histories, GRAPHS);
        destroy_all(histories, GRAPHS);
    }
    restart();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_graphs_that_are_left_get_their_addresses_again)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
