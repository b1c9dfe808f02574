#include "server/connections.h"

#include "base/log.h"
#include "base/text.h"
#include "link/tls/tls.h"
#include "wire/frame.h"

#include <errno.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PATIENCE_S = 10 };

enum stage { STAGE_HELLO, STAGE_CLAIM, STAGE_HANDSHAKE, STAGE_REQUEST_SIZE, STAGE_REQUEST, STAGE_SILENT };

/* What a stage asks for when it returns. */
enum outcome { OUTCOME_CONTINUE, OUTCOME_WAIT, OUTCOME_CLOSE };

struct connection {
    TAILQ_ENTRY(connection) entry;
    struct connections *connections;
    int fd;
    bool local;
    char peer[64];
    struct event *readable, *deadline;
    enum stage stage;
    struct tls_keys keys;
    struct key key;             /* a copy, since a reload replaces the tenants */
    char lease[KEY_LEASE_SIZE]; /* if not empty, the client has proven only the key of this lease */
    SSL *ssl;
    size_t filled;
    union {
        struct hello hello;
        struct lane_claim claim;
        struct admission_request request;
        char bytes[PROTOCOL_MAX_MESSAGE];
    } in;
};

static void close_connection(struct connection *connection)
{
    struct connections *connections = connection->connections;
    TAILQ_REMOVE(&connections->pending, connection, entry);
    connections->count--;
    if (connection->readable)
        event_free(connection->readable);
    if (connection->deadline)
        event_free(connection->deadline);
    SSL_free(connection->ssl);
    if (connection->fd >= 0)
        close(connection->fd);
    explicit_bzero(&connection->key, sizeof connection->key);
    free(connection);
}

static enum outcome enter(struct connection *connection, enum stage stage)
{
    connection->stage = stage;
    connection->filled = 0;
    return OUTCOME_CONTINUE;
}

static bool needs_bytes(const struct connection *connection)
{
    return SSL_get_error(connection->ssl, -1) == SSL_ERROR_WANT_READ;
}

/* Continues once `size` bytes are in. It never reads beyond them, since on a lane the bytes that follow are for the
 * worker. */
static enum outcome fill(struct connection *connection, size_t size)
{
    while (connection->filled < size) {
        char *end = connection->in.bytes + connection->filled;
        size_t missing = size - connection->filled;
        ssize_t got =
            connection->ssl ? SSL_read(connection->ssl, end, (int)missing) : read(connection->fd, end, missing);
        if (got <= 0) {
            bool later = got < 0 && (connection->ssl ? needs_bytes(connection) : errno == EAGAIN);
            return later ? OUTCOME_WAIT : OUTCOME_CLOSE;
        }
        connection->filled += (size_t)got;
    }
    return OUTCOME_CONTINUE;
}

/* All that the server sends on a connection before it passes it on fits the socket's buffer many times, so this write
 * never has to wait. */
static bool say_hello(const struct connection *connection, enum verdict verdict)
{
    struct hello hello = hello_make(verdict);
    return write(connection->fd, &hello, sizeof hello) == sizeof hello;
}

static enum outcome fall_silent(struct connection *connection)
{
    SSL_free(connection->ssl);
    connection->ssl = NULL;
    /* Closing a socket with bytes unread resets the connection, which could discard the answer before the client reads
     * it. So only this direction is shut, until the client closes. */
    shutdown(connection->fd, SHUT_WR);
    return enter(connection, STAGE_SILENT);
}

static void count_refusal(const struct connection *connection, enum refusal_cause cause)
{
    connection->connections->control->table->counters.refusals[cause]++;
}

static enum outcome refuse(struct connection *connection, enum verdict verdict)
{
    say_hello(connection, verdict);
    return fall_silent(connection);
}

