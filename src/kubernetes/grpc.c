#include "kubernetes/grpc.h"

#include "base/log.h"
#include "base/pace.h"
#include "kubernetes/files.h"

#include <arpa/inet.h>
#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PREFIX_SIZE = 5, /* before a message: whether it is compressed, and its size */
    MOST_CALLS = 32, /* at once on a connection; the kubelet queues the others */
    RETRY_US = 100000,
};

struct connection {
    int fd;
    const struct grpc_method *methods;
    pthread_mutex_t lock; /* guards the session and the calls, but for what a running call's thread is working on */
    pthread_cond_t call_ended;
    nghttp2_session *session;
    LIST_HEAD(, call) calls;
    unsigned running;
};

struct call {
    LIST_ENTRY(call) entry;
    struct connection *connection;
    int32_t stream;
    const struct grpc_method *method;
    struct buffer question, answer;
    size_t sent;
    enum grpc_status status;
    bool is_running, is_closed; /* whichever of its thread and its stream ends last frees the call */
};

#define HEADER(name, value)                                                                                            \
    {                                                                                                                  \
        (uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE                       \
    }

static void free_call(struct call *call)
{
    LIST_REMOVE(call, entry);
    free(call->question.bytes);
    free(call->answer.bytes);
    free(call);
}

/* ---- Answering */

static ssize_t read_answer(nghttp2_session *session, int32_t stream, uint8_t *out, size_t room, uint32_t *flags,
                           nghttp2_data_source *source, void *context)
{
    (void)context;
    struct call *call = source->ptr;
    size_t size = MIN(room, call->answer.size - call->sent);
    memcpy(out, call->answer.bytes + call->sent, size);
    call->sent += size;
    if (call->sent < call->answer.size)
        return (ssize_t)size;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    const nghttp2_nv trailer = HEADER("grpc-status", "0");
    return nghttp2_submit_trailer(session, stream, &trailer, 1) == 0 ? (ssize_t)size
                                                                     : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

/* A failure is told in the headers alone. */
static void answer_locked(struct call *call)
{
    char status[12];
    snprintf(status, sizeof status, "%d", call->status);
    const nghttp2_nv headers[] = {HEADER(":status", "200"), HEADER("content-type", "application/grpc"),
                                  HEADER("grpc-status", status)};
    const nghttp2_data_provider body = {.source.ptr = call, .read_callback = read_answer};
    bool failed = call->status != GRPC_OK;
    nghttp2_submit_response(call->connection->session, call->stream, headers, failed ? 3 : 2, failed ? NULL : &body);
}

static enum grpc_status make_answer(struct call *call)
{
    const struct buffer *question = &call->question;
    uint32_t size;
    if (question->size < PREFIX_SIZE)
        return GRPC_INVALID_ARGUMENT;
    if (question->bytes[0])
        return GRPC_UNIMPLEMENTED;
    memcpy(&size, question->bytes + 1, sizeof size);
    if (ntohl(size) != question->size - PREFIX_SIZE)
        return GRPC_INVALID_ARGUMENT;
    buffer_append(&call->answer, (uint8_t[PREFIX_SIZE]){0}, PREFIX_SIZE);
    enum grpc_status status = call->method->call(question->bytes + PREFIX_SIZE, ntohl(size), &call->answer);
    if (call->answer.failed)
        return GRPC_RESOURCE_EXHAUSTED;
    size = htonl((uint32_t)(call->answer.size - PREFIX_SIZE));
    memcpy(call->answer.bytes + 1, &size, sizeof size);
    return status;
}

static void *run_call(void *context)
{
    struct call *call = context;
    struct connection *connection = call->connection;
    enum grpc_status status = make_answer(call);
    pthread_mutex_lock(&connection->lock);
    call->status = status;
    call->is_running = false;
    if (call->is_closed) {
        free_call(call);
    } else {
        answer_locked(call);
        if (nghttp2_session_send(connection->session) != 0)
            shutdown(connection->fd, SHUT_RDWR);
    }
    connection->running--;
    pthread_cond_signal(&connection->call_ended);
    pthread_mutex_unlock(&connection->lock);
    return NULL;
}

static void start_call_locked(struct call *call)
{
    struct connection *connection = call->connection;
    if (!call->method)
        call->status = GRPC_UNIMPLEMENTED;
    /* A call that the kubelet has given up on still runs, and no longer counts among its streams. */
    else if (call->question.failed || connection->running >= 2 * MOST_CALLS ||
             pace_start_thread("grpc-call", run_call, call) != 0)
        call->status = GRPC_RESOURCE_EXHAUSTED;
    call->is_running = call->status == GRPC_OK;
    connection->running += call->is_running;
    if (!call->is_running)
        answer_locked(call);
}

/* ---- What nghttp2 calls, always under the connection's lock */

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct connection *connection = context;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct call *call = malloc(sizeof *call);
    if (!call)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    *call = (struct call){.connection = connection, .stream = frame->hd.stream_id};
    LIST_INSERT_HEAD(&connection->calls, call, entry);
    return nghttp2_session_set_stream_user_data(session, call->stream, call);
}

/* nghttp2 ends names and values with a zero. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *context)
{
    (void)name_size, (void)value_size, (void)flags;
    const struct connection *connection = context;
    struct call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!call || strcmp((const char *)name, ":path") != 0)
        return 0;
    for (const struct grpc_method *method = connection->methods; method->path; method++)
        if (strcmp(method->path, (const char *)value) == 0)
            call->method = method;
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes, size_t size,
                   void *context)
{
    (void)flags, (void)context;
    struct call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (call && call->question.size + size > GRPC_MOST_BYTES)
        call->question.failed = true;
    if (call && !call->question.failed)
        buffer_append(&call->question, bytes, size);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)context;
    struct call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    bool carries_call = frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS;
    if (call && carries_call && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        start_call_locked(call);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *context)
{
    (void)error, (void)context;
    struct call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (call && call->is_running)
        call->is_closed = true;
    else if (call)
        free_call(call);
    return 0;
}

static ssize_t on_send(nghttp2_session *session, const uint8_t *bytes, size_t size, int flags, void *context)
{
    (void)session, (void)flags;
    const struct connection *connection = context;
    ssize_t sent = send(connection->fd, bytes, size, MSG_NOSIGNAL);
    return sent < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE : sent;
}

/* ---- Connections */

static bool open_session(struct connection *connection)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
    int error = nghttp2_session_server_new(&connection->session, callbacks, connection);
    nghttp2_session_callbacks_del(callbacks);
    const nghttp2_settings_entry limit = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MOST_CALLS};
    return !error && nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, &limit, 1) == 0 &&
           nghttp2_session_send(connection->session) == 0;
}

