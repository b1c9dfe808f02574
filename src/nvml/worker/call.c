#include "nvml/worker/call.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "account/account.h"
#include "base/log.h"

/* A client states the size of a versioned structure, but the driver goes by the version inside it, and a newer driver
 * knows larger ones. Every buffer has this much room to spare. */
enum { SPARE_BYTES = 16384 };

struct call {
    struct query_request request;
    struct query_reply reply;
    const struct query *query;
    char *buffers[QUERY_MAX_PARAMETERS];
    uintptr_t arguments[QUERY_MAX_PARAMETERS];
    nvmlDevice_t found;
};

static int receive_call(struct lane *lane, struct call *call)
{
    int error = lane_receive_all(lane, &call->request, sizeof call->request);
    if (error)
        return error;
    if (!query_is_valid(&call->request)) {
        log_warn("closed an NVML link: its request with opcode %u is malformed.", call->request.opcode);
        return -EPROTO;
    }
    call->query = &query_table[call->request.opcode];
    for (unsigned i = 0; i < call->query->count && !error; i++) {
        size_t size = query_size(&call->request, i);
        call->buffers[i] = calloc(1, size + SPARE_BYTES);
        if (!call->buffers[i])
            return -ENOMEM;
        if (size > 0 && query_is_read(call->query->parameters[i].kind))
            error = lane_receive_all(lane, call->buffers[i], size);
    }
    return error;
}

static nvmlReturn_t bind_arguments(const struct devices *devices, struct call *call)
{
    for (unsigned i = 0; i < call->query->count; i++) {
        enum query_kind kind = call->query->parameters[i].kind;
        uint64_t value = call->request.values[i];
        if (kind == QUERY_DEVICE) {
            if (value >= devices->count)
                return NVML_ERROR_INVALID_ARGUMENT;
            call->arguments[i] = (uintptr_t)devices->handles[value];
        } else if (kind == QUERY_VALUE || kind == QUERY_LENGTH) {
            call->arguments[i] = value;
        } else if (call->request.null & 1u << i) {
            call->arguments[i] = 0;
        } else if (kind == QUERY_COUNT) {
            call->reply.number = (uint32_t)value;
            call->arguments[i] = (uintptr_t)&call->reply.number;
        } else {
            call->arguments[i] = kind == QUERY_FOUND ? (uintptr_t)&call->found : (uintptr_t)call->buffers[i];
        }
    }
    return NVML_SUCCESS;
}

/* Replaces the device's figures with the lease's, if the lease has a limit that changes them. Returns whether it did.
 */
static bool show_lease(unsigned device, unsigned long long *total, unsigned long long *available,
                       unsigned long long *used)
{
    uint64_t shown_total = *total, shown_available = *available;
    account_show_memory(device, &shown_available, &shown_total);
    if (shown_total == *total && shown_available == *available)
        return false;
    *total = shown_total;
    *available = shown_available;
    *used = shown_total - shown_available;
    return true;
}

static void translate_memory(const struct call *call)
{
    unsigned device = call->request.values[0];
    if (strcmp(call->query->name, "nvmlDeviceGetMemoryInfo") == 0) {
        nvmlMemory_t *memory = (nvmlMemory_t *)call->buffers[1];
        show_lease(device, &memory->total, &memory->free, &memory->used);
    } else if (strcmp(call->query->name, "nvmlDeviceGetMemoryInfo_v2") == 0) {
        nvmlMemory_v2_t *memory = (nvmlMemory_v2_t *)call->buffers[1];
        if (show_lease(device, &memory->total, &memory->free, &memory->used))
            memory->reserved = 0;
    }
}

/* A device that the driver found goes back as its index. One that is not the lease's is not found. */
static nvmlReturn_t translate_outputs(const struct devices *devices, struct call *call)
{
    translate_memory(call);
    if (!call->found)
        return NVML_SUCCESS;
    for (call->reply.number = 0; call->reply.number < devices->count; call->reply.number++)
        if (devices->handles[call->reply.number] == call->found)
            return NVML_SUCCESS;
    return NVML_ERROR_NOT_FOUND;
}

static void *find_function(const struct devices *devices, const char *name)
{
    if (strcmp(name, "yonderListProcesses") == 0)
        return yonderListProcesses;
    if (strcmp(name, "yonderSampleProcesses") == 0)
        return yonderSampleProcesses;
    return dlsym(devices->library, name);
}

static nvmlReturn_t perform(const struct devices *devices, struct call *call)
{
    nvmlReturn_t result = bind_arguments(devices, call);
    if (result != NVML_SUCCESS)
        return result;
    void *function = find_function(devices, call->query->name);
    result = function ? call->query->invoke(function, call->arguments) : NVML_ERROR_NOT_SUPPORTED;
    return result == NVML_SUCCESS ? translate_outputs(devices, call) : result;
}

static int send_reply(struct lane *lane, struct call *call)
{
    struct iovec parts[1 + QUERY_MAX_PARAMETERS] = {{&call->reply, sizeof call->reply}};
    int count = 1;
    for (unsigned i = 0; i < call->query->count && call->reply.result == NVML_SUCCESS; i++) {
        size_t size = query_reply_size(&call->request, i, &call->reply);
        if (size > 0)
            parts[count++] = (struct iovec){call->buffers[i], size};
    }
    return lane_send(lane, parts, count);
}

int call_answer(struct lane *lane, const struct devices *devices)
{
    struct call call = {0};
    int error = receive_call(lane, &call);
    if (!error) {
        call.reply.result = perform(devices, &call);
        error = send_reply(lane, &call);
    }
    for (unsigned i = 0; i < QUERY_MAX_PARAMETERS; i++)
        free(call.buffers[i]);
    return error;
}
