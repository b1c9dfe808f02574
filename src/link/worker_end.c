/* The worker's end of a link. Its monitor takes every connection from the server, so that a lane can resume whatever
 * the worker's own threads are doing. Those only shake hands on new lanes. */
#include "base/log.h"
#include "base/pace.h"
#include "link/core/net.h"
#include "link/link.h"
#include "link/rdma/lane.h"
#include "link/shm/lane.h"
#include "link/tcp/group.h"
#include "link/tls/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANDSHAKE_US = 30000000, LEAVING_US = 4000000, ANSWER_S = 10 };

/* In place of the grace period once the lease is released. A client that lives mends a reset well within it. */
enum { RELEASED_GRACE_US = 2000000 };

/* A new lane that waits for its handshake. */
struct arrival {
    struct lane_claim claim;
    struct lane *carrier; /* null if there is none */
    int fixed_fd;         /* its socket if it cannot resume, or else -1 */
};

struct link_port {
    const struct link_accounting *accounting;
    const struct lane_counters *counters;
    struct key ticket_key;
    int64_t grace_us;
    struct tcp_group *group;
    _Atomic(struct lane *) lanes[PROTOCOL_MAX_LANES];
    atomic_int fixed_fd; /* the socket of a lane that cannot resume, or -1 */

    /* The monitor's. */
    int control_fd;                            /* -1 while there is no server; changed only under the lock */
    int adoption_fd, successor_fd, account_fd; /* for the next server, or -1 */
    bool released;
    uint32_t attempts[PROTOCOL_ACK_CHANNEL + 1];

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    struct arrival arrivals[PROTOCOL_MAX_LANES];
    int error;
    pthread_cond_t answered;
    struct process_answer *answer; /* where the answer with this serial is awaited, or null */
    uint32_t serial;
};

/* ---- The monitor */

static void announce(struct link_port *port, struct arrival arrival)
{
    pthread_mutex_lock(&port->lock);
    lane_destroy(port->arrivals[arrival.claim.index].carrier);
    port->arrivals[arrival.claim.index] = arrival;
    pthread_cond_signal(&port->changed);
    pthread_mutex_unlock(&port->lock);
}

static void take_resumable(struct link_port *port, const struct lane_claim *claim, int fd)
{
    bool known = tcp_group_has(port->group, claim->index);
    uint64_t received = known ? tcp_group_disconnect(port->group, claim->index) : 0;
    if (send(fd, &received, sizeof received, MSG_DONTWAIT | MSG_NOSIGNAL) != sizeof received) {
        close(fd);
        return;
    }
    struct lane *carrier = NULL;
    int status = known ? tcp_group_reconnect(port->group, claim->index, fd, claim->received)
                       : tcp_group_add(port->group, claim->index, fd, &carrier);
    if (status < 0)
        tcp_group_end(port->group, status);
    else if (carrier)
        announce(port, (struct arrival){*claim, carrier, -1});
}