static enum outcome read_hello(struct connection *connection)
{
    const struct hello *hello = &connection->in.hello;
    enum outcome outcome = fill(connection, sizeof *hello);
    if (!hello_is_ours(hello, connection->filled)) {
        log_info("closed a connection from %s, which is not a Yonder client.", connection->peer);
        return OUTCOME_CLOSE;
    }
    if (outcome != OUTCOME_CONTINUE)
        return outcome;
    if (!hello_is_compatible(hello)) {
        log_info("refused %s, which speaks protocol %u.%u.", connection->peer, hello->link_version,
                 hello->call_version);
        count_refusal(connection, REFUSAL_VERSION);
        return refuse(connection, VERDICT_VERSION);
    }
    if (hello->code == PURPOSE_LANE)
        return enter(connection, STAGE_CLAIM);
    if (hello->code != PURPOSE_ADMISSION)
        return refuse(connection, VERDICT_BAD_REQUEST);
    connection->ssl = tls_create(&connection->keys, true);
    if (!connection->ssl || !SSL_set_fd(connection->ssl, connection->fd) || !say_hello(connection, VERDICT_OK))
        return OUTCOME_CLOSE;
    return enter(connection, STAGE_HANDSHAKE);
}

static bool is_allowed(const struct connection *connection, const struct lane_claim *claim, const struct worker *worker)
{
    const struct connections *connections = connection->connections;
    if (claim->resumable && claim->transport != TRANSPORT_TCP)
        return false;
    /* A link probe may use unencrypted TCP whatever the settings: it carries only filler, and that is its baseline. */
    if (worker_kind(worker) == REQUEST_PROBE && claim->transport == TRANSPORT_TCP)
        return true;
    if (claim->index == LANE_PEER || claim->index == PROTOCOL_DIRECT || claim->index == PROTOCOL_NETWORK)
        return claim->transport == TRANSPORT_TCP && !claim->unencrypted && !claim->resumable;
    return claim->transport <= TRANSPORT_RDMA && (connections->offer.transports & 1U << claim->transport) &&
           connection->local == (claim->transport == TRANSPORT_SHM) &&
           (!claim->unencrypted || connections->config->allow_unencrypted);
}

static enum outcome read_claim(struct connection *connection)
{
    const struct lane_claim *claim = &connection->in.claim;
    enum outcome outcome = fill(connection, sizeof *claim);
    if (outcome != OUTCOME_CONTINUE)
        return outcome;
    struct worker *worker = workers_redeem(connection->connections->workers, claim);
    if (worker && claim->index == PROTOCOL_GOODBYE) {
        worker_release(worker);
        say_hello(connection, VERDICT_OK);
        return OUTCOME_CLOSE;
    }
    if (!worker || !is_allowed(connection, claim, worker)) {
        log_info("refused a lane from %s, whose ticket is not valid.", connection->peer);
        return refuse(connection, VERDICT_BAD_TICKET);
    }
    int status = say_hello(connection, VERDICT_OK) ? worker_pass_lane(worker, claim, connection->fd) : 0;
    if (status < 0)
        log_info("a worker did not take the lane from %s: %s.", connection->peer, strerror(-status));
    return OUTCOME_CLOSE;
}

static enum outcome shake_hands(struct connection *connection)
{
    const struct tenant_table *tenants = &connection->connections->config->tenants;
    connection->keys =
        (struct tls_keys){.keys = tenants->keys, .count = tenants->key_count, .accepts_lease_keys = true};
    int result = SSL_do_handshake(connection->ssl);
    if (connection->keys.chosen) {
        connection->key = *connection->keys.chosen;
        memcpy(connection->lease, connection->keys.lease, sizeof connection->lease);
    }
    if (result == 1 && SSL_session_reused(connection->ssl))
        return enter(connection, STAGE_REQUEST_SIZE);
    if (result < 0 && needs_bytes(connection))
        return OUTCOME_WAIT;
    log_info("refused %s, which did not prove a key.", connection->peer);
    count_refusal(connection, REFUSAL_KEY);
    return fall_silent(connection);
}

