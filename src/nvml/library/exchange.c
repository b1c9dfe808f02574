#include "nvml/library/exchange.h"

#include <errno.h>
#include <string.h>

#include "link/core/net.h"
#include "link/link.h"

enum { REPLY_TIMEOUT_US = 30 * 1000 * 1000 };

/* A device's handle is the address of its element here, so that any other value is seen not to be a handle. */
static char handles[QUERY_MAX_DEVICES];

nvmlDevice_t exchange_handle(unsigned index)
{
    return (nvmlDevice_t)&handles[index % QUERY_MAX_DEVICES];
}

uintptr_t exchange_index(nvmlDevice_t device)
{
    return (uintptr_t)device - (uintptr_t)handles;
}

int exchange_receive(struct lane *lane, void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (!lane_wait(lane, REPLY_TIMEOUT_US + net_grace_s() * 1000000L))
            return -ETIMEDOUT;
        ssize_t got = lane_receive(lane, (char *)buffer + done, size - done);
        if (got < 0)
            return (int)got;
        done += (size_t)got;
    }
    return 0;
}

/* No answer is longer than the limit, so a caller that offers more room gets the same answer with the limit. */
static uint64_t limit_room(uint64_t room)
{
    return room < QUERY_MAX_ELEMENTS ? room : QUERY_MAX_ELEMENTS;
}

static bool is_string(enum query_kind kind)
{
    return kind == QUERY_STRING || kind == QUERY_BUS_ID;
}

nvmlReturn_t exchange_describe(struct query_request *request, const uintptr_t *arguments, unsigned device_count)
{
    const struct query *query = &query_table[request->opcode];
    for (unsigned i = 0; i < query->count; i++) {
        enum query_kind kind = query->parameters[i].kind;
        const unsigned *word = (const unsigned *)arguments[i];
        if (kind == QUERY_DEVICE) {
            request->values[i] = exchange_index((nvmlDevice_t)arguments[i]);
            if (request->values[i] >= device_count)
                return NVML_ERROR_INVALID_ARGUMENT;
        } else if (kind == QUERY_LENGTH && i > 0 && query->parameters[i - 1].kind == QUERY_TEXT) {
            request->values[i] = limit_room(arguments[i]);
        } else if (kind == QUERY_VALUE || kind == QUERY_LENGTH) {
            request->values[i] = arguments[i];
        } else if (!word) {
            request->null |= 1u << i;
        } else if (kind == QUERY_COUNT) {
            request->values[i] = limit_room(*word);
        } else if (kind == QUERY_VERSIONED) {
            request->values[i] = *word & 0xffffff;
            if (request->values[i] > query->parameters[i].size)
                return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
        } else if (is_string(kind) && strnlen((const char *)word, QUERY_STRING_SIZE) == QUERY_STRING_SIZE) {
            return NVML_ERROR_INVALID_ARGUMENT;
        }
    }
    return query_is_valid(request) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

static int send_request(struct lane *lane, struct query_request *request, const uintptr_t *arguments)
{
    const struct query *query = &query_table[request->opcode];
    char string[QUERY_STRING_SIZE] = "";
    struct iovec parts[1 + QUERY_MAX_PARAMETERS] = {{request, sizeof *request}};
    int count = 1;
    for (unsigned i = 0; i < query->count; i++) {
        struct iovec part = {(void *)arguments[i], query_size(request, i)};
        if (!query_is_read(query->parameters[i].kind) || part.iov_len == 0)
            continue;
        if (is_string(query->parameters[i].kind))
            part.iov_base = strncpy(string, part.iov_base, sizeof string - 1);
        parts[count++] = part;
    }
    return lane_send(lane, parts, count);
}

/* As NVML does, this writes nothing past the end of the string. */
static int receive_text(struct lane *lane, char *destination, size_t size)
{
    char text[QUERY_MAX_ELEMENTS];
    int error = exchange_receive(lane, text, size);
    if (error || size == 0)
        return error;
    text[size - 1] = '\0';
    memcpy(destination, text, strlen(text) + 1);
    return 0;
}

static int receive_outputs(struct lane *lane, unsigned first_device, const struct query_request *request,
                           const struct query_reply *reply, const uintptr_t *arguments)
{
    const struct query *query = &query_table[request->opcode];
    bool succeeded = reply->result == NVML_SUCCESS;
    int error = 0;
    for (unsigned i = 0; i < query->count && !error; i++) {
        enum query_kind kind = query->parameters[i].kind;
        void *output = (void *)arguments[i];
        if (!output)
            continue;
        if (kind == QUERY_COUNT && (succeeded || reply->result == NVML_ERROR_INSUFFICIENT_SIZE))
            *(unsigned *)output = reply->number;
        if (!succeeded)
            continue;
        if (kind == QUERY_FOUND)
            *(nvmlDevice_t *)output = exchange_handle(first_device + reply->number);
        else if (kind == QUERY_TEXT)
            error = receive_text(lane, output, query_size(request, i));
        else
            error = exchange_receive(lane, output, query_reply_size(request, i, reply));
    }
    return error;
}

int exchange_call(struct lane *lane, unsigned first_device, struct query_request *request, const uintptr_t *arguments,
                  nvmlReturn_t *result)
{
    struct query_reply reply = {0};
    int error = send_request(lane, request, arguments);
    if (!error)
        error = exchange_receive(lane, &reply, sizeof reply);
    if (!error)
        error = receive_outputs(lane, first_device, request, &reply, arguments);
    *result = reply.result;
    return error;
}
