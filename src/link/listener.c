/* The worker's end of a link. Its monitor thread takes every connection from the server, so that a lane can resume
 * whatever the worker's own threads are doing. Those do only the TLS handshake of each new lane. */
#include "base/log.h"
#include "base/pace.h"
#include "link/core/net.h"
#include "link/direct.h"
#include "link/link.h"
#include "link/rdma/lane.h"
#include "link/shm/lane.h"
#include "link/tcp/group.h"
#include "link/tls/tls.h"
#include "wire/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANDSHAKE_US = 30000000, LEAVING_US = 4000000, ANSWER_S = 10 };

/* In place of the grace period once the lease is released. A live client reconnects after a reset well within it. */
enum { RELEASED_GRACE_US = 2000000 };

/* A new lane that waits for its handshake. */
struct arrival {
    struct lane_claim claim;
    struct lane *carrier; /* null if there is none */
    int fixed_fd;         /* its socket if it cannot resume, or else -1 */
};

struct link_listener {
    const struct link_accounting *accounting;
    const struct lane_counters *counters;
    struct key ticket_key;
    uint8_t network_secret[PROTOCOL_SECRET_SIZE];
    int64_t grace_us;
    struct tcp_group *group;
    _Atomic(struct lane *) lanes[PROTOCOL_MAX_LANES];
    atomic_int fixed_fd; /* the socket of a client's lane that cannot resume, or -1 */
    void (*_Atomic on_move)(int channel);
    void (*_Atomic on_direct)(unsigned peer, struct lane *lane);
    const struct link_network_hooks *_Atomic on_network;
    pthread_mutex_t joining; /* held for a whole link_listener_join, and taken before the lock */

    /* Only the monitor changes these. */
    int control_fd;                            /* -1 while there is no server; changed only under the lock */
    int adoption_fd, successor_fd, account_fd; /* with which the next server adopts this worker, or -1 */
    bool released;
    uint32_t attempts[PROTOCOL_DIRECT + 1];

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    struct arrival arrivals[PROTOCOL_MAX_LANES];
    int error;
    pthread_cond_t answered;
    struct process_answer *answer; /* where the answer with this serial is awaited, or null */
    uint32_t serial;
    int *dialing; /* where the channel of a PROTOCOL_DIALING is awaited, or null */
};

/* A lane from another worker that waits for its handshake. */
struct guest {
    void (*take)(unsigned number, struct lane *lane);
    unsigned number; /* of the peer's server, or of an NCCL connection */
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    int fd;
};

/* ---- The monitor */

static void announce(struct link_listener *listener, struct arrival arrival)
{
    pthread_mutex_lock(&listener->lock);
    lane_destroy(listener->arrivals[arrival.claim.index].carrier);
    listener->arrivals[arrival.claim.index] = arrival;
    pthread_cond_signal(&listener->changed);
    pthread_mutex_unlock(&listener->lock);
}

static void take_resumable(struct link_listener *listener, const struct lane_claim *claim, int fd)
{
    bool known = tcp_group_has(listener->group, claim->index);
    uint64_t received = known ? tcp_group_disconnect(listener->group, claim->index) : 0;
    if (send(fd, &received, sizeof received, MSG_DONTWAIT | MSG_NOSIGNAL) != sizeof received) {
        close(fd);
        return;
    }
    struct lane *carrier = NULL;
    int status = known ? tcp_group_reconnect(listener->group, claim->index, fd, claim->received)
                       : tcp_group_add(listener->group, claim->index, fd, &carrier);
    if (status < 0)
        tcp_group_end(listener->group, status);
    else if (carrier)
        announce(listener, (struct arrival){*claim, carrier, -1});
}

