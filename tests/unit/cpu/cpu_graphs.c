/* The CPU device's stream capture and graphs. */
#include "cpu_fixture.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>

static CUstream begin(unsigned flags, CUstreamCaptureMode mode)
{
    CUstream stream = new_stream(flags);
    OK(cuStreamBeginCapture(stream, mode));
    return stream;
}

static CUgraph end(CUstream stream)
{
    CUgraph graph;
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static CUresult end_in_error(CUstream stream)
{
    CUgraph graph;
    CUresult result = cuStreamEndCapture(stream, &graph);
    assert_null(graph);
    return result;
}

static CUgraph new_graph(void)
{
    CUgraph graph;
    OK(cuGraphCreate(&graph, 0));
    return graph;
}

/* Destroys the graph, which an executable one must outlive. */
static CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec exec;
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(cuGraphDestroy(graph));
    return exec;
}

static uint32_t run(CUgraphExec exec)
{
    t.words[0] = 0;
    OK(cuGraphLaunch(exec, NULL));
    OK(cuStreamSynchronize(NULL));
    return t.words[0];
}

static uint32_t run_once(CUgraph graph)
{
    CUgraphExec exec = instantiate(graph);
    uint32_t digits = run(exec);
    OK(cuGraphExecDestroy(exec));
    return digits;
}

#define APPEND_PARAMS(digit)                                                                                           \
    (&(CUgraphNodeParams){                                                                                             \
        .type = CU_GRAPH_NODE_TYPE_KERNEL,                                                                             \
        .kernel = {t.append, 1, 1, 1, 1, 1, 1, 0, (void *[]){&(CUdeviceptr){word(0)}, &(uint32_t){digit}}}})

static CUgraphNode add(CUgraph graph, CUgraphNode after, CUgraphNodeParams *params)
{
    CUgraphNode node;
    OK(cuGraphAddNode(&node, graph, &after, NULL, after != NULL, params));
    return node;
}

static void follow(CUstream later, CUstream earlier)
{
    CUevent event = new_event(0);
    OK(cuEventRecord(event, earlier));
    OK(cuStreamWaitEvent(later, event, 0));
}

TEST(capture_runs_nothing_and_follows_forks)
{
    CUstream origin = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL), fork = new_stream(0);
    OK(append(origin, 1));
    follow(fork, origin);
    OK(append(fork, 2));
    OK(cuMemsetD32Async(word(1), 9, 1, origin));
    follow(origin, fork);
    OK(append(origin, 3));
    CUgraph graph = end(origin);
    OK(cuCtxSynchronize());
    assert_true(t.words[0] == 0 && t.words[1] == 0);

    size_t nodes, edges;
    OK(cuGraphGetNodes(graph, NULL, &nodes));
    OK(cuGraphGetEdges(graph, NULL, NULL, NULL, &edges));
    assert_true(nodes == 4 && edges == 4);
    assert_int_equal(run_once(graph), 123);
    assert_int_equal(t.words[1], 9);
}

TEST(waiting_for_a_capture_invalidates_it)
{
    CUstream stream = begin(0, CU_STREAM_CAPTURE_MODE_RELAXED);
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream));
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    FAILS(STREAM_CAPTURE_INVALIDATED, append(stream, 1));
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(stream));
    OK(append(stream, 2));
    OK(cuStreamSynchronize(stream));
    assert_int_equal(t.words[0], 2);

    stream = begin(CU_STREAM_NON_BLOCKING, CU_STREAM_CAPTURE_MODE_RELAXED);
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuCtxSynchronize());
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(stream));

    stream = begin(0, CU_STREAM_CAPTURE_MODE_RELAXED);
    CUevent event = new_event(0);
    OK(cuEventRecord(event, stream));
    FAILS(CAPTURED_EVENT, cuEventQuery(event));
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(stream));
}

TEST(the_legacy_stream_cannot_touch_a_blocking_capture)
{
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUstream stream = begin(CU_STREAM_NON_BLOCKING, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(append(NULL, 1));
    OK(cuGraphDestroy(end(stream)));
    stream = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    FAILS(STREAM_CAPTURE_IMPLICIT, append(NULL, 1));
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(stream));
}