static void close_once(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void lose_server(struct link_port *port)
{
    pthread_mutex_lock(&port->lock);
    close_once(&port->control_fd);
    pthread_mutex_unlock(&port->lock);
    port->accounting->on_server_lost();
}

static void hear_successor(struct link_port *port)
{
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    pthread_mutex_lock(&port->lock);
    if (recv(port->successor_fd, secret, sizeof secret, MSG_DONTWAIT) == sizeof secret &&
        CRYPTO_memcmp(secret, port->ticket_key.secret, sizeof secret) == 0 &&
        net_send_descriptor(port->successor_fd, "", 1, port->account_fd) == 0)
        port->control_fd = port->successor_fd;
    else
        close(port->successor_fd);
    pthread_mutex_unlock(&port->lock);
    port->successor_fd = -1;
}

/* Takes the server's next packet if it is a process_answer, and returns whether it was. */
static bool hear_answer(struct link_port *port)
{
    uint32_t serial;
    if (recv(port->control_fd, &serial, sizeof serial, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT) != sizeof *port->answer)
        return false;
    pthread_mutex_lock(&port->lock);
    if (port->answer && serial == port->serial) {
        recv(port->control_fd, port->answer, sizeof *port->answer, 0);
        port->answer = NULL;
        pthread_cond_signal(&port->answered);
    } else {
        recv(port->control_fd, &serial, sizeof serial, 0);
    }
    pthread_mutex_unlock(&port->lock);
    return true;
}

static void hear_server(struct link_port *port)
{
    struct lane_claim claim = {0};
    int fd = net_receive_descriptor(port->control_fd, &claim, sizeof claim);
    if (net_lacks_files(fd))
        log_error("a worker cannot take a connection: %s. " NET_FILES_ADVICE " for the server.", strerror(-fd));
    /* A packet of one byte comes with no descriptor. */
    if (fd == -EBADMSG && *(const uint8_t *)&claim == PROTOCOL_LEASE_RELEASED)
        port->released = true;
    else if (fd == -ECONNRESET && port->adoption_fd >= 0)
        lose_server(port);
    else if (fd < 0)
        tcp_group_end(port->group, -ECONNRESET);
    if (fd < 0)
        return;
    if (claim.index > PROTOCOL_ACK_CHANNEL || claim.attempt <= port->attempts[claim.index]) {
        close(fd);
        return;
    }
    port->attempts[claim.index] = claim.attempt;
    bool resumes = tcp_group_has(port->group, claim.index);
    if (resumes ? !claim.resumable : port->lanes[claim.index] != NULL)
        close(fd);
    else if (claim.resumable)
        take_resumable(port, &claim, fd);
    else
        announce(port, (struct arrival){claim, socket_lane_create(fd), fd});
}

static void *monitor_main(void *context)
{
    struct link_port *port = context;
    for (int64_t alone_since = 0;;) {
        struct pollfd others[] = {{.fd = port->control_fd, .events = POLLIN},
                                  {.fd = port->fixed_fd, .events = POLLRDHUP},
                                  {.fd = port->successor_fd, .events = POLLIN},
                                  {.fd = port->control_fd < 0 ? port->adoption_fd : -1, .events = POLLIN}};
        if (tcp_group_watch(port->group, others, sizeof others / sizeof *others, -1) < 0)
            break;
        if (others[0].revents && !hear_answer(port))
            hear_server(port);
        if (others[1].revents)
            tcp_group_end(port->group, -ECONNRESET);
        if (others[2].revents) {
            hear_successor(port);
        } else if (others[3].revents) {
            close_once(&port->successor_fd);
            port->successor_fd = accept4(port->adoption_fd, NULL, NULL, SOCK_CLOEXEC);
        }
        if (port->fixed_fd >= 0 || !tcp_group_has_no_connection(port->group))
            alone_since = 0;
        else if (!alone_since)
            alone_since = deadline_in(0);
        else if (deadline_in(0) - alone_since >= (port->released ? RELEASED_GRACE_US : port->grace_us))
            tcp_group_end(port->group, -ETIMEDOUT);
    }
    /* The server ends a worker that is too stuck to end by itself. */
    send(port->control_fd, &(char){PROTOCOL_CLIENT_GONE}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    pthread_mutex_lock(&port->lock);
    port->error = tcp_group_error(port->group);
    pthread_cond_signal(&port->changed);
    pthread_mutex_unlock(&port->lock);
    if (port->adoption_fd < 0)
        return NULL;
    /* There may be no server to do so. */
    close_once(&port->adoption_fd);
    close_once(&port->successor_fd);
    pace_sleep(LEAVING_US);
    _exit(EXIT_FAILURE);
}

/* ---- The worker's threads */

static _Atomic(struct link_port *) open_port;

/* The client of a worker that ends in any other way learns of it when it connects again, from the server. */
__attribute__((destructor)) static void say_goodbye_at_exit(void)
{
    if (open_port)
        tcp_group_say_goodbye(open_port->group);
}

int link_port_open_with(int control_fd, const struct link_accounting *accounting, struct link_grant *grant,
                        struct link_port **out)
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
    struct link_port *port = malloc(sizeof *port);
    if (!port)
        return -ENOMEM;
    *port = (struct link_port){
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
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .answered = PTHREAD_COND_INITIALIZER,
    };
    memcpy(port->ticket_key.secret, assignment.secret, sizeof assignment.secret);
    status = port->group ? pace_start_thread("monitor", monitor_main, port) : -ENOMEM;
    if (status < 0) {
        tcp_group_destroy(port->group);
        free(port);
        return status;
    }
    *grant = assignment.grant;
    open_port = *out = port;
    return 0;
}

static int establish(const struct link_port *port, const struct arrival *arrival, struct lane **out)
{
    const struct lane_claim *claim = &arrival->claim;
    struct lane *lane = tls_lane_create(arrival->carrier, &port->ticket_key, true);
    if (!lane)
        return -ENOMEM;
    int status = tls_lane_handshake(lane, deadline_in(HANDSHAKE_US + (claim->resumable ? port->grace_us : 0)));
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

static int await_arrival(struct link_port *port, struct arrival *out)
{
    pthread_mutex_lock(&port->lock);
    struct arrival *found = NULL;
    while (!found && !port->error) {
        for (unsigned index = 0; index < PROTOCOL_MAX_LANES && !found; index++)
            found = port->arrivals[index].carrier ? &port->arrivals[index] : NULL;
        if (!found)
            pthread_cond_wait(&port->changed, &port->lock);
    }
    int status = found ? 0 : port->error;
    if (found) {
        *out = *found;
        found->carrier = NULL;
    }
    pthread_mutex_unlock(&port->lock);
    return status;
}

int link_port_accept(struct link_port *port, unsigned *index, struct lane **out)
{
    for (;;) {
        struct arrival arrival = {0};
        int status = await_arrival(port, &arrival);
        if (status < 0)
            return status;
        *index = arrival.claim.index;
        if (port->lanes[*index]) {
            lane_destroy(arrival.carrier);
            continue;
        }
        status = establish(port, &arrival, out);
        if (status < 0) {
            log_info("lane %u did not finish its handshake: %s.", *index, strerror(-status));
            /* No tunnel stands between the ends of a local socket, and a client does not try such a lane twice. */
            if (arrival.claim.transport == TRANSPORT_SHM && port->fixed_fd < 0)
                tcp_group_end(port->group, status);
            continue;
        }
        (*out)->counters = port->counters;
        port->lanes[*index] = *out;
        if (arrival.fixed_fd >= 0 && atomic_compare_exchange_strong(&port->fixed_fd, &(int){-1}, arrival.fixed_fd))
            tcp_group_wake(port->group);
        return 0;
    }
}

int link_port_list_processes(struct link_port *port, struct process_question *question, struct process_answer *answer)
{
    const struct timespec deadline = {.tv_sec = time(NULL) + ANSWER_S};
    pthread_mutex_lock(&port->lock);
    question->serial = ++port->serial;
    port->answer = answer;
    int status = send(port->control_fd, question, sizeof *question, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
    while (status == 0 && port->answer)
        status = -pthread_cond_timedwait(&port->answered, &port->lock, &deadline);
    port->answer = NULL;
    pthread_mutex_unlock(&port->lock);
    return status;
}