static enum outcome read_request_size(struct connection *connection)
{
    const struct admission_request *request = &connection->in.request;
    enum outcome outcome = fill(connection, sizeof request->size);
    if (outcome != OUTCOME_CONTINUE)
        return outcome;
    connection->stage = STAGE_REQUEST;
    return request->size < sizeof *request || request->size > PROTOCOL_MAX_MESSAGE ? OUTCOME_CLOSE : OUTCOME_CONTINUE;
}

static bool is_sound(const struct device_list *devices)
{
    for (unsigned i = 0; i < devices->count; i++)
        if (i == ACCOUNT_MAX_DEVICES || memchr(devices->numbers, devices->numbers[i], i))
            return false;
    return true;
}

/* Returns the lease, with a reference, under which the worker will run; or null and a reason. */
static struct lease *find_lease(const struct connection *connection, char *reason, size_t capacity)
{
    struct lease_table *table = connection->connections->control->table;
    const struct admission_request *request = &connection->in.request;
    if (request->leased) {
        struct lease *lease = lease_table_join(table, connection->key.tenant, request->lease);
        const char *ending = reasons_find(&table->reasons, connection->key.tenant, request->lease);
        if (!lease && ending)
            text_append(reason, capacity, "%s.", ending);
        else if (!lease)
            text_append(reason, capacity,
                        "no longer holds this run's lease. Start the program with \"yonder run\" again.");
        return lease;
    }
    struct fit fit;
    struct lease *lease =
        request->kind == REQUEST_CUDA
            ? lease_table_request(table, &connection->key,
                                  &(struct lease_request){.devices = request->devices, .implicit = true}, false, &fit)
            : lease_table_observe(table, &connection->key, &request->devices, &fit);
    if (!lease)
        text_append(reason, capacity, "%s. Use \"yonder run\", which can choose, reserve and wait.", fit.reason);
    return lease;
}

static enum verdict give_reason(const struct connection *connection, struct admission_reply *reply)
{
    /* The client may have seen its worker die before the server has handled SIGCHLD. */
    workers_reap(connection->connections->workers);
    const char *reason = reasons_find(&connection->connections->control->table->reasons, connection->key.tenant,
                                      connection->in.request.lease);
    text_append(reply->reason, sizeof reply->reason, "%s", reason ? reason : "");
    return VERDICT_OK;
}

/* A reason is asked for by a ticket, which only its own process knows. */
static bool is_within_key(const struct connection *connection)
{
    const struct admission_request *request = &connection->in.request;
    char name[KEY_LEASE_SIZE];
    return !*connection->lease || request->kind == REQUEST_REASON ||
           (request->kind != REQUEST_CONTROL && request->leased && key_name_lease(request->lease, name) &&
            strcmp(name, connection->lease) == 0);
}

static enum verdict admit(struct connection *connection, struct admission_reply *reply)
{
    struct connections *connections = connection->connections;
    const struct admission_request *request = &connection->in.request;
    if (request->kind > REQUEST_REASON || request->server_index >= LINK_MAX_SERVERS || !is_sound(&request->devices) ||
        !tenants_has_key(&connections->config->tenants, &connection->key))
        return VERDICT_BAD_REQUEST;
    if (!is_within_key(connection)) {
        count_refusal(connection, REFUSAL_KEY);
        text_append(reply->reason, sizeof reply->reason,
                    "lets a lease's key only run programs under that lease. Use a tenant's key for this.");
        return VERDICT_NO_LEASE;
    }
    const char *moved_to =
        request->leased && request->kind != REQUEST_CONTROL
            ? reasons_find_move(&connections->control->table->reasons, connection->key.tenant, request->lease)
            : NULL;
    if (moved_to) {
        text_append(reply->reason, sizeof reply->reason, "%s", moved_to);
        return VERDICT_MOVED;
    }
    if (request->kind == REQUEST_REASON)
        return give_reason(connection, reply);
    if (connections->config->inventory.kind == DEVICE_NONE)
        return VERDICT_NO_DEVICE;
    if (request->unencrypted && !connections->config->allow_unencrypted)
        return VERDICT_MUST_ENCRYPT;
    if (request->kind == REQUEST_CONTROL)
        return control_is_full(connections->control) ? VERDICT_FULL : VERDICT_OK;
    struct lease *lease = find_lease(connection, reply->reason, sizeof reply->reason);
    if (!lease)
        return VERDICT_NO_LEASE;
    enum verdict verdict = workers_assign(connections->workers, request, &connection->key, lease, reply);
    lease_table_release(lease);
    return verdict;
}