TEST(a_capture_must_be_closed_and_end_where_it_began)
{
    CUstream fork = new_stream(0), stream = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    FAILS(ILLEGAL_STATE, cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(ILLEGAL_STATE, end_in_error(fork));
    follow(fork, stream);
    OK(append(fork, 1));
    FAILS(STREAM_CAPTURE_UNJOINED, end_in_error(stream));

    stream = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    follow(fork, stream);
    FAILS(STREAM_CAPTURE_UNMATCHED, end_in_error(fork));
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(stream));

    CUevent event = new_event(0);
    OK(cuEventRecord(event, fork));
    stream = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    FAILS(STREAM_CAPTURE_ISOLATION, cuStreamWaitEvent(stream, event, 0));
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(stream));

    CUstream rival = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    stream = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuEventRecord(event, rival));
    FAILS(STREAM_CAPTURE_MERGE, cuStreamWaitEvent(stream, event, 0));
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(stream));
    FAILS(STREAM_CAPTURE_INVALIDATED, end_in_error(rival));
}

static void *try_to_allocate(void *result)
{
    cuCtxSetCurrent(t.context);
    *(CUresult *)result = cuMemAlloc(&(CUdeviceptr){0}, 1);
    return NULL;
}

TEST(the_capture_mode_says_who_may_allocate)
{
    for (CUstreamCaptureMode mode = 0; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        CUstream stream = begin(0, mode);
        pthread_t thread;
        CUresult other, own;
        assert_int_equal(pthread_create(&thread, NULL, try_to_allocate, &other), 0);
        pthread_join(thread, NULL);
        try_to_allocate(&own);
        assert_int_equal(other, mode == CU_STREAM_CAPTURE_MODE_GLOBAL ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : 0);
        assert_int_equal(own, mode != CU_STREAM_CAPTURE_MODE_RELAXED ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : 0);
        assert_int_equal(cuStreamEndCapture(stream, NULL), own ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0);
    }
}

TEST(edges_order_nodes_and_cycles_are_refused)
{
    CUgraph graph = new_graph(), inner = new_graph();
    add(inner, add(inner, NULL, APPEND_PARAMS(2)), APPEND_PARAMS(3));
    CUgraphNode last = add(graph, NULL, APPEND_PARAMS(4)), first = add(graph, NULL, APPEND_PARAMS(1)), child;
    OK(cuGraphAddChildGraphNode(&child, graph, &first, 1, inner));
    OK(cuGraphDestroy(inner));
    OK(cuGraphAddDependencies(graph, &child, &last, NULL, 1));
    FAILS(INVALID_VALUE, cuGraphAddDependencies(graph, &child, &last, NULL, 1));
    OK(cuGraphAddDependencies(graph, &last, &first, NULL, 1));
    FAILS(INVALID_VALUE, cuGraphInstantiate(&(CUgraphExec){0}, graph, 0));
    OK(cuGraphRemoveDependencies(graph, &last, &first, NULL, 1));

    CUgraph clone;
    OK(cuGraphClone(&clone, graph));
    OK(cuGraphNodeFindInClone(&last, last, clone));
    OK(cuGraphDestroyNode(last));
    assert_int_equal(run_once(graph), 1234);
    assert_int_equal(run_once(clone), 123);
}

TEST(updates_reach_only_later_launches)
{
    CUgraph graph = new_graph();
    CUgraphNode node = add(graph, NULL, APPEND_PARAMS(1));
    CUgraphExec exec;
    CUgraphExecUpdateResultInfo info;
    OK(cuGraphInstantiate(&exec, graph, 0));
    CUstream stream = new_stream(0);
    hold(stream);
    OK(cuGraphNodeSetParams(node, APPEND_PARAMS(3)));
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecNodeSetParams(exec, node, APPEND_PARAMS(2)));
    OK(cuGraphLaunch(exec, new_stream(0))); /* launches of one graph are in order on any streams */
    OK(cuGraphNodeSetEnabled(exec, node, 0));
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphNodeSetEnabled(exec, node, 1));
    OK(cuGraphExecUpdate(exec, graph, &info));
    add(graph, node, APPEND_PARAMS(9));
    FAILS(GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(exec, graph, &info));
    assert_int_equal(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
    open_gate();
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 123);
}

TEST(an_allocation_lives_from_its_launch_to_its_free)
{
    CUstream stream = begin(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUdeviceptr memory;
    OK(cuMemAllocAsync(&memory, 4, stream));
    OK(cuMemsetD32Async(memory, 4, 1, stream));
    OK(append_at(stream, memory, 2));
    OK(cuMemcpyAsync(word(0), memory, 4, stream));
    CUgraphExec exec = instantiate(end(stream));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(run(exec), 42);
        FAILS(INVALID_VALUE, cuGraphLaunch(exec, NULL));
        OK(cuMemFreeAsync(memory, NULL));
    }
    OK(cuGraphExecDestroy(exec));
    uint64_t used;
    OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
    assert_int_equal(used, 0);
}

