/* Uses CUPTI as PyTorch's and XLA's profilers do, with NVIDIA's own headers and library. It checks what it is given,
 * and prints a line for each record of work. */
#include "../support/measure.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>
#include <cupti_profiler_target.h>
#include <string.h>
#include <unistd.h>

enum { LAUNCHES = 40, MOST_CALLS = 4096, BUFFER_SIZE = 2048 };

static const char code[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }";

static CUfunction kernel;
static int starved, buffers_out, entered, left, nodes_created;
static uint64_t began, last_end;

/* Neither in nanoseconds nor from the same start as any clock of the system. */
static uint64_t odd_clock(void)
{
    return (uint64_t)(now() * 3e9) + (1ULL << 61);
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = starved ? NULL : malloc(BUFFER_SIZE);
    *size = *buffer ? BUFFER_SIZE : 0;
    *most_records = 0;
    if (*buffer)
        memset(*buffer, 0xff, BUFFER_SIZE);
    buffers_out += *buffer != NULL;
}

static void print_work(const char *what, uint32_t correlation, uint64_t start, uint64_t end, const uint64_t *ids)
{
    REQUIRE(correlation < MOST_CALLS && began < start && start <= end);
    last_end = end > last_end ? end : last_end;
    printf("%s, operator %lu\n", what, ids[correlation]);
}

/* Each buffer is read by itself, since PyTorch reads them in any order. */
static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    uint64_t ids[MOST_CALLS] = {0};
    char text[200];
    const char *name;
    CUptiResult result;
    for (CUpti_Activity *record = NULL; !(result = cuptiActivityGetNextRecord(buffer, used, &record));) {
        const CUpti_ActivityExternalCorrelation *id = (void *)record;
        const CUpti_ActivityAPI *call = (void *)record;
        const CUpti_ActivityKernel10 *k = (void *)record;
        const CUpti_ActivityMemcpy6 *copy = (void *)record;
        const CUpti_ActivityMemset4 *set = (void *)record;
        switch (record->kind) {
        case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION:
            REQUIRE(id->externalKind == CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0 && id->correlationId < MOST_CALLS);
            ids[id->correlationId] = id->externalId;
            break;
        case CUPTI_ACTIVITY_KIND_DRIVER:
        case CUPTI_ACTIVITY_KIND_RUNTIME:
            REQUIRE(call->correlationId < MOST_CALLS && call->start <= call->end);
            REQUIRE(call->processId == (uint32_t)getpid() && call->threadId == (uint32_t)getpid());
            OK(cuptiGetCallbackName(record->kind == CUPTI_ACTIVITY_KIND_DRIVER ? CUPTI_CB_DOMAIN_DRIVER_API
                                                                               : CUPTI_CB_DOMAIN_RUNTIME_API,
                                    call->cbid, &name));
            printf("call %s\n", name);
            break;
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
            REQUIRE(!k->graphId && !k->isDeviceLaunched && !k->deviceId && k->streamId && k->contextId);
            snprintf(text, sizeof text, "kernel %s %dx%d of %d with %d", k->name, k->gridX, k->gridY, k->blockX,
                     k->dynamicSharedMemory);
            print_work(text, k->correlationId, k->start, k->end, ids);
            break;
        case CUPTI_ACTIVITY_KIND_MEMCPY:
            REQUIRE(copy->copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH);
            REQUIRE(copy->srcKind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
            REQUIRE(copy->dstKind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE);
            snprintf(text, sizeof text, "download of %lu", copy->bytes);
            print_work(text, copy->correlationId, copy->start, copy->end, ids);
            break;
        default:
            REQUIRE(record->kind == CUPTI_ACTIVITY_KIND_MEMSET && set->memoryKind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
            snprintf(text, sizeof text, "memset of %lu to %u", set->bytes, set->value);
            print_work(text, set->correlationId, set->start, set->end, ids);
        }
    }
    REQUIRE(result == CUPTI_ERROR_MAX_LIMIT_REACHED);
    buffers_out--;
    free(buffer);
}

static void on_event(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
    const CUpti_CallbackData *call = data;
    REQUIRE(user == &kernel);
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
        const CUpti_GraphData *graph = ((const CUpti_ResourceData *)data)->resourceDescriptor;
        uint64_t node = 0;
        REQUIRE(id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED && !cuptiGetGraphNodeId(graph->node, &node) && node);
        nodes_created++;
        return;
    }
    const cuLaunchKernel_params *launch = call->functionParams;
    uint32_t device = 1;
    REQUIRE(id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel && strcmp(call->symbolName, "nothing") == 0);
    REQUIRE(launch->f == kernel && launch->gridDimY == 2 && launch->sharedMemBytes == 16);
    REQUIRE(!cuptiGetDeviceId(call->context, &device) && device == 0);
    if (call->callbackSite == CUPTI_API_ENTER) {
        *call->correlationData = ++entered;
    } else {
        REQUIRE(*call->correlationData == (uint64_t)++left && *(CUresult *)call->functionReturnValue == CUDA_SUCCESS);
    }
}

