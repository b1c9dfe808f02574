#include "client/cupti/functions.h"

#include "base/log.h"
#include "base/map.h"
#include "client/cupti/activity.h"
#include "client/cupti/buffers.h"
#include "client/cupti/numbers.h"
#include "client/cupti/subscriber.h"
#include "client/profile/calls.h"
#include "client/profile/collector.h"
#include "client/state/context.h"
#include "client/state/session.h"

#include <stdio.h>

int functions_refuse(const char *what)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct map said;
    uint64_t key = hash_bytes(0, what, strlen(what));
    pthread_mutex_lock(&lock);
    bool first = !map_get(&said, key) && map_put(&said, key, 1);
    pthread_mutex_unlock(&lock);
    if (first)
        log_warn("%s is not supported: profilers get a remote GPU's calls, kernels, copies and memsets, and no more. "
                 "For the rest, profile on the GPU's own node.",
                 what);
    return CUPTI_UNSUPPORTED;
}

/* Returns `result`, and names what is not supported. */
static int explain(int result, const char *what, uint32_t number)
{
    char text[80];
    snprintf(text, sizeof text, "CUPTI's %s %u", what, number);
    return result == CUPTI_UNSUPPORTED ? functions_refuse(text) : result;
}

/* ---- Calls are observed only while the profiler wants something of them. */

/* The profiler is not told of the calls that its own callbacks make. */
static _Thread_local bool in_observer;

static bool may_observe(void)
{
    return !in_observer && !buffers_are_locked() && !session.forked;
}

static void on_enter(struct observed_call *call)
{
    if (!may_observe() || (call->is_query && !subscriber_watches_calls()))
        return;
    in_observer = true;
    call->callback_number = numbers_of_driver_call(call);
    subscriber_enter(call, call->callback_number);
    activity_enter(call, call->callback_number);
    in_observer = false;
}

static void on_leave(struct observed_call *call, CUresult result)
{
    if (!may_observe() || (!call->callback_number && !call->record_kind))
        return;
    in_observer = true;
    activity_leave(call, result);
    subscriber_leave(call, call->callback_number, result);
    in_observer = false;
}

/* Returns `result`. */
static int update(int result)
{
    static const struct call_observer observer = {on_enter, on_leave};
    bool wanted = activity_is_wanted() || subscriber_watches_calls();
    if (wanted)
        numbers_init();
    calls_set_observer(wanted ? &observer : NULL);
    return result;
}

/* ---- Callbacks */

static int unsubscribe(void *subscriber)
{
    return update(subscriber_remove(subscriber));
}

static int enable_callback(uint32_t enable, void *subscriber, uint32_t domain, uint32_t callback_id)
{
    return update(explain(subscriber_enable(enable, subscriber, domain, callback_id), "domain of callbacks", domain));
}

static int enable_domain(uint32_t enable, void *subscriber, uint32_t domain)
{
    return update(explain(subscriber_enable_domain(enable, subscriber, domain), "domain of callbacks", domain));
}

/* ---- Activity */

static int enable_kind(uint32_t kind)
{
    return update(explain(activity_set_kind(kind, true), "kind of record", kind));
}

static int disable_kind(uint32_t kind)
{
    return update(activity_set_kind(kind, false));
}

static int enable_driver_call(uint32_t callback_id, uint8_t enable)
{
    return activity_set_call(CUPTI_DRIVER, callback_id, enable);
}

static int enable_runtime_call(uint32_t callback_id, uint8_t enable)
{
    return activity_set_call(CUPTI_RUNTIME, callback_id, enable);
}

/* A record is only written once it is complete, so forcing changes nothing. */
static int flush(uint32_t flags)
{
    (void)flags;
    if (buffers_are_locked())
        return CUPTI_BAD_OPERATION;
    collector_fetch();
    buffers_flush();
    return CUPTI_OK;
}

static int count_dropped(CUcontext context, uint32_t stream, size_t *dropped)
{
    (void)context, (void)stream;
    if (!dropped)
        return CUPTI_BAD_PARAMETER;
    *dropped = buffers_take_dropped() + collector_take_dropped();
    return CUPTI_OK;
}

/* The first ten say how CUPTI should size and share out its own buffers, which changes no record. */
static int set_attribute(uint32_t attribute, const size_t *size, const void *value)
{
    enum { LAST_ABOUT_BUFFERS = 9, THREAD_NAMING = 21 };
    if (!size || !value)
        return CUPTI_BAD_PARAMETER;
    if (attribute == THREAD_NAMING)
        return *size >= sizeof(uint32_t) ? activity_set_thread_naming(*(const uint32_t *)value) : CUPTI_BAD_PARAMETER;
    return explain(attribute <= LAST_ABOUT_BUFFERS ? CUPTI_OK : CUPTI_UNSUPPORTED, "attribute", attribute);
}

