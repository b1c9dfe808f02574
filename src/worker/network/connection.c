#include "worker/network/connection.h"

#include "base/log.h"
#include "base/map.h"
#include "base/pace.h"
#include "mirror/flags.h"
#include "mirror/stamps.h"
#include "worker/network/message.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

enum {
    MOST_HANDSHAKES = 4 * NETWORK_LANES, /* a claim travels in the clear, so it can be replayed */
    BUSY_NAP_US = 30,
    IDLE_NAP_US = 10000,
};

struct request {
    enum { REQUEST_FREE, REQUEST_POSTED, REQUEST_MOVING } state;
    uint32_t number;
    struct span span;
    bool is_stamped;
};

struct carrier {
    struct connection *connection;
    struct lane *lane;
    uint32_t next; /* of a receiver: its lanes take the messages in turn */
};

struct connection {
    LIST_ENTRY(connection) entry;
    uint32_t number;
    bool sends;
    int error; /* the first; its lanes are then shut down */
    pthread_cond_t changed;

    struct carrier carriers[NETWORK_LANES];
    unsigned handshakes, lanes, threads;

    struct request requests[NETWORK_REQUESTS];
    uint32_t posted;

    struct stamps buffers[NETWORK_BUFFERS];
    unsigned buffer_count;
    struct flags flags; /* it has none if the client shares the pages */
};

static void (*tell_client)(struct frame frame);

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows, and the connections */
static pthread_cond_t scan_wanted = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, connection) connections;
static struct map by_number;
static bool any_flags, any_request; /* as of the last scan */

void connections_init(void (*tell)(struct frame frame))
{
    tell_client = tell;
}

static struct connection *find_locked(uint64_t number)
{
    return number ? (struct connection *)map_get(&by_number, number) : NULL;
}

static void break_locked(struct connection *connection, int error)
{
    if (connection->error)
        return;
    connection->error = error;
    for (unsigned i = 0; i < connection->lanes; i++)
        lane_shutdown(connection->carriers[i].lane);
    pthread_cond_broadcast(&connection->changed);
}

/* ---- The lanes' threads */

/* Waits until the client has posted the message. */
static int take_request(struct connection *connection, uint32_t number, struct request *out)
{
    struct request *request = &connection->requests[number % NETWORK_REQUESTS];
    pthread_mutex_lock(&lock);
    while (!connection->error && (request->state != REQUEST_POSTED || request->number != number))
        pthread_cond_wait(&connection->changed, &lock);
    int error = connection->error;
    request->state = error ? request->state : REQUEST_MOVING;
    *out = *request;
    pthread_mutex_unlock(&lock);
    return error;
}

static void finish_request(struct connection *connection, uint32_t number, uint32_t size)
{
    pthread_mutex_lock(&lock);
    connection->requests[number % NETWORK_REQUESTS].state = REQUEST_FREE;
    pthread_mutex_unlock(&lock);
    tell_client(
        (struct frame){.type = NETWORK_DONE, .subject = connection->number, .detail = (uint64_t)number << 32 | size});
}

static int send_next(const struct carrier *self)
{
    struct network_header room;
    struct request request;
    int error = message_await_ask(self->lane, &room);
    if (error || (error = take_request(self->connection, room.number, &request)) ||
        (error = message_send(self->lane, room, request.span)))
        return error;
    finish_request(self->connection, request.number, request.span.size);
    return 0;
}

static int receive_next(struct carrier *self)
{
    struct request request;
    uint32_t size;
    int error = take_request(self->connection, self->next, &request);
    if (error || (error = message_receive(self->lane, request.number, request.span, request.is_stamped, &size)))
        return error;
    finish_request(self->connection, request.number, size);
    self->next += NETWORK_LANES;
    return 0;
}

/* A sender's lanes also end when the receiver has had all its messages and closes. So the last thread tells the client,
 * after the others have reported what they have sent. */
static void end_thread(struct connection *connection, int error)
{
    pthread_mutex_lock(&lock);
    break_locked(connection, error);
    const struct frame failed = {.type = NETWORK_FAILED, .subject = connection->number, .detail = -connection->error};
    bool is_last = --connection->threads == 0;
    pthread_mutex_unlock(&lock);
    if (is_last)
        tell_client(failed);
}