static uint32_t run_conditional(CUgraphConditionalNodeType type, unsigned bodies, unsigned value)
{
    CUgraph graph = new_graph();
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
                                .conditional = {.type = type, .size = bodies, .ctx = t.context}};
    OK(cuGraphConditionalHandleCreate(&params.conditional.handle, graph, t.context, value,
                                      CU_GRAPH_COND_ASSIGN_DEFAULT));
    add(graph, add(graph, NULL, &params), APPEND_PARAMS(9));
    for (unsigned i = 0; i < bodies; i++)
        add(params.conditional.phGraph_out[i], NULL, APPEND_PARAMS(i + 1));
    return run_once(graph);
}

TEST(conditional_nodes_pick_a_body)
{
    assert_int_equal(run_conditional(CU_GRAPH_COND_TYPE_IF, 1, 0), 9);
    assert_int_equal(run_conditional(CU_GRAPH_COND_TYPE_IF, 2, 5), 19);
    assert_int_equal(run_conditional(CU_GRAPH_COND_TYPE_IF, 2, 0), 29);
    assert_int_equal(run_conditional(CU_GRAPH_COND_TYPE_SWITCH, 3, 2), 39);
    assert_int_equal(run_conditional(CU_GRAPH_COND_TYPE_SWITCH, 3, 3), 9);
    assert_int_equal(run_conditional(CU_GRAPH_COND_TYPE_WHILE, 1, 0), 9);
}

static void note_digits(void *unused)
{
    (void)unused;
    t.words[1] = t.words[0] + 1;
}

TEST(a_user_object_outlives_the_last_launch)
{
    CUgraph graph = new_graph();
    CUuserObject user;
    add(graph, NULL, APPEND_PARAMS(7));
    OK(cuUserObjectCreate(&user, NULL, note_digits, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph, user, 1, CU_GRAPH_USER_OBJECT_MOVE));
    CUgraphExec exec = instantiate(graph);
    hold(NULL);
    OK(cuGraphLaunch(exec, NULL));
    OK(cuGraphExecDestroy(exec));
    open_gate();
    while (!t.words[1])
        sched_yield();
    assert_int_equal(t.words[1], 8);
}

TEST(destroying_the_parent_invalidates_a_capture_into_its_child)
{
    CUgraph parent = new_graph(), original = new_graph(), child, captured;
    CUgraphNode node;
    OK(cuGraphAddChildGraphNode(&node, parent, NULL, 0, original));
    OK(cuGraphChildGraphNodeGetGraph(node, &child));
    CUstream stream = new_stream(0);
    OK(cuStreamBeginCaptureToGraph(stream, child, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(append(stream, 1));
    OK(cuGraphDestroy(parent));
    FAILS(STREAM_CAPTURE_INVALIDATED, append(stream, 2));
    FAILS(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &captured));
    assert_null(captured);
    OK(cuGraphDestroy(original));
}

TEST(a_drawing_has_every_node_and_edge)
{
    CUgraph graph;
    CUstream stream = new_stream(0);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemsetD32Async(word(0), 0, 1, stream));
    OK(append(stream, 1));
    OK(cuStreamEndCapture(stream, &graph));
    char path[32];
    unsigned long fill, kernel, from, to;
    FILE *file = tmpfile();
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    OK(cuGraphDebugDotPrint(graph, path, 0));
    assert_int_equal(fscanf(file,
                            "digraph dot { n%lu [label=\"0: MEMSET\"]; n%lu [label=\"1: KERNEL%*[^;]; n%lu -> n%lu",
                            &fill, &kernel, &from, &to),
                     4);
    assert_true(from == fill && to == kernel);
    fclose(file);
    FAILS(OPERATING_SYSTEM, cuGraphDebugDotPrint(graph, "/", 0));
    OK(cuGraphDestroy(graph));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(capture_runs_nothing_and_follows_forks),
        IN_CONTEXT(waiting_for_a_capture_invalidates_it),
        IN_CONTEXT(the_legacy_stream_cannot_touch_a_blocking_capture),
        IN_CONTEXT(a_capture_must_be_closed_and_end_where_it_began),
        IN_CONTEXT(destroying_the_parent_invalidates_a_capture_into_its_child),
        IN_CONTEXT(the_capture_mode_says_who_may_allocate),
        IN_CONTEXT(edges_order_nodes_and_cycles_are_refused),
        IN_CONTEXT(updates_reach_only_later_launches),
        IN_CONTEXT(an_allocation_lives_from_its_launch_to_its_free),
        IN_CONTEXT(conditional_nodes_pick_a_body),
        IN_CONTEXT(a_drawing_has_every_node_and_edge),
        IN_CONTEXT(a_user_object_outlives_the_last_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
