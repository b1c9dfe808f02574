#include "client/nccl/plugin.h"

#include "base/log.h"
#include "base/text.h"
#include "client/memory/coherence.h"
#include "client/memory/early.h"
#include "client/nccl/layout.h"
#include "client/network/connection.h"
#include "client/rpc/route.h"
#include "client/state/thread.h"
#include "client/support/shortcut.h"
#include "mirror/flags.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ADVICE "With YONDER_DISABLE=direct in every rank, NCCL's data passes through the clients, which is far slower"

/* What NCCL assumes of a socket whose speed it cannot read. It chooses its algorithms and protocols by that. */
enum { MEGABITS_A_SECOND = 10000 };

static const char MAGIC[4] = "Yon2";

struct handle {
    char magic[sizeof MAGIC];
    struct direct_pass pass;
};

static_assert(sizeof(struct handle) == NCCL_HANDLE_SIZE, "NCCL carries no more");

/* A listener becomes its receiver, and is freed when both have been closed. */
struct end {
    struct connection *connection;
    struct remote *remote;
    int references;
    struct layout layout;
    struct request {
        struct end *end;
        uint32_t number;
    } requests[NETWORK_REQUESTS];
};

static nccl_logger *_Atomic logger;

/* PyTorch puts NCCL's last warning in its exception. NCCL prints it only if asked to, so the first is also logged. */
__attribute__((format(printf, 2, 3))) static enum nccl_result fail(enum nccl_result result, const char *format, ...)
{
    static atomic_flag said;
    char text[1024], clean[sizeof text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(clean, sizeof clean, text);
    log_line(atomic_flag_test_and_set(&said) ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "%s.", clean);
    if (logger)
        logger(NCCL_WARNING, ~0UL, __FILE__, __LINE__, "yonder: %s.", clean);
    return result;
}

static enum nccl_result fail_unknown_layout(void)
{
    return fail(NCCL_INVALID_USAGE,
                "NCCL uses its network's memory in a way that Yonder does not know, as a new release "
                "or NCCL_OOB_NET_ENABLE may make it. " ADVICE);
}

static enum nccl_result fail_broken(const struct end *end, int error)
{
    const char *server = link_server_name(end->remote->link);
    if (error == -ENOLINK)
        return fail(NCCL_SYSTEM_ERROR, "NCCL's connections have ended with this process's workers");
    if (error == -EFAULT || error == -EINVAL)
        return fail_unknown_layout();
    if (error == -EMSGSIZE)
        return fail(NCCL_INVALID_USAGE,
                    "NCCL has sent another rank more than that expects. Make the ranks' calls agree");
    return fail(NCCL_REMOTE_ERROR,
                "NCCL's connection between %s and another rank's worker has broken (%s). That rank or its server has "
                "gone, or the network between the servers",
                server, strerror(-error));
}

/* ---- Starting */

static enum nccl_result start(nccl_logger *given)
{
    logger = given;
    return NCCL_SUCCESS;
}

static bool is_in_pod(void)
{
    bool found = false;
    FOR_EACH_REMOTE (remote) {
        pthread_rwlock_rdlock(&remote->staying);
        found |= link_is_for_pod(remote->link);
        pthread_rwlock_unlock(&remote->staying);
    }
    if (found)
        log_info("servers make no connections for a pod, so NCCL's data between servers passes through the pods.");
    return found;
}

/* With none, NCCL uses its own transports, from the client. */
static enum nccl_result count_adapters(int *count)
{
    *count = session_ready && shortcut_enabled(SHORTCUT_DIRECT) && !is_in_pod();
    return NCCL_SUCCESS;
}

static enum nccl_result describe_adapter(int adapter, struct nccl_adapter *out)
{
    *out = (struct nccl_adapter){.name = "yonder",
                                 .memory_kinds = NCCL_HOST_MEMORY,
                                 .megabits_a_second = MEGABITS_A_SECOND,
                                 .most_connections = NETWORK_MOST_CONNECTIONS,
                                 .most_parts = 1};
    return adapter ? NCCL_INVALID_ARGUMENT : NCCL_SUCCESS;
}

/* ---- Connecting */

/* NCCL's thread has its rank's device current. From now on another process can end this one's kernels. */
static struct end *create_end(void)
{
    struct end *end = early_before_sharing() ? NULL : malloc(sizeof *end);
    if (end)
        *end = (struct end){.remote = route_current(), .references = 1};
    return end;
}

static enum nccl_result close_end(void *object)
{
    struct end *end = object;
    if (!end || --end->references)
        return NCCL_SUCCESS;
    if (end->connection)
        connection_close(end->connection);
    free(end);
    return NCCL_SUCCESS;
}

static enum nccl_result listen_for_rank(int adapter, void *bytes, void **listener)
{
    struct handle handle;
    struct direct_outcome outcome = {"this process lacks memory, or has lost its worker"};
    struct end *end = adapter ? NULL : create_end();
    if (!end || !(end->connection = connection_listen(end->remote, &handle.pass, &outcome))) {
        close_end(end);
        return fail(NCCL_SYSTEM_ERROR, "cannot make a connection for NCCL: %s", outcome.problem);
    }
    memcpy(handle.magic, MAGIC, sizeof MAGIC);
    memcpy(bytes, &handle, sizeof handle);
    *listener = end;
    return NCCL_SUCCESS;
}

/* This waits only for the other rank's worker, which answers by itself. */
static enum nccl_result connect_to_rank(int adapter, void *bytes, void **sender)
{
    struct handle handle;
    memcpy(&handle, bytes, sizeof handle);
    if (memcmp(handle.magic, MAGIC, sizeof MAGIC) != 0)
        return fail(NCCL_INVALID_USAGE, "another rank does not use Yonder's network for NCCL. Run every rank through "
                                        "Yonder, with the same settings. " ADVICE);
    struct direct_outcome outcome = {"this process lacks memory, or has lost its worker"};
    struct end *end = adapter ? NULL : create_end();
    if (!end || !(end->connection = connection_connect(end->remote, &handle.pass, &outcome))) {
        close_end(end);
        return fail(NCCL_SYSTEM_ERROR,
                    "NCCL cannot connect this rank's server to %.*s: %s. Let the servers reach each other under the "
                    "names that their clients use. " ADVICE,
                    (int)sizeof handle.pass.server, handle.pass.server, outcome.problem);
    }
    this_thread.last_pinned = (struct span){0};
    *sender = end;
    return NCCL_SUCCESS;
}

static enum nccl_result accept_rank(void *listener, void **receiver)
{
    struct end *end = listener;
    int state = connection_is_accepted(end->connection);
    *receiver = state > 0 ? end : NULL;
    if (state <= 0)
        return state ? fail_broken(end, state) : NCCL_SUCCESS;
    end->references++;
    this_thread.last_pinned = (struct span){0};
    return NCCL_SUCCESS;
}

/* ---- Buffers */

static enum nccl_result attach(struct end *end, struct span span, unsigned use)
{
    bool is_shared = false;
    CUresult result = coherence_detach(end->remote, span.start, &is_shared);
    if (result == CUDA_ERROR_INVALID_VALUE)
        return fail_unknown_layout();
    if (result)
        return fail(NCCL_SYSTEM_ERROR, "cannot pin NCCL's buffers on %s (%s). See that server's log",
                    link_server_name(end->remote->link), wire_error_name(result) ?: "an unknown error");
    /* Pages that are the same at both ends need nothing to carry their flags. */
    int error = use == NETWORK_USE_FLAGS && is_shared ? 0 : connection_attach(end->connection, span, use);
    return error ? fail_broken(end, error) : NCCL_SUCCESS;
}

/* The client's copy of a buffer holds zeros, and all but some stamps stay so. */
static void release_pages(struct span buffer)
{
    uint64_t first = round_up(buffer.start, FLAGS_PAGE_SIZE), last = round_down(span_end(&buffer), FLAGS_PAGE_SIZE);
    if (first < last)
        madvise((void *)first, last - first, MADV_DONTNEED);
}

static enum nccl_result add_buffer(void *object, void *address, int size, int memory_kind, void **out)
{
    struct end *end = object;
    struct layout *layout = &end->layout;
    const struct span buffer = {(uint64_t)address, size};
    enum stamp_kind kind;
    if (!layout->count)
        layout->block = this_thread.last_pinned;
    if (memory_kind != NCCL_HOST_MEMORY || size <= 0 || !layout_add(layout, buffer, &kind))
        return fail_unknown_layout();
    enum nccl_result result = NCCL_SUCCESS;
    if (layout->count == 1)
        result = attach(end, (struct span){layout->flags, FLAGS_SIZE}, NETWORK_USE_FLAGS);
    if (!result && !(result = attach(end, buffer, kind)))
        release_pages(buffer);
    *out = address;
    return result;
}

/* NCCL frees the memory next, and that takes it from its connections. */
static enum nccl_result remove_buffer(void *object, void *buffer)
{
    (void)object, (void)buffer;
    return NCCL_SUCCESS;
}

/* ---- Messages */

static enum nccl_result post(struct end *end, void *address, int size, void **out)
{
    uint32_t number;
    *out = NULL;
    if (size < 0 || !layout_is_complete(&end->layout))
        return fail_unknown_layout();
    int state = connection_post(end->connection, (struct span){(uint64_t)address, size}, &number);
    if (state <= 0)
        return state ? fail_broken(end, state) : NCCL_SUCCESS;
    struct request *request = *out = &end->requests[number % NETWORK_REQUESTS];
    *request = (struct request){end, number};
    return NCCL_SUCCESS;
}

/* A tag only chooses among the parts of a receive. */
static enum nccl_result send_message(void *sender, void *address, int size, int tag, void *buffer, void **request)
{
    (void)tag, (void)buffer;
    return post(sender, address, size, request);
}

static enum nccl_result receive_message(void *receiver, int parts, void **addresses, int *sizes, int *tags,
                                        void **buffers, void **request)
{
    (void)tags, (void)buffers;
    return parts == 1 ? post(receiver, *addresses, *sizes, request) : NCCL_INVALID_ARGUMENT;
}

static enum nccl_result refuse_flush(void *receiver, int parts, void **addresses, int *sizes, void **buffers,
                                     void **request)
{
    (void)receiver, (void)parts, (void)addresses, (void)sizes, (void)buffers, (void)request;
    return fail_unknown_layout();
}

static enum nccl_result test(void *object, int *done, int *size)
{
    const struct request *request = object;
    uint32_t moved;
    int state = connection_test(request->end->connection, request->number, &moved);
    *done = state > 0;
    if (*done && size)
        *size = (int)moved;
    return state < 0 ? fail_broken(request->end, state) : NCCL_SUCCESS;
}

const struct nccl_network nccl_plugin = {
    .start = start,
    .count_adapters = count_adapters,
    .describe_adapter = describe_adapter,
    .listen = listen_for_rank,
    .connect = connect_to_rank,
    .accept = accept_rank,
    .add_buffer = add_buffer,
    .remove_buffer = remove_buffer,
    .send = send_message,
    .receive = receive_message,
    .flush = refuse_flush,
    .test = test,
    .close_sender = close_end,
    .close_receiver = close_end,
    .close_listener = close_end,
};