static int finalize(void)
{
    activity_reset();
    subscriber_reset();
    buffers_flush();
    return update(CUPTI_OK);
}

/* ---- The forms that name a subscriber, of which there is only one here */

static int enable_kind_v2(void *subscriber, uint32_t kind)
{
    return subscriber ? enable_kind(kind) : CUPTI_BAD_PARAMETER;
}

static int disable_kind_v2(void *subscriber, uint32_t kind)
{
    return subscriber ? disable_kind(kind) : CUPTI_BAD_PARAMETER;
}

static int set_attribute_v2(void *subscriber, uint32_t attribute, const size_t *size, const void *value)
{
    (void)subscriber;
    return set_attribute(attribute, size, value);
}

static int next_record_v2(void *subscriber, uint8_t *buffer, size_t used, void **record)
{
    (void)subscriber;
    return buffers_next_record(buffer, used, record);
}

static int read_clock_v2(void *subscriber, uint64_t *now)
{
    (void)subscriber;
    return activity_read_clock(now);
}

/* ---- Ids */

static int device_id(CUcontext handle, uint32_t *id)
{
    const struct context *context = handle ? context_find(handle) : context_current();
    if (context && id)
        *id = (uint32_t)context->device;
    return !id ? CUPTI_BAD_PARAMETER : context ? CUPTI_OK : CUPTI_BAD_CONTEXT;
}

static int context_id(CUcontext handle, uint32_t *id)
{
    if (!id || !context_find(handle))
        return id ? CUPTI_BAD_CONTEXT : CUPTI_BAD_PARAMETER;
    *id = observed_id(handle);
    return CUPTI_OK;
}

static int stream_id(CUcontext handle, CUstream stream, uint32_t *id)
{
    if (!stream || stream == CU_STREAM_LEGACY)
        return context_id(handle ? handle : this_thread.current, id);
    if (!id || !stream_find(stream))
        return id ? CUPTI_BAD_STREAM : CUPTI_BAD_PARAMETER;
    *id = observed_id(stream);
    return CUPTI_OK;
}

static int stream_id_by_default(CUcontext handle, CUstream stream, uint8_t per_thread, uint32_t *id)
{
    return stream_id(handle, !stream && per_thread ? CU_STREAM_PER_THREAD : stream, id);
}

/* For a graph, and for an executable one. */
static int graph_id(const void *graph, uint32_t *id)
{
    if (!graph || !id)
        return CUPTI_BAD_PARAMETER;
    *id = observed_id(graph);
    return CUPTI_OK;
}

static int node_id(CUgraphNode node, uint64_t *id)
{
    if (!node || !id)
        return CUPTI_BAD_PARAMETER;
    *id = observed_id(node);
    return CUPTI_OK;
}

/* A function may ignore the last of its arguments, which the calling convention allows. */
void *functions_find(const char *name)
{
    static const struct {
        const char *name;
        void *function;
    } functions[] = {
        {"Subscribe", subscriber_add},
        {"Subscribe_v2", subscriber_add},
        {"Unsubscribe", unsubscribe},
        {"EnableCallback", enable_callback},
        {"EnableDomain", enable_domain},
        {"GetCallbackState", subscriber_is_enabled},
        {"Finalize", finalize},
        {"ActivityEnable", enable_kind},
        {"ActivityEnable_v2", enable_kind_v2},
        {"ActivityDisable", disable_kind},
        {"ActivityDisable_v2", disable_kind_v2},
        {"ActivityEnableDriverApi", enable_driver_call},
        {"ActivityEnableRuntimeApi", enable_runtime_call},
        {"ActivityRegisterCallbacks", buffers_register},
        {"ActivityRegisterCallbacks_v2", buffers_register_v2},
        {"ActivityRegisterTimestampCallback", activity_set_clock},
        {"ActivityFlushAll", flush},
        {"ActivityGetNextRecord", buffers_next_record},
        {"ActivityGetNextRecord_v2", next_record_v2},
        {"ActivityGetNumDroppedRecords", count_dropped},
        {"ActivitySetAttribute", set_attribute},
        {"ActivitySetAttribute_v2", set_attribute_v2},
        {"ActivityPushExternalCorrelationId", activity_push_id},
        {"ActivityPopExternalCorrelationId", activity_pop_id},
        {"SetThreadIdType", activity_set_thread_naming},
        {"GetThreadIdType", activity_get_thread_naming},
        {"GetTimestamp", activity_read_clock},
        {"GetTimestamp_v2", read_clock_v2},
        {"GetDeviceId", device_id},
        {"GetContextId", context_id},
        {"GetStreamId", stream_id},
        {"GetStreamIdEx", stream_id_by_default},
        {"GetGraphId", graph_id},
        {"GetGraphExecId", graph_id},
        {"GetGraphNodeId", node_id},
    };
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(name + strlen("cupti"), functions[i].name) == 0)
            return functions[i].function;
    return NULL;
}
