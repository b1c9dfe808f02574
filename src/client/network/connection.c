#include "client/network/connection.h"

#include "base/map.h"
#include "base/pace.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "generated/remote.h"
#include "mirror/flags.h"
#include "mirror/stamps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/queue.h>

enum { SPIN_US = 200, BUSY_NAP_US = 30, IDLE_NAP_US = 10000, TIMER_SLACK_NS = 1000, KEEP_SIZE = 1 << 20 };

/* What a request holds in place of its message's size. */
enum { REQUEST_FREE = -1, REQUEST_POSTED = -2 };

/* One server's network lane. */
struct port {
    struct remote *remote;
    struct lane *lane;
    _Atomic int64_t active_us; /* when a flag last changed, or something happened after which one often does */

    pthread_mutex_t lock; /* guards what follows, and the connections. It is held to send. */
    LIST_HEAD(, connection) connections;
    struct map by_number;
    struct buffer frames;
    uint64_t flag_frames;
    _Atomic uint64_t awaited_frames; /* how many of those the worker has been told to wait for */
};

struct connection {
    LIST_ENTRY(connection) entry;
    struct port *port;
    uint32_t number;
    atomic_bool is_accepted;
    atomic_int error;

    _Atomic int64_t requests[NETWORK_REQUESTS]; /* NCCL polls them, so they are read without the lock */
    uint32_t posted;

    struct stamps buffers[NETWORK_BUFFERS];
    unsigned buffer_count;
    struct flags flags;
};

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER; /* held while a port is made */
static struct port *_Atomic ports[LINK_MAX_SERVERS];
static atomic_bool any_port;
static _Atomic uint32_t last_number;

/* The program asked for none of these calls, so they must not be held against a capture in another thread. */
#define ON(remote) OPTIONS(.server = (remote), .internal = true)

static void fail(struct connection *connection, int error)
{
    atomic_compare_exchange_strong(&connection->error, &(int){0}, error);
}

static int error_of(const struct connection *connection)
{
    return session.lost ? -ENOLINK : connection->error;
}

/* ---- Sending */

static void flush_locked(struct port *port)
{
    if (!port->frames.size && !port->frames.failed)
        return;
    int error = port->frames.failed ? -ENOMEM : lane_send_bytes(port->lane, port->frames.bytes, port->frames.size);
    stats_add(STAT_BYTES_SENT, port->frames.size);
    buffer_reset(&port->frames, KEEP_SIZE);
    port->active_us = pace_now_us();
    if (error)
        session_lose(port->remote, error);
}

static void scan_locked(struct connection *connection)
{
    struct flag_change changes[FLAGS_WORDS];
    struct frame frame = {.type = NETWORK_FLAGS, .subject = connection->number};
    if (!(frame.size = flags_scan(&connection->flags, changes) * sizeof *changes))
        return;
    frame_append(&connection->port->frames, frame, changes);
    connection->port->flag_frames++;
}

/* Sends what has changed, and returns how long the next scan may wait. */
static int64_t push_locked(struct port *port)
{
    bool any_flags = false, any_request = false;
    struct connection *connection;
    LIST_FOREACH (connection, &port->connections, entry) {
        if (!connection->flags.address)
            continue;
        scan_locked(connection);
        any_flags = true;
        any_request |=
            !connection->error && connection->requests[(connection->posted - 1) % NETWORK_REQUESTS] != REQUEST_FREE;
    }
    flush_locked(port);
    return any_request ? BUSY_NAP_US : any_flags ? pace_nap_us(port->active_us) : IDLE_NAP_US;
}

CUresult connections_prepare(void)
{
    CUresult result = CUDA_SUCCESS;
    for (unsigned index = 0; any_port && !result && index < LINK_MAX_SERVERS; index++) {
        struct port *port = ports[index];
        if (!port)
            continue;
        pthread_mutex_lock(&port->lock);
        push_locked(port);
        uint64_t sent = port->flag_frames;
        pthread_mutex_unlock(&port->lock);
        port->active_us = pace_now_us();
        if (sent <= port->awaited_frames)
            continue;
        result = remote_ydAwaitFlags_with(OPTIONS(.server = port->remote, .wait_follows = true), sent);
        port->awaited_frames = sent;
    }
    return result;
}

/* ---- The lane's thread */

static bool finish_locked(struct connection *connection, uint32_t number, uint32_t size)
{
    _Atomic int64_t *request = &connection->requests[number % NETWORK_REQUESTS];
    return atomic_compare_exchange_strong(request, &(int64_t){REQUEST_POSTED}, size);
}