void grpc_serve_connection(int fd, const struct grpc_method *methods)
{
    struct connection connection = {
        .fd = fd, .methods = methods, .lock = PTHREAD_MUTEX_INITIALIZER, .call_ended = PTHREAD_COND_INITIALIZER};
    uint8_t bytes[16384];
    ssize_t size;
    for (bool sound = open_session(&connection); sound && (size = read(fd, bytes, sizeof bytes)) > 0;) {
        pthread_mutex_lock(&connection.lock);
        sound = nghttp2_session_mem_recv(connection.session, bytes, (size_t)size) >= 0 &&
                nghttp2_session_send(connection.session) == 0 && nghttp2_session_want_read(connection.session);
        pthread_mutex_unlock(&connection.lock);
    }
    shutdown(fd, SHUT_RDWR);
    pthread_mutex_lock(&connection.lock);
    struct call *call, *next;
    LIST_FOREACH (call, &connection.calls, entry)
        call->is_closed = true;
    while (connection.running)
        pthread_cond_wait(&connection.call_ended, &connection.lock);
    pthread_mutex_unlock(&connection.lock);
    nghttp2_session_del(connection.session);
    for (call = LIST_FIRST(&connection.calls); call; call = next) {
        next = LIST_NEXT(call, entry);
        free_call(call);
    }
    close(fd);
}

/* A socket and what it serves, on its way to a thread. */
struct service {
    int fd;
    const struct grpc_method *methods;
};

/* Takes over `fd`. */
static bool start(const char *name, void *(*body)(void *), int fd, const struct grpc_method *methods)
{
    struct service *service = malloc(sizeof *service);
    if (service)
        *service = (struct service){fd, methods};
    if (service && pace_start_thread(name, body, service) == 0)
        return true;
    log_error("cannot start a thread for the kubelet's calls. Raise the limits on memory and processes.");
    free(service);
    close(fd);
    return false;
}

static void *converse(void *context)
{
    struct service *service = context;
    grpc_serve_connection(service->fd, service->methods);
    free(service);
    return NULL;
}

static void *accept_connections(void *context)
{
    const struct service *service = context;
    for (;;) {
        int fd = accept4(service->fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 || !start("grpc-connection", converse, fd, service->methods))
            pace_sleep(RETRY_US);
    }
    return NULL;
}

int grpc_serve(const char *path, const struct grpc_method *methods)
{
    int fd = files_listen(path, 0600, 0);
    if (fd < 0) {
        log_error("cannot listen on \"%s\": %s. Check --kubelet-dir.", path, strerror(-fd));
        return fd;
    }
    return start("grpc-accept", accept_connections, fd, methods) ? 0 : -ENOMEM;
}
