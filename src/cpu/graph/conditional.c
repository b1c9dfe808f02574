#include "cpu/graph/conditional.h"

#include "cpu/core/context.h"
#include "cpu/core/graph.h"
#include "cpu/graph/submit.h"

struct condition {
    struct work work; /* runs at the start of each launch, to reset the value */
    uint32_t value, initial;
    bool resets;
};

struct conditional_work {
    struct work work;
    struct pointers bodies; /* clones, so that updating the graph later does not change this launch */
};

static bool reset_condition(struct work *work)
{
    struct condition *condition = (struct condition *)work;
    if (condition->resets)
        condition->value = condition->initial;
    return true;
}

static CUgraph outermost(CUgraph graph)
{
    while (graph->parent)
        graph = graph->parent->graph;
    return graph;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph, CUcontext context,
                                        unsigned initial, unsigned flags)
{
    static const struct work_class class = {.try_run = reset_condition};
    DRIVER_ENTER();
    REQUIRE(handle && object_is(graph, OBJECT_GRAPH) && !(flags & ~CU_GRAPH_COND_ASSIGN_DEFAULT));
    TRY(context_get(context, &context));
    struct condition *condition = work_create(sizeof *condition, &class, CU_GRAPH_NODE_TYPE_EMPTY);
    if (!condition)
        return CUDA_ERROR_OUT_OF_MEMORY;
    condition->initial = initial;
    condition->resets = flags;
    CUresult result = pointers_append(&outermost(graph)->conditions, condition);
    if (result == CUDA_SUCCESS)
        *handle = address_of(&condition->value);
    else
        work_release(&condition->work);
    return result;
}

CUresult conditional_attach(CUgraphNode node, CUDA_CONDITIONAL_NODE_PARAMS *params)
{
    static const unsigned max_bodies[] = {
        [CU_GRAPH_COND_TYPE_IF] = 2, [CU_GRAPH_COND_TYPE_WHILE] = 1, [CU_GRAPH_COND_TYPE_SWITCH] = 1 << 16};
    REQUIRE(params->type <= CU_GRAPH_COND_TYPE_SWITCH && params->size && params->size <= max_bodies[params->type]);
    const void *condition = pointer_of(params->handle - offsetof(struct condition, value));
    REQUIRE(pointers_contain(&outermost(node->graph)->conditions, condition));
    for (unsigned i = 0; i < params->size; i++) {
        CUgraph body;
        TRY(graph_create(&body));
        TRY(node_adopt(node, body));
    }
    params->phGraph_out = (CUgraph *)node->children.items;
    return CUDA_SUCCESS;
}

static CUresult run_body(CUgraph body, CUcontext context)
{
    pthread_mutex_lock(&driver_lock);
    struct task *end = NULL;
    CUresult result = graph_submit(body, context, NULL, &end);
    task_wait(end);
    task_release(end);
    pthread_mutex_unlock(&driver_lock);
    return result ? result : context->error;
}

static CUresult run_conditional(struct work *work, CUcontext context)
{
    const struct pointers *bodies = &((struct conditional_work *)work)->bodies;
    const volatile uint32_t *value = pointer_of(work->params.conditional.handle);
    if (work->params.conditional.type == CU_GRAPH_COND_TYPE_WHILE) {
        while (*value)
            TRY(run_body(bodies->items[0], context));
        return CUDA_SUCCESS;
    }
    uint32_t choice = work->params.conditional.type == CU_GRAPH_COND_TYPE_IF ? !*value : *value;
    return choice < bodies->count ? run_body(bodies->items[choice], context) : CUDA_SUCCESS;
}

static void fini_conditional(struct work *work)
{
    struct pointers *bodies = &((struct conditional_work *)work)->bodies;
    for (size_t i = 0; i < bodies->count; i++)
        graph_destroy(bodies->items[i]);
    pointers_clear(bodies);
}

CUresult conditional_work_create(CUgraphNode node, struct work **work)
{
    static const struct work_class class = {.run = run_conditional, .fini = fini_conditional, .only_waits = true};
    struct conditional_work *conditional = work_create(sizeof *conditional, &class, CU_GRAPH_NODE_TYPE_CONDITIONAL);
    if (!conditional)
        return CUDA_ERROR_OUT_OF_MEMORY;
    conditional->work.params = node->work->params;
    for (size_t i = 0; i < node->children.count; i++) {
        CUgraph body = NULL;
        if (graph_clone(node->children.items[i], &body) || pointers_append(&conditional->bodies, body)) {
            if (body)
                graph_destroy(body);
            work_release(&conditional->work);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    }
    *work = &conditional->work;
    return CUDA_SUCCESS;
}