static void close_once(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void lose_server(struct link_listener *listener)
{
    pthread_mutex_lock(&listener->lock);
    close_once(&listener->control_fd);
    pthread_mutex_unlock(&listener->lock);
    listener->accounting->on_server_lost();
}

/* A new server has connected to the adoption socket. If it proves the ticket's secret, it replaces the old one. */
static void hear_successor(struct link_listener *listener)
{
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    pthread_mutex_lock(&listener->lock);
    if (recv(listener->successor_fd, secret, sizeof secret, MSG_DONTWAIT) == sizeof secret &&
        CRYPTO_memcmp(secret, listener->ticket_key.secret, sizeof secret) == 0 &&
        net_send_descriptor(listener->successor_fd, "", 1, listener->account_fd) == 0)
        listener->control_fd = listener->successor_fd;
    else
        close(listener->successor_fd);
    pthread_mutex_unlock(&listener->lock);
    listener->successor_fd = -1;
}

/* Takes the server's next packet if it is a process_answer, and returns whether it was. */
static bool hear_answer(struct link_listener *listener)
{
    uint32_t serial;
    if (recv(listener->control_fd, &serial, sizeof serial, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT) !=
        sizeof *listener->answer)
        return false;
    pthread_mutex_lock(&listener->lock);
    if (listener->answer && serial == listener->serial) {
        recv(listener->control_fd, listener->answer, sizeof *listener->answer, 0);
        listener->answer = NULL;
        pthread_cond_signal(&listener->answered);
    } else {
        recv(listener->control_fd, &serial, sizeof serial, 0);
    }
    pthread_mutex_unlock(&listener->lock);
    return true;
}

static void take_dialing(struct link_listener *listener, int channel)
{
    pthread_mutex_lock(&listener->lock);
    if (listener->dialing)
        *listener->dialing = channel;
    else
        close(channel);
    listener->dialing = NULL;
    pthread_cond_broadcast(&listener->answered);
    pthread_mutex_unlock(&listener->lock);
}

/* Likewise for the packets that bring a channel. */
static bool hear_channel(struct link_listener *listener)
{
    uint8_t packet;
    if (recv(listener->control_fd, &packet, 1, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT) != 1 ||
        (packet != PROTOCOL_MOVE && packet != PROTOCOL_DIALING))
        return false;
    int channel = net_receive_descriptor(listener->control_fd, &packet, 1);
    if (channel >= 0 && packet == PROTOCOL_DIALING)
        take_dialing(listener, channel);
    else if (channel >= 0)
        listener->on_move ? listener->on_move(channel) : (void)close(channel);
    return true;
}

static void destroy_guest(struct guest *guest)
{
    explicit_bzero(guest, sizeof *guest);
    free(guest);
}

static void *guest_main(void *context)
{
    struct guest *guest = context;
    struct lane *lane;
    if (direct_secure(guest->fd, guest->secret, true, &lane) == 0)
        guest->take(guest->number, lane);
    destroy_guest(guest);
    return NULL;
}

static bool admit_guest(const struct link_listener *listener, const struct lane_claim *claim, struct guest *guest)
{
    const struct link_network_hooks *network = listener->on_network;
    const uint8_t *ticket_secret = listener->ticket_key.secret;
    guest->number = claim->received;
    if (claim->index == PROTOCOL_DIRECT)
        return (guest->take = listener->on_direct) && claim->received < LINK_MAX_SERVERS &&
               direct_derive_secret(ticket_secret, guest->number, guest->secret);
    return network && (guest->take = network->take) && network->expects(guest->number) &&
           direct_derive_network_secret(ticket_secret, guest->number, guest->secret) &&
           direct_bind_secret(listener->network_secret, guest->secret);
}

/* The handshake has a thread of its own, so that a slow peer delays none of the client's lanes. */
static void take_guest(const struct link_listener *listener, const struct lane_claim *claim, int fd)
{
    struct guest *guest = malloc(sizeof *guest);
    if (guest)
        *guest = (struct guest){.fd = fd};
    if (guest && admit_guest(listener, claim, guest) && pace_start_thread("guest", guest_main, guest) == 0)
        return;
    if (guest)
        destroy_guest(guest);
    close(fd);
}

static void hear_server(struct link_listener *listener)
{
    struct lane_claim claim = {0};
    int fd = net_receive_descriptor(listener->control_fd, &claim, sizeof claim);
    if (net_lacks_files(fd))
        log_error("a worker cannot take a connection: %s. " NET_FILES_ADVICE " for the server.", strerror(-fd));
    /* A packet of one byte comes with no descriptor. */
    if (fd == -EBADMSG && *(const uint8_t *)&claim == PROTOCOL_LEASE_RELEASED)
        listener->released = true;
    else if (fd == -ECONNRESET && listener->adoption_fd >= 0)
        lose_server(listener);
    else if (fd < 0)
        tcp_group_end(listener->group, -ECONNRESET);
    if (fd < 0)
        return;
    if (claim.index == PROTOCOL_NETWORK) {
        take_guest(listener, &claim, fd);
        return;
    }
    if (claim.index > PROTOCOL_DIRECT || claim.index == PROTOCOL_GOODBYE ||
        claim.attempt <= listener->attempts[claim.index]) {
        close(fd);
        return;
    }
    listener->attempts[claim.index] = claim.attempt;
    if (claim.index == PROTOCOL_DIRECT) {
        take_guest(listener, &claim, fd);
        return;
    }
    bool resumes = tcp_group_has(listener->group, claim.index);
    if (resumes ? !claim.resumable : listener->lanes[claim.index] != NULL)
        close(fd);
    else if (claim.resumable)
        take_resumable(listener, &claim, fd);
    else
        announce(listener, (struct arrival){claim, socket_lane_create(fd), fd});
}

static void *monitor_main(void *context)
{
    struct link_listener *listener = context;
    for (int64_t alone_since = 0;;) {
        struct pollfd others[] = {{.fd = listener->control_fd, .events = POLLIN},
                                  {.fd = listener->fixed_fd, .events = POLLRDHUP},
                                  {.fd = listener->successor_fd, .events = POLLIN},
                                  {.fd = listener->control_fd < 0 ? listener->adoption_fd : -1, .events = POLLIN}};
        if (tcp_group_watch(listener->group, others, sizeof others / sizeof *others, -1) < 0)
            break;
        if (others[0].revents && !hear_answer(listener) && !hear_channel(listener))
            hear_server(listener);
        if (others[1].revents)
            tcp_group_end(listener->group, -ECONNRESET);
        if (others[2].revents) {
            hear_successor(listener);
        } else if (others[3].revents) {
            close_once(&listener->successor_fd);
            listener->successor_fd = accept4(listener->adoption_fd, NULL, NULL, SOCK_CLOEXEC);
        }
        if (listener->fixed_fd >= 0 || !tcp_group_has_no_connection(listener->group))
            alone_since = 0;
        else if (!alone_since)
            alone_since = deadline_in(0);
        else if (deadline_in(0) - alone_since >= (listener->released ? RELEASED_GRACE_US : listener->grace_us))
            tcp_group_end(listener->group, -ETIMEDOUT);
    }
    /* The client has gone. The server is told, so that it kills a worker that is too stuck to end by itself. */
    send(listener->control_fd, &(char){PROTOCOL_CLIENT_GONE}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    pthread_mutex_lock(&listener->lock);
    listener->error = tcp_group_error(listener->group);
    pthread_cond_signal(&listener->changed);
    pthread_mutex_unlock(&listener->lock);
    if (listener->adoption_fd < 0)
        return NULL;
    /* A worker that can be adopted may have no server at present to kill it, so it sets its own limit. */
    close_once(&listener->adoption_fd);
    close_once(&listener->successor_fd);
    pace_sleep(LEAVING_US);
    _exit(EXIT_FAILURE);
}

/* ---- The worker's threads */

static _Atomic(struct link_listener *) open_listener;

/* The client of a worker that ends in any other way learns of it when it connects again, from the server. */
__attribute__((destructor)) static void say_goodbye_at_exit(void)
{
    if (open_listener)
        tcp_group_say_goodbye(open_listener->group);
}

int link_listener_open(int control_fd, const struct link_accounting *accounting, struct link_grant *grant,
                       struct link_listener **out)
{
    if (fcntl(control_fd, F_SETFD, FD_CLOEXEC) < 0)
        return -errno;
    int status = tls_init();
    if (status < 0)
        return status;
    struct assignment assignment;
    int account_fd = net_receive_descriptor(control_fd, &assignment, sizeof assignment);
    if (account_fd < 0)
        return account_fd;
    const struct lane_counters *counters = accounting->attach(account_fd, assignment.slot);
    status = counters ? 0 : -errno;
    int adoption_fd = assignment.adoptable ? net_receive_descriptor(control_fd, &(char){0}, 1) : -1;
    if (adoption_fd < 0)
        close_once(&account_fd);
    if (!counters)
        return status;
    struct link_listener *listener = malloc(sizeof *listener);
    if (!listener)
        return -ENOMEM;
    *listener = (struct link_listener){
        .accounting = accounting,
        .counters = counters,
        .ticket_key.tenant = PROTOCOL_LANE_IDENTITY,
        .grace_us = assignment.grace_s * 1000000L,
        .group = tcp_group_create(assignment.secret, LINK_END_WORKER),
        .fixed_fd = -1,
        .control_fd = control_fd,
        .adoption_fd = adoption_fd,
        .successor_fd = -1,
        .account_fd = account_fd,
        .joining = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .answered = PTHREAD_COND_INITIALIZER,
    };
    memcpy(listener->ticket_key.secret, assignment.secret, sizeof assignment.secret);
    memcpy(listener->network_secret, assignment.network_secret, sizeof assignment.network_secret);
    status = listener->group ? pace_start_thread("monitor", monitor_main, listener) : -ENOMEM;
    if (status < 0) {
        tcp_group_destroy(listener->group);
        free(listener);
        return status;
    }
    *grant = assignment.grant;
    open_listener = *out = listener;
    return 0;
}

static int establish(const struct link_listener *listener, const struct arrival *arrival, struct lane **out)
{
    const struct lane_claim *claim = &arrival->claim;
    struct lane *lane = tls_lane_create(arrival->carrier, &listener->ticket_key, true);
    if (!lane)
        return -ENOMEM;
    int status = tls_lane_handshake(lane, deadline_in(HANDSHAKE_US + (claim->resumable ? listener->grace_us : 0)));
    if (status == 0 && claim->transport == TRANSPORT_RDMA) {
        status = rdma_lane_upgrade(lane, deadline_in(HANDSHAKE_US));
        if (status < 0)
            log_warn("cannot use RDMA with a client: %s. %s.", strerror(-status), rdma_advice(status));
    }
    if (status < 0) {
        if (claim->resumable)
            lane_shutdown(lane);
        lane_destroy(lane);
        return status;
    }
    if (claim->transport == TRANSPORT_SHM)
        return shm_lane_offer(tls_lane_unwrap(lane), out);
    *out = claim->unencrypted ? tls_lane_unwrap(lane) : lane;
    return 0;
}

static int await_arrival(struct link_listener *listener, struct arrival *out)
{
    pthread_mutex_lock(&listener->lock);
    struct arrival *found = NULL;
    while (!found && !listener->error) {
        for (unsigned index = 0; index < PROTOCOL_MAX_LANES && !found; index++)
            found = listener->arrivals[index].carrier ? &listener->arrivals[index] : NULL;
        if (!found)
            pthread_cond_wait(&listener->changed, &listener->lock);
    }
    int status = found ? 0 : listener->error;
    if (found) {
        *out = *found;
        found->carrier = NULL;
    }
    pthread_mutex_unlock(&listener->lock);
    return status;
}

int link_listener_accept(struct link_listener *listener, unsigned *index, struct lane **out)
{
    for (;;) {
        struct arrival arrival = {0};
        int status = await_arrival(listener, &arrival);
        if (status < 0)
            return status;
        *index = arrival.claim.index;
        if (listener->lanes[*index]) {
            lane_destroy(arrival.carrier);
            continue;
        }
        status = establish(listener, &arrival, out);
        if (status < 0) {
            log_info("lane %u did not finish its handshake: %s.", *index, strerror(-status));
            /* No tunnel stands between the ends of a local socket, and a client does not try such a lane twice.
             * Without its peer, a worker that was admitted for a move gets no client. */
            if ((arrival.claim.transport == TRANSPORT_SHM && listener->fixed_fd < 0) || *index == LANE_PEER)
                tcp_group_end(listener->group, status);
            continue;
        }
        listener->lanes[*index] = *out;
        if (*index == LANE_PEER)
            return 0;
        (*out)->counters = listener->counters;
        if (arrival.fixed_fd >= 0 && atomic_compare_exchange_strong(&listener->fixed_fd, &(int){-1}, arrival.fixed_fd))
            tcp_group_wake(listener->group);
        return 0;
    }
}

void link_listener_on_move(struct link_listener *listener, void (*start)(int channel))
{
    listener->on_move = start;
}

void link_listener_on_direct(struct link_listener *listener, void (*take)(unsigned peer, struct lane *lane))
{
    listener->on_direct = take;
}

void link_listener_on_network(struct link_listener *listener, const struct link_network_hooks *hooks)
{
    listener->on_network = hooks;
}

/* Returns the channel on which the server answers. */
static int ask_to_dial(struct link_listener *listener, const struct direct_request *request)
{
    const struct timespec deadline = {.tv_sec = time(NULL) + ANSWER_S};
    int channel = -1;
    pthread_mutex_lock(&listener->lock);
    listener->dialing = &channel;
    int status = send(listener->control_fd, request, sizeof *request, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
    while (status == 0 && listener->dialing)
        status = -pthread_cond_timedwait(&listener->answered, &listener->lock, &deadline);
    listener->dialing = NULL;
    pthread_mutex_unlock(&listener->lock);
    return channel;
}

bool link_listener_join(struct link_listener *listener, const struct direct_invitation *invitation, struct lane **lanes,
                        struct direct_outcome *outcome)
{
    struct direct_invitation own = *invitation;
    bool has_key =
        own.request.claims[0].index != PROTOCOL_NETWORK || direct_bind_secret(listener->network_secret, own.secret);
    pthread_mutex_lock(&listener->joining);
    int channel = has_key ? ask_to_dial(listener, &own.request) : -ENOMEM;
    bool joined = channel >= 0 && direct_join(&own, channel, lanes, outcome);
    pthread_mutex_unlock(&listener->joining);
    if (channel >= 0)
        close(channel);
    else
        snprintf(outcome->problem, sizeof outcome->problem, "its server is not running, or does not answer");
    return joined;
}

int link_listener_list_processes(struct link_listener *listener, struct process_question *question,
                                 struct process_answer *answer)
{
    const struct timespec deadline = {.tv_sec = time(NULL) + ANSWER_S};
    pthread_mutex_lock(&listener->lock);
    question->serial = ++listener->serial;
    listener->answer = answer;
    int status = send(listener->control_fd, question, sizeof *question, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
    while (status == 0 && listener->answer)
        status = -pthread_cond_timedwait(&listener->answered, &listener->lock, &deadline);
    listener->answer = NULL;
    pthread_mutex_unlock(&listener->lock);
    return status;
}