static bool hear_locked(struct connection *connection, const struct frame *frame)
{
    switch (frame->type) {
    case NETWORK_FLAGS:
        return flags_apply(&connection->flags, (const struct flag_change *)(frame + 1), frame->size);
    case NETWORK_STAMPS:
        /* The buffer may have been dropped since. */
        return frame->detail >= connection->buffer_count ||
               stamps_apply(&connection->buffers[frame->detail], (const struct stamp_run *)(frame + 1), frame->size);
    case NETWORK_ACCEPTED:
        connection->is_accepted = true;
        return true;
    case NETWORK_DONE:
        return finish_locked(connection, frame->detail >> 32, frame->detail);
    case NETWORK_FAILED:
        fail(connection, frame->detail && frame->detail < INT16_MAX ? -(int)frame->detail : -EPROTO);
        return true;
    default:
        return false;
    }
}

static bool hear(struct port *port, const struct frame *frame)
{
    stats_add(STAT_BYTES_RECEIVED, frame_extent(frame));
    pthread_mutex_lock(&port->lock);
    struct connection *connection = frame->subject ? (void *)map_get(&port->by_number, frame->subject) : NULL;
    bool is_sound = !connection || hear_locked(connection, frame);
    pthread_mutex_unlock(&port->lock);
    port->active_us = pace_now_us();
    return is_sound;
}

static void *port_main(void *argument)
{
    struct port *port = argument;
    struct inbox inbox = {.lane = port->lane};
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    while (!session.lost) {
        int state;
        while ((state = inbox_poll(&inbox)) > 0 && hear(port, inbox_take(&inbox)))
            continue;
        if (state) {
            session_lose(port->remote, state < 0 ? state : -EPROTO);
            break;
        }
        pthread_mutex_lock(&port->lock);
        int64_t nap = push_locked(port);
        pthread_mutex_unlock(&port->lock);
        if (!pace_spin(port->active_us, SPIN_US))
            lane_wait(port->lane, nap);
    }
    free(inbox.held.bytes);
    return NULL;
}

/* ---- Opening and closing */

/* A worker that has had a connection refuses to move, so the link is the remote's last. */
static struct port *create_port(struct remote *remote)
{
    struct port *port = malloc(sizeof *port);
    int error = port ? 0 : -ENOMEM;
    if (port)
        *port = (struct port){.remote = remote, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP};
    if (!error && !(error = link_open_lane(remote->link, LANE_NETWORK, &port->lane)))
        error = pace_start_thread("yonder-nccl", port_main, port);
    if (!error)
        return port;
    session_lose(remote, error);
    free(port);
    return NULL;
}

static struct port *port_of(struct remote *remote)
{
    pthread_mutex_lock(&opening);
    if (!ports[remote->index])
        ports[remote->index] = create_port(remote);
    any_port = true;
    pthread_mutex_unlock(&opening);
    return ports[remote->index];
}

static struct connection *create(struct port *port, uint32_t number)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->port = port;
    connection->number = number;
    for (unsigned i = 0; i < NETWORK_REQUESTS; i++)
        connection->requests[i] = REQUEST_FREE;
    pthread_mutex_lock(&port->lock);
    bool is_listed = map_put(&port->by_number, number, (uint64_t)connection);
    if (is_listed)
        LIST_INSERT_HEAD(&port->connections, connection, entry);
    pthread_mutex_unlock(&port->lock);
    if (is_listed)
        return connection;
    free(connection);
    return NULL;
}

/* For a connection that the worker was asked to open, with this result. */
static struct connection *adopt(struct remote *remote, uint32_t number, CUresult result, struct direct_outcome *outcome)
{
    outcome->problem[sizeof outcome->problem - 1] = '\0';
    if (!result && *outcome->problem)
        return NULL;
    struct port *port = result ? NULL : port_of(remote);
    struct connection *connection = port ? create(port, number) : NULL;
    if (connection) {
        stats_shortcut(SHORTCUT_DIRECT);
        return connection;
    }
    result = result ? result : port ? CUDA_ERROR_OUT_OF_MEMORY : SESSION_LOST;
    snprintf(outcome->problem, sizeof outcome->problem, "%s", wire_error_name(result) ?: "an unknown error");
    (void)remote_ydDisconnect_with(ON(remote), number);
    return NULL;
}

