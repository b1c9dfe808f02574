/* The worker's end of a link. Its keeper takes every connection from the server, so that a lane can resume whatever the
 * worker's own threads are doing. Those only shake hands on new lanes. */
#include "base/log.h"
#include "base/pace.h"
#include "link/lane.h"
#include "link/net.h"
#include "link/rdma_lane.h"
#include "link/shm_lane.h"
#include "link/tether.h"
#include "link/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANDSHAKE_US = 30000000, LEAVING_US = 4000000 };

/* In place of the grace period once the lease is released. A client that lives mends a reset well within it. */
enum { RELEASED_GRACE_US = 2000000 };

/* A new lane that waits for its handshake. */
struct arrival {
    struct lane_claim claim;
    struct lane *carrier; /* null if there is none */
    int fixed_fd;         /* its socket if it cannot resume, or else -1 */
};

struct link_port {
    struct account *account;
    struct account_slot *slot;
    struct key ticket_key;
    int64_t grace_us;
    struct tether *tether;
    _Atomic(struct lane *) lanes[PROTOCOL_MAX_LANES];
    atomic_int fixed_fd; /* the socket of a lane that cannot resume, or -1 */

    /* The keeper's. */
    int control_fd;                     /* -1 while there is no server */
    int door_fd, caller_fd, account_fd; /* for the next server, or -1 */
    bool released;
    uint32_t attempts[PROTOCOL_LIFELINE + 1];

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    struct arrival arrivals[PROTOCOL_MAX_LANES];
    int error;
};

/* ---- The keeper */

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
    bool known = tether_has(port->tether, claim->index);
    uint64_t received = known ? tether_cut(port->tether, claim->index) : 0;
    if (send(fd, &received, sizeof received, MSG_DONTWAIT | MSG_NOSIGNAL) != sizeof received) {
        close(fd);
        return;
    }
    struct lane *carrier = NULL;
    int status = known ? tether_join(port->tether, claim->index, fd, claim->received)
                       : tether_add(port->tether, claim->index, fd, &carrier);
    if (status < 0)
        tether_end(port->tether, status);
    else if (carrier)
        announce(port, (struct arrival){*claim, carrier, -1});
}

static void close_once(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Memory stays limited, but nobody hands out turns until there is another server. */
static void lose_server(struct link_port *port)
{
    close_once(&port->control_fd);
    for (unsigned device = 0; device < ACCOUNT_MAX_DEVICES; device++) {
        port->account->terms[device].contended = false;
        account_hold(port->account, device, false);
    }
}

static void hear_caller(struct link_port *port)
{
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    if (recv(port->caller_fd, secret, sizeof secret, MSG_DONTWAIT) == sizeof secret &&
        CRYPTO_memcmp(secret, port->ticket_key.secret, sizeof secret) == 0 &&
        net_send_descriptor(port->caller_fd, "", 1, port->account_fd) == 0)
        port->control_fd = port->caller_fd;
    else
        close(port->caller_fd);
    port->caller_fd = -1;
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
    else if (fd == -ECONNRESET && port->door_fd >= 0)
        lose_server(port);
    else if (fd < 0)
        tether_end(port->tether, -ECONNRESET);
    if (fd < 0)
        return;
    if (claim.index > PROTOCOL_LIFELINE || claim.attempt <= port->attempts[claim.index]) {
        close(fd);
        return;
    }
    port->attempts[claim.index] = claim.attempt;
    bool resumes = tether_has(port->tether, claim.index);
    if (resumes ? !claim.resumable : port->lanes[claim.index] != NULL)
        close(fd);
    else if (claim.resumable)
        take_resumable(port, &claim, fd);
    else
        announce(port, (struct arrival){claim, socket_lane_create(fd), fd});
}

static void *keeper_main(void *context)
{
    struct link_port *port = context;
    for (int64_t alone_since = 0;;) {
        struct pollfd others[] = {{.fd = port->control_fd, .events = POLLIN},
                                  {.fd = port->fixed_fd, .events = POLLRDHUP},
                                  {.fd = port->caller_fd, .events = POLLIN},
                                  {.fd = port->control_fd < 0 ? port->door_fd : -1, .events = POLLIN}};
        if (tether_watch(port->tether, others, sizeof others / sizeof *others, -1) < 0)
            break;
        if (others[0].revents)
            hear_server(port);
        if (others[1].revents)
            tether_end(port->tether, -ECONNRESET);
        if (others[2].revents) {
            hear_caller(port);
        } else if (others[3].revents) {
            close_once(&port->caller_fd);
            port->caller_fd = accept4(port->door_fd, NULL, NULL, SOCK_CLOEXEC);
        }
        if (port->fixed_fd >= 0 || !tether_is_adrift(port->tether))
            alone_since = 0;
        else if (!alone_since)
            alone_since = deadline_in(0);
        else if (deadline_in(0) - alone_since >= (port->released ? RELEASED_GRACE_US : port->grace_us))
            tether_end(port->tether, -ETIMEDOUT);
    }
    /* The server ends a worker that is too stuck to end by itself. */
    send(port->control_fd, &(char){PROTOCOL_CLIENT_GONE}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    pthread_mutex_lock(&port->lock);
    port->error = tether_error(port->tether);
    pthread_cond_signal(&port->changed);
    pthread_mutex_unlock(&port->lock);
    if (port->door_fd < 0)
        return NULL;
    /* There may be no server to do so. */
    close_once(&port->door_fd);
    close_once(&port->caller_fd);
    pace_sleep(LEAVING_US);
    _exit(EXIT_FAILURE);
}

/* ---- The worker's threads */

static _Atomic(struct link_port *) open_port;

/* The client of a worker that ends in any other way learns of it when it connects again, from the server. */
__attribute__((destructor)) static void say_goodbye_at_exit(void)
{
    if (open_port)
        tether_say_goodbye(open_port->tether);
}

int link_port_open(int control_fd, struct link_grant *grant, struct link_port **out)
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
    struct account_slot *slot = account_attach(account_fd, assignment.slot);
    status = slot ? 0 : -errno;
    int door_fd = assignment.has_door ? net_receive_descriptor(control_fd, &(char){0}, 1) : -1;
    if (door_fd < 0)
        close_once(&account_fd);
    if (!slot)
        return status;
    struct link_port *port = malloc(sizeof *port);
    if (!port)
        return -ENOMEM;
    *port = (struct link_port){
        .account = (struct account *)((char *)(slot - assignment.slot) - offsetof(struct account, slots)),
        .slot = slot,
        .ticket_key.tenant = PROTOCOL_LANE_IDENTITY,
        .grace_us = assignment.grace_s * 1000000L,
        .tether = tether_create(assignment.secret, LINK_END_WORKER),
        .fixed_fd = -1,
        .control_fd = control_fd,
        .door_fd = door_fd,
        .caller_fd = -1,
        .account_fd = account_fd,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    memcpy(port->ticket_key.secret, assignment.secret, sizeof assignment.secret);
    status = port->tether ? pace_start_thread("keeper", keeper_main, port) : -ENOMEM;
    if (status < 0) {
        tether_destroy(port->tether);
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
                tether_end(port->tether, status);
            continue;
        }
        (*out)->meter = port->slot;
        port->lanes[*index] = *out;
        if (arrival.fixed_fd >= 0 && atomic_compare_exchange_strong(&port->fixed_fd, &(int){-1}, arrival.fixed_fd))
            tether_wake(port->tether);
        return 0;
    }
}
