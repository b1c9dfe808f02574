/* What a client may send to its NVML worker. The driver here reads and writes all that NVML's contract allows it to.
 * It must get only the lease's devices, and each reply must have the length that the library expects. */
#include "account/account.h"
#include "fuzz.h"
#include "nvml/worker/call.h"
#include "nvml/worker/processes.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { LEASED = 2, ELEMENTS = 5, OWN_WORKER = 70, OWN_CLIENT = 7, OTHER_WORKER = 80, NEWER_BY = 4096 };

static char cards[LEASED + 1]; /* the last is another tenant's */
static const struct devices devices = {
    .library = cards, .count = LEASED, .handles = {(nvmlDevice_t)&cards[0], (nvmlDevice_t)&cards[1]}};

static const uint8_t *unread, *end;
static struct query_request request;
static const struct query *called;
static unsigned replies;

/* ---- The driver */

static void check_device(uintptr_t handle)
{
    EXPECT(handle - (uintptr_t)cards < LEASED);
}

static size_t room_for_elements(const uintptr_t *arguments)
{
    for (unsigned i = 0; i < called->count; i++) {
        if (called->parameters[i].kind == QUERY_LENGTH)
            return (unsigned)arguments[i];
        if (called->parameters[i].kind == QUERY_COUNT)
            return *(unsigned *)arguments[i];
    }
    return 0;
}

/* Stands for every function. Those with fewer parameters leave the last ones unset, and it does not look at them. */
static nvmlReturn_t any_function(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f)
{
    const uintptr_t arguments[QUERY_MAX_PARAMETERS] = {a, b, c, d, e, f};
    for (unsigned i = 0; i < called->count; i++) {
        if (called->parameters[i].kind == QUERY_DEVICE)
            check_device(arguments[i]);
        else if (called->parameters[i].kind > QUERY_LENGTH && !arguments[i])
            return NVML_ERROR_INVALID_ARGUMENT;
    }
    size_t room = room_for_elements(arguments), card = 0;
    for (unsigned i = 0; i < called->count; i++) {
        void *pointer = (void *)arguments[i];
        size_t size = called->parameters[i].size;
        switch (called->parameters[i].kind) {
        case QUERY_VALUE:
            card = arguments[i];
            break;
        case QUERY_STRING:
        case QUERY_BUS_ID:
        case QUERY_IN:
            card = strlen(pointer);
            break;
        case QUERY_COUNT:
            *(unsigned *)pointer = ELEMENTS; /* as some functions do even when there is room for fewer */
            break;
        case QUERY_FOUND:
            *(nvmlDevice_t *)pointer = (nvmlDevice_t)&cards[card % sizeof cards];
            break;
        case QUERY_OUT:
            memset(pointer, 1, size);
            break;
        case QUERY_VERSIONED:
            memset(pointer, 1, MIN(*(unsigned *)pointer & 0xffffff, size + NEWER_BY));
            break;
        case QUERY_TEXT:
        case QUERY_FIELDS:
        case QUERY_ARRAY:
            memset(pointer, 1, size * room);
            break;
        default:
            break;
        }
    }
    return NVML_SUCCESS;
}

static nvmlReturn_t list_workers(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *workers)
{
    check_device((uintptr_t)device);
    workers[0] = (nvmlProcessInfo_v2_t){.pid = OTHER_WORKER};
    workers[1] = (nvmlProcessInfo_v2_t){.pid = OWN_WORKER};
    *count = 2;
    return NVML_SUCCESS;
}

static nvmlReturn_t sample_workers(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count,
                                   unsigned long long since)
{
    check_device((uintptr_t)device);
    *count = MIN(*count, since);
    for (unsigned i = 0; i < *count; i++)
        samples[i] = (nvmlProcessUtilizationSample_t){.pid = i % 2 ? OWN_WORKER : OTHER_WORKER};
    return NVML_SUCCESS;
}

void *fuzz_dlsym(void *library, const char *name)
{
    EXPECT(library == cards);
    if (strcmp(name, "nvmlDeviceGetComputeRunningProcesses_v2") == 0)
        return list_workers;
    if (strcmp(name, "nvmlDeviceGetProcessUtilization") == 0)
        return sample_workers;
    called = &query_table[request.opcode];
    EXPECT(name == called->name);
    return any_function;
}

/* ---- The server */

void account_show_memory(unsigned device, uint64_t *available, uint64_t *total)
{
    EXPECT(device < LEASED);
    if (device == 1)
        *available = *total = 1 << 20;
}

int link_listener_list_processes(struct link_listener *listener, struct process_question *question,
                                 struct process_answer *answer)
{
    EXPECT(!listener && question->device < LEASED);
    answer->count = ELEMENTS;
    for (unsigned i = 0; i < ELEMENTS; i++)
        answer->each[i] = (struct listed_process){OWN_CLIENT, OWN_WORKER + i, 0};
    return 0;
}

int __real_stat(const char *path, struct stat *status);
int __wrap_stat(const char *path, struct stat *status);

/* The worker uses the driver's figures for processes only in the machine's first PID namespace. */
int __wrap_stat(const char *path, struct stat *status)
{
    if (strcmp(path, "/proc/self/ns/pid") != 0)
        return __real_stat(path, status);
    *status = (struct stat){.st_ino = 0xeffffffc};
    return 0;
}

/* ---- The client */

int lane_receive_all(struct lane *lane, void *buffer, size_t size)
{
    EXPECT(!lane);
    if (size > (size_t)(end - unread))
        return -ECONNRESET;
    memcpy(buffer, unread, size);
    unread += size;
    return 0;
}

static void check_output(unsigned index, const struct iovec *part)
{
    static char copy[QUERY_MAX_ELEMENTS * sizeof(nvmlFieldValue_t) + sizeof(nvmlFieldValue_t)];
    const struct query *query = &query_table[request.opcode];
    EXPECT(part->iov_len <= sizeof copy);
    memcpy(copy, part->iov_base, part->iov_len);
    /* Both kinds of element open with the process's id. */
    for (size_t at = 0; strncmp(query->name, "yonder", 6) == 0 && at < part->iov_len;
         at += query->parameters[index].size)
        EXPECT(memcmp(copy + at, &(unsigned){OWN_CLIENT}, sizeof(unsigned)) == 0);
}

int lane_send(struct lane *lane, const struct iovec *parts, int count)
{
    const struct query *query = &query_table[request.opcode];
    const struct query_reply *reply = parts[0].iov_base;
    const struct iovec *part = parts + 1;
    EXPECT(!lane && parts[0].iov_len == sizeof *reply);
    for (unsigned i = 0; i < query->count && reply->result == NVML_SUCCESS; i++) {
        size_t size = query_reply_size(&request, i, reply);
        EXPECT(query->parameters[i].kind != QUERY_FOUND || reply->number < LEASED);
        EXPECT(size <= query_size(&request, i) && (!size || (part < parts + count && part->iov_len == size)));
        if (size)
            check_output(i, part++);
    }
    EXPECT(part == parts + count);
    replies++;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    processes_init(&devices, NULL);
    unread = data;
    end = data + size;
    for (int error = 0; !error && (size_t)(end - unread) >= sizeof request;) {
        memcpy(&request, unread, sizeof request);
        replies = 0;
        error = call_answer(NULL, &devices);
        EXPECT(replies == !error && (error == -EPROTO) == !query_is_valid(&request));
    }
    return 0;
}