struct connection *connection_listen(struct remote *remote, struct direct_pass *pass, struct direct_outcome *outcome)
{
    uint32_t number = ++last_number;
    struct connection *connection =
        adopt(remote, number, remote_ydListen_with(ON(remote), number, outcome->problem), outcome);
    if (connection)
        link_write_pass(remote->link, number, pass);
    return connection;
}

/* The worker may report a failure before the connection is listed here. ydAttachMemory then finds it out. */
struct connection *connection_connect(struct remote *remote, const struct direct_pass *pass,
                                      struct direct_outcome *outcome)
{
    struct direct_invitation invitation;
    uint32_t number = ++last_number;
    direct_read_pass(pass, NETWORK_LANES, &invitation);
    CUresult result = remote_ydConnect_with(ON(remote), number, &invitation, sizeof invitation, outcome->problem);
    explicit_bzero(&invitation, sizeof invitation);
    return adopt(remote, number, result, outcome);
}

void connection_close(struct connection *connection)
{
    struct port *port = connection->port;
    pthread_mutex_lock(&port->lock);
    LIST_REMOVE(connection, entry);
    map_remove(&port->by_number, connection->number);
    pthread_mutex_unlock(&port->lock);
    (void)remote_ydDisconnect_with(ON(port->remote), connection->number);
    free(connection);
}

int connection_is_accepted(struct connection *connection)
{
    return connection->is_accepted ? 1 : error_of(connection);
}

/* ---- Memory */

int connection_attach(struct connection *connection, struct span span, unsigned use)
{
    struct port *port = connection->port;
    CUresult result = remote_ydAttachMemory_with(ON(port->remote), connection->number, span.start, span.size, use);
    if (result)
        return session.lost ? -ENOLINK : result == CUDA_ERROR_INVALID_VALUE ? -EINVAL : -ECONNRESET;
    pthread_mutex_lock(&port->lock);
    if (use == NETWORK_USE_FLAGS)
        connection->flags.address = span.start;
    else if (connection->buffer_count < NETWORK_BUFFERS)
        stamps_init(&connection->buffers[connection->buffer_count++], span, use);
    pthread_mutex_unlock(&port->lock);
    return 0;
}

static void drop_memory_locked(struct connection *connection, struct span span)
{
    bool uses = connection->flags.address - span.start < span.size;
    for (unsigned i = 0; i < connection->buffer_count; i++)
        uses |= connection->buffers[i].buffer.start - span.start < span.size;
    if (!uses)
        return;
    connection->flags.address = connection->buffer_count = 0;
    fail(connection, -ESHUTDOWN);
}

void connections_drop_memory(struct span span)
{
    for (unsigned index = 0; index < LINK_MAX_SERVERS; index++) {
        struct port *port = ports[index];
        if (!port)
            continue;
        pthread_mutex_lock(&port->lock);
        struct connection *connection;
        LIST_FOREACH (connection, &port->connections, entry)
            drop_memory_locked(connection, span);
        pthread_mutex_unlock(&port->lock);
    }
}

/* ---- Messages */

static int post_locked(struct connection *connection, struct span span, uint32_t *number)
{
    _Atomic int64_t *request = &connection->requests[connection->posted % NETWORK_REQUESTS];
    int error = error_of(connection);
    if (error || *request != REQUEST_FREE)
        return error;
    if (!stamps_find(connection->buffers, connection->buffer_count, span))
        return -EFAULT;
    *request = REQUEST_POSTED;
    *number = connection->posted++;
    scan_locked(connection);
    struct frame frame = {.size = sizeof span, .type = NETWORK_POST, .subject = connection->number};
    frame_append(&connection->port->frames, frame, &span);
    flush_locked(connection->port);
    return 1;
}

int connection_post(struct connection *connection, struct span span, uint32_t *number)
{
    pthread_mutex_lock(&connection->port->lock);
    int state = post_locked(connection, span, number);
    pthread_mutex_unlock(&connection->port->lock);
    return state;
}

/* The error is read first, since the worker reports it after all that was done. */
int connection_test(struct connection *connection, uint32_t number, uint32_t *size)
{
    _Atomic int64_t *request = &connection->requests[number % NETWORK_REQUESTS];
    int error = error_of(connection);
    int64_t state = *request;
    if (state < 0)
        return error;
    *size = state;
    *request = REQUEST_FREE;
    connection->port->active_us = pace_now_us();
    return 1;
}