static void *carrier_main(void *argument)
{
    struct carrier *self = argument;
    int error;
    while (!(error = self->connection->sends ? send_next(self) : receive_next(self)))
        continue;
    log_debug("a lane of NCCL's connection %u has ended: %s.", self->connection->number, strerror(-error));
    end_thread(self->connection, error);
    return NULL;
}

/* ---- Opening and closing */

int connection_open(uint32_t number, bool sends)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return -ENOMEM;
    connection->number = number;
    connection->sends = sends;
    pthread_cond_init(&connection->changed, NULL);
    pthread_mutex_lock(&lock);
    int error = !number || find_locked(number)                       ? -EINVAL
                : by_number.count >= NETWORK_MOST_CONNECTIONS        ? -EMFILE
                : !map_put(&by_number, number, (uint64_t)connection) ? -ENOMEM
                                                                     : 0;
    if (!error)
        LIST_INSERT_HEAD(&connections, connection, entry);
    pthread_mutex_unlock(&lock);
    if (error)
        free(connection);
    return error;
}

static bool attach_locked(struct connection *connection, struct span span, unsigned use)
{
    if (span.start % sizeof(uint64_t) || span.size > INT32_MAX)
        return false;
    if (use == NETWORK_USE_FLAGS && span.size == FLAGS_SIZE && !connection->flags.address)
        connection->flags.address = span.start;
    else if (use <= STAMPS_WIDE && connection->buffer_count < NETWORK_BUFFERS)
        stamps_init(&connection->buffers[connection->buffer_count++], span, use);
    else
        return false;
    return true;
}

int connection_attach(uint32_t number, struct span span, unsigned use)
{
    pthread_mutex_lock(&lock);
    struct connection *connection = find_locked(number);
    int error = connection ? connection->error : -EINVAL;
    if (!error && !attach_locked(connection, span, use))
        error = -EINVAL;
    pthread_cond_signal(&scan_wanted);
    pthread_mutex_unlock(&lock);
    return error;
}

bool connection_expects_lane(uint32_t number)
{
    pthread_mutex_lock(&lock);
    struct connection *connection = find_locked(number);
    bool expects = connection && !connection->sends && connection->lanes < NETWORK_LANES &&
                   connection->handshakes < MOST_HANDSHAKES;
    if (expects)
        connection->handshakes++;
    pthread_mutex_unlock(&lock);
    return expects;
}

void connection_add_lane(uint32_t number, struct lane *lane)
{
    pthread_mutex_lock(&lock);
    struct connection *connection = find_locked(number);
    if (!connection || connection->error || connection->lanes == NETWORK_LANES) {
        pthread_mutex_unlock(&lock);
        lane_destroy(lane);
        return;
    }
    struct carrier *carrier = &connection->carriers[connection->lanes];
    *carrier = (struct carrier){connection, lane, connection->lanes};
    connection->lanes++;
    int error = pace_start_thread(connection->sends ? "nccl-send" : "nccl-receive", carrier_main, carrier);
    if (error)
        break_locked(connection, error);
    else
        connection->threads++;
    bool has_news = error ? !connection->threads : !connection->sends && connection->lanes == NETWORK_LANES;
    pthread_mutex_unlock(&lock);
    if (has_news)
        tell_client(
            (struct frame){.type = error ? NETWORK_FAILED : NETWORK_ACCEPTED, .subject = number, .detail = -error});
}

/* Releases the lock meanwhile. Returns the connection, unless it has been closed by then. */
static struct connection *stop_locked(uint32_t number)
{
    struct connection *connection = find_locked(number);
    if (connection)
        break_locked(connection, -ESHUTDOWN);
    while (connection && connection->threads) {
        pthread_mutex_unlock(&lock);
        pace_sleep(BUSY_NAP_US);
        pthread_mutex_lock(&lock);
        connection = find_locked(number);
    }
    return connection;
}

void connection_close(uint32_t number)
{
    pthread_mutex_lock(&lock);
    struct connection *connection = stop_locked(number);
    if (connection) {
        LIST_REMOVE(connection, entry);
        map_remove(&by_number, number);
    }
    pthread_mutex_unlock(&lock);
    for (unsigned i = 0; connection && i < connection->lanes; i++)
        lane_destroy(connection->carriers[i].lane);
    free(connection);
}