static enum outcome read_request(struct connection *connection)
{
    enum outcome outcome = fill(connection, connection->in.request.size);
    if (outcome != OUTCOME_CONTINUE)
        return outcome;
    struct admission_reply reply = connection->connections->offer;
    reply.verdict = admit(connection, &reply);
    if (reply.verdict == VERDICT_FULL)
        count_refusal(connection, REFUSAL_MAX_CLIENTS);
    if (SSL_write(connection->ssl, &reply, sizeof reply) <= 0)
        return OUTCOME_CLOSE;
    if (reply.verdict != VERDICT_OK || connection->in.request.kind != REQUEST_CONTROL)
        return fall_silent(connection);
    event_del(connection->readable);
    net_expect_reader(connection->fd);
    control_add(connection->connections->control, connection->fd, connection->ssl, &connection->key);
    connection->ssl = NULL;
    connection->fd = -1;
    return OUTCOME_CLOSE;
}

static enum outcome await_departure(struct connection *connection)
{
    connection->filled = 0;
    return fill(connection, sizeof connection->in) == OUTCOME_CLOSE ? OUTCOME_CLOSE : OUTCOME_WAIT;
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    static enum outcome (*const stages[])(struct connection *) = {
        [STAGE_HELLO] = read_hello,      [STAGE_CLAIM] = read_claim,
        [STAGE_HANDSHAKE] = shake_hands, [STAGE_REQUEST_SIZE] = read_request_size,
        [STAGE_REQUEST] = read_request,  [STAGE_SILENT] = await_departure,
    };
    (void)fd;
    struct connection *connection = context;
    enum outcome outcome = what & EV_TIMEOUT ? OUTCOME_CLOSE : OUTCOME_CONTINUE;
    while (outcome == OUTCOME_CONTINUE)
        outcome = stages[connection->stage](connection);
    ERR_clear_error();
    if (outcome == OUTCOME_CLOSE)
        close_connection(connection);
}

void connections_add(struct connections *connections, int fd, const struct sockaddr *peer, socklen_t peer_size)
{
    /* When there are too many, the oldest is closed. A real client is done within milliseconds, so idle connections
     * cannot lock it out. */
    if (connections->count >= connections->max_count)
        connections_shed(connections);
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(fd);
        return;
    }
    *connection = (struct connection){
        .connections = connections,
        .fd = fd,
        .local = peer->sa_family == AF_UNIX,
        .peer = "this machine",
        .readable = event_new(connections->events, fd, EV_READ | EV_PERSIST, on_event, connection),
        .deadline = evtimer_new(connections->events, on_event, connection),
    };
    if (!connection->local)
        getnameinfo(peer, peer_size, connection->peer, sizeof connection->peer, NULL, 0, NI_NUMERICHOST);
    net_tune(fd);
    TAILQ_INSERT_TAIL(&connections->pending, connection, entry);
    connections->count++;
    if (!connection->readable || !connection->deadline || event_add(connection->readable, NULL) < 0 ||
        evtimer_add(connection->deadline, &(struct timeval){.tv_sec = PATIENCE_S}) < 0)
        close_connection(connection);
}

bool connections_shed(struct connections *connections)
{
    struct connection *oldest = TAILQ_FIRST(&connections->pending);
    if (oldest)
        close_connection(oldest);
    return oldest != NULL;
}

void connections_close_all(struct connections *connections)
{
    for (struct connection *connection = TAILQ_FIRST(&connections->pending), *next; connection; connection = next) {
        next = TAILQ_NEXT(connection, entry);
        close_connection(connection);
    }
}