static void launch(int count)
{
    for (int i = 0; i < count; i++)
        OK(cuLaunchKernel(kernel, 3, 2, 1, 5, 1, 1, 16, NULL, NULL, NULL));
}

static void set_kinds(CUptiResult (*set)(CUpti_ActivityKind))
{
    const CUpti_ActivityKind kinds[] = {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,    CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
        CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_RUNTIME,
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        OK(set(kinds[i]));
}

static void profile(void *memory)
{
    char host[100];
    uint64_t popped;
    began = odd_clock();
    set_kinds(cuptiActivityEnable);
    OK(cuptiActivityPushExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, 7));
    OK(cudaMemsetAsync(memory, 9, 300, NULL));
    OK(cuptiActivityPushExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, 8));
    launch(LAUNCHES);
    REQUIRE(!cuptiActivityPopExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, &popped) && popped == 8);
    OK(cuptiActivityPopExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, NULL));
    OK(cudaMemcpy(host, memory, sizeof host, cudaMemcpyDeviceToHost));
    OK(cudaDeviceSynchronize());
    set_kinds(cuptiActivityDisable);
    launch(1);
    /* PyTorch only flushes if CUPTI holds a buffer. */
    REQUIRE(starved || buffers_out == 1);
    OK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    REQUIRE(buffers_out == 0 && last_end < odd_clock());
    size_t dropped;
    OK(cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped));
    printf("dropped %s\n", dropped >= LAUNCHES ? "all" : dropped ? "some" : "none");
}

static void subscribe(void)
{
    CUpti_SubscriberHandle subscriber, second;
    CUgraph graph;
    CUgraphNode node;
    OK(cuptiSubscribe(&subscriber, on_event, &kernel));
    REQUIRE(cuptiSubscribe(&second, on_event, NULL) == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    OK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
    OK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED));
    launch(3);
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddEmptyNode(&node, graph, NULL, 0));
    OK(cuptiUnsubscribe(subscriber));
    launch(1);
    REQUIRE(entered == 3 && left == 3 && nodes_created == 1);
    OK(cudaDeviceSynchronize()); /* a trace has no times for work that is unfinished at the exit */
}

int main(void)
{
    CUmodule module;
    void *memory;
    uint32_t version;
    const char *text;
    OK(cudaMalloc(&memory, 1000));
    OK(cuModuleLoadData(&module, code));
    OK(cuModuleGetFunction(&kernel, module, "nothing"));
    REQUIRE(!cuptiGetVersion(&version) && version == CUPTI_API_VERSION);
    OK(cuptiActivityRegisterTimestampCallback(odd_clock));
    OK(cuptiActivityRegisterCallbacks(give_buffer, take_buffer));
    OK(cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
    for (int i = 0; i < 3; i++) {
        starved = i == 1;
        profile(memory);
    }
    subscribe();
    for (int i = 0; i < 2; i++) {
        CUpti_Profiler_Initialize_Params counters = {CUpti_Profiler_Initialize_Params_STRUCT_SIZE, NULL};
        REQUIRE(cuptiProfilerInitialize(&counters) == CUPTI_ERROR_NOT_SUPPORTED);
        REQUIRE(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_PC_SAMPLING) == CUPTI_ERROR_NOT_SUPPORTED);
    }
    REQUIRE(!cuptiGetResultString(CUPTI_ERROR_NOT_SUPPORTED, &text) && strstr(text, "NOT_SUPPORTED"));
    return 0;
}