static struct connection *find_user_locked(struct span span)
{
    struct connection *connection;
    LIST_FOREACH (connection, &connections, entry) {
        bool uses =
            connection->flags.address && span_overlaps((struct span){connection->flags.address, FLAGS_SIZE}, span);
        for (unsigned i = 0; i < connection->buffer_count; i++)
            uses |= span_overlaps(connection->buffers[i].buffer, span);
        if (uses)
            break;
    }
    return connection;
}

void connections_drop_memory(struct span span)
{
    pthread_mutex_lock(&lock);
    for (struct connection *connection; (connection = find_user_locked(span));)
        if ((connection = stop_locked(connection->number)))
            connection->flags.address = connection->buffer_count = 0;
    pthread_mutex_unlock(&lock);
}

/* ---- The client's frames */

/* Asking cannot block, since at most NETWORK_REQUESTS headers are unread. */
static bool post_locked(struct connection *connection, struct span span)
{
    struct request *request = &connection->requests[connection->posted % NETWORK_REQUESTS];
    const struct stamps *buffer = stamps_find(connection->buffers, connection->buffer_count, span);
    if (!buffer || request->state != REQUEST_FREE || connection->lanes < NETWORK_LANES)
        return false;
    *request = (struct request){REQUEST_POSTED, connection->posted++, span, buffer->kind != STAMPS_NONE};
    struct lane *lane = connection->carriers[request->number % NETWORK_LANES].lane;
    int error = connection->sends ? 0 : message_ask(lane, (struct network_header){request->number, span.size});
    if (error)
        break_locked(connection, error);
    pthread_cond_broadcast(&connection->changed);
    if (!any_request)
        pthread_cond_signal(&scan_wanted);
    return true;
}

bool connections_hear(const struct frame *frame)
{
    bool is_sound = frame->type == NETWORK_FLAGS || (frame->type == NETWORK_POST && frame->size == sizeof(struct span));
    pthread_mutex_lock(&lock);
    struct connection *connection = is_sound ? find_locked(frame->subject) : NULL;
    if (connection && frame->type == NETWORK_FLAGS)
        is_sound = flags_apply(&connection->flags, (const struct flag_change *)(frame + 1), frame->size);
    else if (connection && !connection->error)
        is_sound = post_locked(connection, *(const struct span *)(frame + 1));
    pthread_mutex_unlock(&lock);
    return is_sound;
}

/* ---- What kernels write */

static void scan_locked(struct connection *connection, struct buffer *frames)
{
    struct flag_change changes[FLAGS_WORDS];
    struct stamp_run runs[STAMPS_SLOTS];
    struct frame frame = {.type = NETWORK_FLAGS, .subject = connection->number};
    if ((frame.size = flags_scan(&connection->flags, changes) * sizeof *changes))
        frame_append(frames, frame, changes);
    frame.type = NETWORK_STAMPS;
    for (frame.detail = 0; connection->sends && frame.detail < connection->buffer_count; frame.detail++)
        if ((frame.size = stamps_scan(&connection->buffers[frame.detail], runs) * sizeof *runs))
            frame_append(frames, frame, runs);
}

static bool has_request(const struct connection *connection)
{
    const struct request *last = &connection->requests[(connection->posted - 1) % NETWORK_REQUESTS];
    return !connection->error && last->state != REQUEST_FREE;
}

void connections_scan(struct buffer *frames)
{
    pthread_mutex_lock(&lock);
    any_flags = any_request = false;
    struct connection *connection;
    LIST_FOREACH (connection, &connections, entry) {
        if (!connection->flags.address)
            continue;
        scan_locked(connection, frames);
        any_flags = true;
        any_request |= has_request(connection);
    }
    pthread_mutex_unlock(&lock);
}

/* NCCL posts its receives when it queues a kernel, so while there are any, that kernel may write at any moment. */
void connections_rest(int64_t since_us)
{
    pthread_mutex_lock(&lock);
    pace_wait(&scan_wanted, &lock, any_request ? BUSY_NAP_US : any_flags ? pace_nap_us(since_us) : IDLE_NAP_US);
    pthread_mutex_unlock(&lock);
}
