#include "client/cupti/subscriber.h"

#include "client/cupti/numbers.h"
#include "client/rpc/function.h"
#include "client/state/context.h"

enum resource_event {
    GRAPH_CREATED = 9,
    GRAPH_CLONED = 11,
    NODE_CREATED = 13,
    EXEC_CREATED = 18,
    RESOURCE_EVENTS = 64,
};

/* CUPTI's CUpti_ResourceData and CUpti_GraphData. */
struct resource {
    CUcontext context;
    CUstream stream;
    struct graph_resource {
        CUgraph graph, original_graph;
        CUgraphNode node, original_node;
        CUgraphNodeType node_type;
        CUgraphNode dependency;
        CUgraphExec exec;
    } * graph;
};

static atomic_bool taken;
static cupti_subscriber *_Atomic callback;
static void *_Atomic user_data;
static atomic_bool calls[NUMBERS_LIMIT], resources[RESOURCE_EVENTS];
static atomic_int watched; /* how many of `calls` are set */

/* ---- What is wanted */

int subscriber_add(void **handle, cupti_subscriber *wanted, void *user)
{
    if (!handle)
        return CUPTI_BAD_PARAMETER;
    if (atomic_exchange(&taken, true))
        return CUPTI_HAS_SUBSCRIBER;
    user_data = user;
    callback = wanted;
    *handle = (void *)&taken;
    return CUPTI_OK;
}

static int find_switch(void *handle, uint32_t domain, uint32_t callback_id, atomic_bool **found)
{
    if (handle != (void *)&taken || !taken)
        return CUPTI_BAD_PARAMETER;
    if (domain != CUPTI_DRIVER && domain != CUPTI_RESOURCE)
        return CUPTI_UNSUPPORTED;
    if (callback_id >= (domain == CUPTI_DRIVER ? NUMBERS_LIMIT : RESOURCE_EVENTS))
        return CUPTI_BAD_PARAMETER;
    *found = domain == CUPTI_DRIVER ? &calls[callback_id] : &resources[callback_id];
    return CUPTI_OK;
}

int subscriber_enable(uint32_t enable, void *handle, uint32_t domain, uint32_t callback_id)
{
    atomic_bool *setting;
    int result = find_switch(handle, domain, callback_id, &setting);
    if (!result && atomic_exchange(setting, enable != 0) != (enable != 0) && domain == CUPTI_DRIVER)
        watched += enable ? 1 : -1;
    return result;
}

int subscriber_enable_domain(uint32_t enable, void *handle, uint32_t domain)
{
    int result = CUPTI_OK;
    for (uint32_t id = 1; !result && id < (domain == CUPTI_DRIVER ? NUMBERS_LIMIT : RESOURCE_EVENTS); id++)
        result = subscriber_enable(enable, handle, domain, id);
    return result;
}

int subscriber_is_enabled(uint32_t *enabled, void *handle, uint32_t domain, uint32_t callback_id)
{
    atomic_bool *setting;
    int result = enabled ? find_switch(handle, domain, callback_id, &setting) : CUPTI_BAD_PARAMETER;
    if (!result)
        *enabled = *setting;
    return result;
}

int subscriber_remove(void *handle)
{
    int result = subscriber_enable_domain(false, handle, CUPTI_DRIVER);
    if (result)
        return result;
    subscriber_enable_domain(false, handle, CUPTI_RESOURCE);
    callback = NULL;
    taken = false;
    return CUPTI_OK;
}

void subscriber_reset(void)
{
    subscriber_remove((void *)&taken);
}

/* PyTorch asks to hear of new contexts for as long as it runs. That alone must not slow every call. */
bool subscriber_watches_calls(void)
{
    return watched > 0;
}

/* ---- Callbacks */

static void tell(uint32_t domain, uint32_t callback_id, const void *data)
{
    cupti_subscriber *present = callback;
    if (present)
        present(user_data, domain, callback_id, data);
}

static bool begins_with(const char *name, const char *start)
{
    return strncmp(name, start, strlen(start)) == 0;
}

static const char *kernel_of(const struct observed_call *call)
{
    void *const *parameters = call->parameters;
    const struct function *function = NULL;
    if (begins_with(call->name, "cuLaunchKernelEx"))
        function = function_find(parameters[1]);
    else if (begins_with(call->name, "cuLaunchKernel") || begins_with(call->name, "cuLaunchCooperativeKernel"))
        function = function_find(parameters[0]);
    return function ? function->name : NULL;
}

static void tell_of_call(struct observed_call *call, uint32_t number, CUresult *result)
{
    CUcontext context = this_thread.current;
    struct cupti_callback data = {.is_exit = result != NULL,
                                  .function = call->name,
                                  .parameters = call->parameters,
                                  .result = result,
                                  .kernel = kernel_of(call),
                                  .context = context,
                                  .context_id = context ? observed_id(context) : 0,
                                  .own_data = &call->subscriber_data,
                                  .correlation = call->id};
    tell(CUPTI_DRIVER, number, &data);
}

/* Each of these calls returns what it creates through its first parameter, and has the graph as its second. XLA relies
 * on hearing of a node before the end of the call that adds it. */
static void tell_of_graph(const struct observed_call *call)
{
    void **const *parameters = call->parameters;
    enum resource_event event;
    struct graph_resource graph;
    if (begins_with(call->name, "cuGraphAdd") && strstr(call->name, "Node")) {
        event = NODE_CREATED;
        graph = (struct graph_resource){.graph = (CUgraph)parameters[1], .node = *parameters[0]};
    } else if (begins_with(call->name, "cuGraphInstantiate")) {
        event = EXEC_CREATED;
        graph = (struct graph_resource){.graph = (CUgraph)parameters[1], .exec = *parameters[0]};
    } else if (begins_with(call->name, "cuGraphClone")) {
        event = GRAPH_CLONED;
        graph = (struct graph_resource){.graph = *parameters[0], .original_graph = (CUgraph)parameters[1]};
    } else if (begins_with(call->name, "cuGraphCreate")) {
        event = GRAPH_CREATED;
        graph = (struct graph_resource){.graph = *parameters[0]};
    } else {
        return;
    }
    if (resources[event])
        tell(CUPTI_RESOURCE, event, &(struct resource){.context = this_thread.current, .graph = &graph});
}

void subscriber_enter(struct observed_call *call, uint32_t number)
{
    call->subscriber_told = number && calls[number];
    if (call->subscriber_told)
        tell_of_call(call, number, NULL);
}

void subscriber_leave(struct observed_call *call, uint32_t number, CUresult result)
{
    if (!result && watched && begins_with(call->name, "cuGraph"))
        tell_of_graph(call);
    if (call->subscriber_told && calls[number])
        tell_of_call(call, number, &result);
}
