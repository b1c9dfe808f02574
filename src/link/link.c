/* The client's end of a link. */
#include "link/link.h"

#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"
#include "link/admission.h"
#include "link/core/lane.h"
#include "link/direct.h"
#include "link/move.h"
#include "link/rdma/lane.h"
#include "link/shm/lane.h"
#include "link/tcp/group.h"
#include "link/tls/tls.h"
#include "link/watchdog_socket.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* The first lane waits for the worker's driver, which can take many seconds on a node with many cold GPUs. */
enum { LANE_US = 120000000 };

enum {
    CONNECT_US = 2000000,
    ANSWER_US = 5000000,
    LONGEST_PAUSE_US = 250000,
    WARN_AFTER_US = 2000000,
    ACK_CHANNEL_NAP_US = 100,
    GOODBYE_US = 1000000,
};

struct link {
    struct admission admission;
    _Atomic(enum transport) transport; /* of the lanes still to be opened */
    atomic_bool used_rdma;
    struct net_address local_address; /* of the server's socket for shared memory */
    struct server_entry entry;        /* by which it was asked for */
    struct key ticket_key;
    atomic_uint attempts;
    _Atomic(struct lane *) lanes[PROTOCOL_MAX_LANES];
    atomic_int fixed_fd; /* the socket of a lane that cannot resume, or -1 */

    bool resumable;
    _Atomic int64_t grace_us;
    struct tcp_group *group;                         /* null with shared memory */
    atomic_int connecting[PROTOCOL_ACK_CHANNEL + 1]; /* connections that are being made and that the group does not have
                                                        yet, or -1; the child of a fork closes them */
    atomic_bool has_monitor;
    bool had_ack_channel; /* only the monitor uses it */
    sem_t monitor_gone;

    pid_t owner;             /* the process that holds the ticket; 0 before admission and once nobody need be told */
    atomic_bool unreachable; /* the server has been given up on, or has refused the ticket */
    atomic_int watchdog_fd;  /* -1 if there is no watchdog */
    _Atomic(struct link *) *slot; /* in open_links, or null */
};

/* The links that say goodbye when the process exits. Whoever takes a link out of its entry may use it, so there is no
 * lock that a fork could leave held. */
static _Atomic(struct link *) open_links[3 * LINK_MAX_SERVERS];

/* A period in which attempts to connect fail. */
struct outage {
    int64_t since; /* 0 while there is none */
    bool announced;
    struct hello answer; /* to the last attempt */
};

/* Reads the leases of the run that this process belongs to or, if it has none, the servers that the settings name. */
static int read_servers(struct server_list *list)
{
    int status = servers_are_leased() ? servers_read_leases(list) : servers_read(list);
    if (status == -ENOENT)
        log_error("no server is set. Start the program with \"yonder run\", or set YONDER_SERVERS and YONDER_KEY.");
    return status;
}

static struct lane_claim make_claim(struct link *link, unsigned index, enum transport transport, uint64_t received)
{
    struct lane_claim claim = {
        .attempt = ++link->attempts,
        .index = (uint8_t)index,
        .transport = transport,
        .unencrypted = link->admission.unencrypted,
        .resumable = link->resumable && transport == TRANSPORT_TCP,
        .received = received,
    };
    memcpy(claim.ticket, link->admission.reply.ticket, sizeof claim.ticket);
    claim_sign(&claim, link->ticket_key.secret);
    return claim;
}

/* The worker hears it on the acknowledgement channel, or sees a lane close that cannot resume. With neither, the server
 * is told. */
static void say_goodbye(struct link *link)
{
    if (link->owner != getpid() || (link->group && tcp_group_say_goodbye(link->group)) || link->fixed_fd >= 0 ||
        link->unreachable)
        return;
    struct lane_claim claim = make_claim(link, PROTOCOL_GOODBYE, TRANSPORT_TCP, 0);
    admission_say_goodbye(&link->admission, &claim, deadline_in(GOODBYE_US));
}

/* Other libraries' destructors may still make calls after this, so the lanes stay as they are. */
__attribute__((destructor)) static void say_goodbye_at_exit(void)
{
    for (size_t i = 0; i < sizeof open_links / sizeof *open_links; i++) {
        struct link *link = atomic_exchange(&open_links[i], NULL);
        if (link)
            say_goodbye(link);
    }
}

static void add_to_open_links(struct link *link)
{
    for (size_t i = 0; i < sizeof open_links / sizeof *open_links && !link->slot; i++)
        if (atomic_compare_exchange_strong(&open_links[i], &(struct link *){NULL}, link))
            link->slot = &open_links[i];
}

/* Returns false if the process is exiting, and say_goodbye_at_exit has the link. */
static bool remove_from_open_links(struct link *link)
{
    if (link->slot && !atomic_compare_exchange_strong(link->slot, &(struct link *){link}, NULL))
        return false;
    link->slot = NULL;
    return true;
}

/* What a link over the network needs so that an outage can be told from the end of this process. */
static int prepare_for_outages(struct link *link, const struct server_entry *server)
{
    const uint8_t *ticket = link->admission.reply.ticket;
    int status = server->leased ? watchdog_socket_register(server, ticket, &link->watchdog_fd) : 0;
    if (status < 0 && !net_lacks_files(status)) {
        log_debug("the lease has no watchdog here: %s.", strerror(-status));
        status = 0;
    }
    if (status == 0 && !(link->group = tcp_group_create(link->ticket_key.secret, LINK_END_CLIENT)))
        status = -errno;
    if (status < 0)
        snprintf(link->admission.problem, sizeof link->admission.problem, "cannot make a link: %s. %s.",
                 strerror(-status), net_lacks_files(status) ? NET_FILES_ADVICE : "Free some memory");
    return status;
}

static void close_once(atomic_int *descriptor)
{
    int fd = atomic_exchange(descriptor, -1);
    if (fd >= 0)
        close(fd);
}

static int take_ticket(struct link *link, const struct server_entry *server, enum link_role role)
{
    link->owner = getpid();
    link->entry = *server;
    memcpy(link->ticket_key.secret, link->admission.reply.secret, sizeof link->ticket_key.secret);
    link->transport = admission_choose_transport(&link->admission);
    lane_destroy(link->admission.connection);
    link->admission.connection = NULL;
    int status = link->transport == TRANSPORT_AUTO ? -EPROTONOSUPPORT : 0;
    link->resumable = role != LINK_ROLE_RAW_PROBE;
    link->grace_us = net_grace_s() * 1000000L;
    if (status == 0 && link->transport != TRANSPORT_SHM)
        status = prepare_for_outages(link, server);
    if (status < 0) {
        close_once(&link->watchdog_fd);
        say_goodbye(link);
        link->owner = 0;
        return status;
    }
    if (role == LINK_ROLE_RAW_PROBE) {
        link->transport = TRANSPORT_TCP;
        link->admission.unencrypted = true;
    }
    net_local_address(link->admission.reply.shm_socket, &link->local_address);
    add_to_open_links(link);
    log_debug("admitted by %s, over %s.", link_server_name(link), link_transport_name(link));
    return 0;
}

static int admit(struct link *link, const struct admission_settings *settings, const struct server_entry *server,
                 enum link_role role)
{
    enum request_kind kind = role == LINK_ROLE_CUDA || role == LINK_ROLE_CUDA_COLD ? REQUEST_CUDA
                             : role == LINK_ROLE_NVML                              ? REQUEST_NVML
                                                                                   : REQUEST_PROBE;
    int status = admission_request(settings, server, kind, &link->admission);
    return status < 0 ? status : take_ticket(link, server, role);
}

static struct link *allocate(void)
{
    struct link *link = malloc(sizeof *link);
    if (!link) {
        log_error("there is no memory left for a link. Free some and try again.");
        return NULL;
    }
    *link = (struct link){.ticket_key.tenant = PROTOCOL_LANE_IDENTITY, .fixed_fd = -1, .watchdog_fd = -1};
    sem_init(&link->monitor_gone, 0, 0);
    for (unsigned index = 0; index <= PROTOCOL_ACK_CHANNEL; index++)
        link->connecting[index] = -1;
    return link;
}

/* Takes the first of the servers that admits this process. */
static int create(const struct server_entry *servers, size_t count, unsigned server_index, enum link_role role,
                  struct link **out)
{
    struct link *link = allocate();
    if (!link)
        return -ENOMEM;
    struct admission_settings settings;
    int status = admission_read_settings_for(servers, &settings);
    settings.server_index = server_index;
    settings.cold = role == LINK_ROLE_CUDA_COLD;
    for (size_t i = 0, tries = status == 0 ? count : 0; i < tries; i++) {
        status = admit(link, &settings, &servers[i], role);
        if (status == 0)
            break;
        log_line(i + 1 < tries ? LOG_LEVEL_WARN : LOG_LEVEL_ERROR, "%s", link->admission.problem);
    }
    explicit_bzero(&settings, sizeof settings);
    if (status < 0)
        link_destroy(link);
    else
        *out = link;
    return status;
}

int link_count(void)
{
    struct server_list list;
    int status = read_servers(&list);
    if (status < 0)
        return status;
    free(list.entries);
    return list.takes_all ? (int)list.count : 1;
}

int link_connect_to(unsigned index, enum link_role role, struct link **out)
{
    struct server_list list;
    int status = read_servers(&list);
    if (status < 0)
        return status;
    if (index >= (list.takes_all ? list.count : 1))
        status = -EINVAL;
    else
        status = create(list.entries + index, list.takes_all ? 1 : list.count, index, role, out);
    free(list.entries);
    return status;
}

int link_connect(enum link_role role, struct link **out)
{
    return link_connect_to(0, role, out);
}

/* Returns a connection that the worker has taken for a resumable lane, or for the acknowledgement channel. */
static int dial(struct link *link, unsigned index, uint64_t received, int64_t patience_us, struct hello *answer,
                uint64_t *delivered)
{
    int fd = net_connect_at(&link->admission.address, deadline_in(CONNECT_US), &link->connecting[index]);
    if (fd < 0)
        return fd;
    net_watch_closely(fd);
    struct lane_claim claim = make_claim(link, index, TRANSPORT_TCP, received);
    int status = admission_resume(fd, &claim, deadline_in(patience_us), answer, delivered);
    link->connecting[index] = -1;
    if (status == 0)
        return fd;
    close(fd);
    return status;
}

/* After an attempt that has failed with `error`: returns how long to pause before the next, or why there is none. */
static int64_t pause_after_failure(struct link *link, struct outage *outage, int error)
{
    if (error == -ENOTSUP) { /* the server has refused the claim: the worker has gone, or the server was upgraded */
        if (!hello_is_compatible(&outage->answer) && !atomic_exchange(&link->unreachable, true)) {
            admission_explain_version(&link->admission, &outage->answer);
            log_error("%s", link->admission.problem);
        }
        link->unreachable = true;
        return -ECONNRESET;
    }
    if (!outage->since)
        outage->since = deadline_in(0);
    int64_t lasted = deadline_in(0) - outage->since;
    if (lasted >= link->grace_us) {
        link->unreachable = true;
        return -ETIMEDOUT;
    }
    if (lasted >= WARN_AFTER_US && !outage->announced) {
        log_warn("cannot reach %s: %s. Trying again for up to %d seconds (--grace).", link_server_name(link),
                 strerror(-error), (int)(link->grace_us / 1000000));
        outage->announced = true;
    }
    return MIN(1000 + lasted / 2, LONGEST_PAUSE_US);
}

static void end_outage(const struct link *link, struct outage *outage)
{
    if (outage->announced)
        log_warn("reached %s again after %.0f seconds.", link_server_name(link),
                 (double)(deadline_in(0) - outage->since) / 1e6);
    *outage = (struct outage){0};
}

/* Frees the lanes' descriptors, so that there is one for the goodbye. */
static void give_up_lanes(struct link *link)
{
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (tcp_group_has(link->group, index))
            tcp_group_disconnect(link->group, index);
    say_goodbye(link);
    link->unreachable = true;
}

/* Tries to replace one connection. Returns how long to pause before the next attempt, or an error. */
static int64_t reconnect(struct link *link, unsigned index, struct outage *outage)
{
    uint64_t delivered;
    int fd = dial(link, index, tcp_group_disconnect(link->group, index), ANSWER_US, &outage->answer, &delivered);
    /* A connection that is replaced has freed a descriptor, which only a burst of the program's own can have taken, so
     * that is waited out. The first acknowledgement channel has freed none. */
    if (net_lacks_files(fd) && !link->had_ack_channel) {
        give_up_lanes(link);
        return fd;
    }
    if (fd < 0)
        return pause_after_failure(link, outage, fd);
    link->had_ack_channel = true;
    end_outage(link, outage);
    if (index != PROTOCOL_ACK_CHANNEL)
        log_info("resumed lane %u to %s.", index, link_server_name(link));
    return tcp_group_reconnect(link->group, index, fd, delivered);
}

/* The link's own thread: watches its TCP connections, and replaces those that end. */
static void *monitor_main(void *context)
{
    struct link *link = context;
    struct outage outage = {0};
    for (int64_t pause_us = 0;;) {
        int timeout_ms = tcp_group_find_disconnected(link->group) < 0 ? -1 : (int)(pause_us / 1000);
        if (tcp_group_watch(link->group, NULL, 0, timeout_ms) < 0)
            break;
        int index = tcp_group_find_disconnected(link->group);
        if (index >= 0 && (pause_us = reconnect(link, (unsigned)index, &outage)) < 0)
            tcp_group_end(link->group, (int)pause_us);
    }
    sem_post(&link->monitor_gone);
    return NULL;
}

/* Starts a lane on its first connection. The TLS handshake already runs over the resumable lane, so an outage cannot
 * leave the two ends in disagreement on whether it was finished. */
static int start_resumable(struct link *link, unsigned index, int fd, struct lane **out)
{
    struct lane *lane;
    int status = tcp_group_add(link->group, index, fd, &lane);
    if (status < 0)
        return status;
    if (!atomic_exchange(&link->has_monitor, true) &&
        (status = pace_start_thread("yonder-link", monitor_main, link)) < 0) {
        link->has_monitor = false;
        tcp_group_end(link->group, status);
        return status;
    }
    if (!(lane = tls_lane_create(lane, &link->ticket_key, false)))
        return -ENOMEM;
    status = tls_lane_handshake(lane, deadline_in(LANE_US + link->grace_us));
    /* A goodbye travels on the acknowledgement channel, so the link is not ready without it. */
    while (status == 0 && tcp_group_find_disconnected(link->group) == PROTOCOL_ACK_CHANNEL &&
           tcp_group_error(link->group) == 0)
        pace_sleep(ACK_CHANNEL_NAP_US);
    if (net_lacks_files(tcp_group_error(link->group)))
        status = tcp_group_error(link->group);
    if (status < 0)
        lane_destroy(lane);
    else
        *out = lane;
    return status;
}

bool link_is_lost(const struct link *link)
{
    return (link->group && tcp_group_error(link->group) < 0) ||
           poll(&(struct pollfd){.fd = link->fixed_fd, .events = POLLRDHUP}, 1, 0) > 0;
}

/* Connects to the worker for `transport`, trying again through an outage, and makes a TLS lane. If the lane cannot
 * resume, `*fixed_fd` is its socket, and otherwise -1. */
static int claim_lane(struct link *link, unsigned index, enum transport transport, int *fixed_fd, struct lane **out)
{
    int64_t deadline = deadline_in(LANE_US);
    for (struct outage outage = {0};;) {
        int status;
        *fixed_fd = -1;
        if (link->resumable && transport == TRANSPORT_TCP) {
            status = dial(link, index, 0, LANE_US, &outage.answer, &(uint64_t){0});
            if (status >= 0) {
                end_outage(link, &outage);
                return start_resumable(link, index, status, out);
            }
        } else if ((status = net_connect(transport == TRANSPORT_SHM ? &link->local_address : &link->admission.address,
                                         deadline_in(CONNECT_US))) >= 0) {
            net_expect_reader(*fixed_fd = status);
            struct lane_claim claim = make_claim(link, index, transport, 0);
            struct hello answer = {0};
            status = admission_greet(*fixed_fd, &claim, &link->ticket_key, deadline_in(LANE_US), &answer, out);
            if (status == 0)
                end_outage(link, &outage);
            /* Once the server has answered, the worker may have taken the lane. It takes each index only once, so there
             * is no second attempt. */
            if (*answer.magic)
                return status == -ENOTSUP ? -ECONNRESET : status;
        }
        if (net_lacks_files(status))
            return status;
        if (status == -ETIMEDOUT && !outage.since && deadline_left(deadline) < CONNECT_US)
            return status; /* the worker is within reach, and never got ready */
        int64_t pause_us = link_is_lost(link) ? -ECONNRESET : pause_after_failure(link, &outage, status);
        if (pause_us < 0)
            return (int)pause_us;
        pace_sleep(pause_us);
    }
}

/* Logs why RDMA failed, and returns whether the link goes on over TCP. */
static bool give_up_rdma(struct link *link, int error)
{
    const char *server = link_server_name(link);
    if (!admission_allows(&link->admission, TRANSPORT_TCP)) {
        log_error("cannot use RDMA with %s: %s. %s.", server, strerror(-error), rdma_advice(error));
        return false;
    }
    if (atomic_exchange(&link->transport, TRANSPORT_TCP) == TRANSPORT_RDMA)
        log_warn("using TCP, since RDMA with %s failed: %s. %s.", server, strerror(-error), rdma_advice(error));
    return true;
}

int link_open_lane(struct link *link, unsigned index, struct lane **out)
{
    if (index >= PROTOCOL_MAX_LANES || link->lanes[index])
        return -EINVAL;
    enum transport transport = link->transport;
    struct lane *lane = NULL;
    int fd = -1, status = claim_lane(link, index, transport, &fd, &lane);
    if (status == 0 && transport == TRANSPORT_RDMA) {
        status = rdma_lane_upgrade(lane, deadline_in(LANE_US));
        if (status == 0) {
            link->used_rdma = true;
        } else {
            lane_destroy(lane);
            if (!give_up_rdma(link, status))
                return status;
            status = claim_lane(link, index, TRANSPORT_TCP, &fd, &lane);
        }
    }
    if (status == 0 && transport == TRANSPORT_SHM)
        status = shm_lane_join(tls_lane_unwrap(lane), deadline_in(LANE_US), &lane);
    else if (status == 0 && link->admission.unencrypted)
        lane = tls_lane_unwrap(lane);
    if (status == 0 && fd >= 0)
        link->fixed_fd = fd;
    if (status < 0)
        log_error("cannot reach this program's worker on %s: %s. %s.", link_server_name(link), strerror(-status),
                  net_lacks_files(status) ? NET_FILES_ADVICE : "The server's log says why");
    else
        link->lanes[index] = *out = lane;
    return status;
}

/* What the client has decided for a link over the network may be wrong over shared memory, so it never changes to that.
 * A target that cannot be reached at once is not waited for. */
int link_follow(const struct link *from, const struct move_target *target, unsigned count, struct lane **lanes,
                struct link **out)
{
    struct link *link = allocate();
    if (!link)
        return -ENOMEM;
    char server[sizeof target->server + 1] = "";
    memcpy(server, target->server, sizeof target->server);
    int status = admission_adopt(&from->admission, server, &target->reply, &link->admission);
    if (from->transport != TRANSPORT_SHM)
        link->admission.reply.transports &= ~(1U << TRANSPORT_SHM);
    status = status < 0 ? status : take_ticket(link, &from->entry, LINK_ROLE_CUDA);
    if (status < 0)
        log_warn("this program cannot be moved: %s", link->admission.problem);
    link->grace_us = 0;
    for (unsigned index = 0; status == 0 && index < count; index++)
        status = link_open_lane(link, index, &lanes[index]);
    link->grace_us = from->grace_us;
    if (status < 0)
        link_destroy(link);
    else
        *out = link;
    return status;
}

void link_invite(struct link *link, unsigned guest, unsigned count, struct direct_invitation *out)
{
    *out = (struct direct_invitation){.request.count = count};
    snprintf(out->request.server, sizeof out->request.server, "%s", link_server_name(link));
    direct_derive_secret(link->ticket_key.secret, guest, out->secret);
    for (struct lane_claim *claim = out->request.claims; claim < out->request.claims + count; claim++) {
        *claim = make_claim(link, PROTOCOL_DIRECT, TRANSPORT_TCP, guest);
        claim->unencrypted = claim->resumable = false;
        claim_sign(claim, link->ticket_key.secret);
    }
}

/* A name that is too long for the pass is replaced by the address that it led to. */
void link_write_pass(const struct link *link, uint32_t connection, struct direct_pass *out)
{
    const struct net_address *address = &link->admission.address;
    const struct net_name *name = &link->admission.server;
    char host[NI_MAXHOST];
    *out = (struct direct_pass){.connection = connection};
    if (strlen(name->text) >= sizeof out->server &&
        getnameinfo((const struct sockaddr *)&address->storage, address->size, host, sizeof host, NULL, 0,
                    NI_NUMERICHOST) == 0)
        text_append(out->server, sizeof out->server, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, name->port);
    else
        text_append(out->server, sizeof out->server, "%s", name->text);
    memcpy(out->ticket, link->admission.reply.ticket, sizeof out->ticket);
    struct lane_claim claim = direct_pass_claim(out);
    claim_sign(&claim, link->ticket_key.secret);
    memcpy(out->proof, claim.proof, sizeof out->proof);
    uint8_t secret[PROTOCOL_SECRET_SIZE];
    direct_derive_network_secret(link->ticket_key.secret, connection, secret);
    memcpy(out->secret, secret, sizeof out->secret);
    explicit_bzero(secret, sizeof secret);
}

bool link_is_for_pod(const struct link *link)
{
    return *link->entry.key.lease != '\0';
}

const char *link_server_name(const struct link *link)
{
    return link->admission.server.text;
}

const char *link_transport_name(const struct link *link)
{
    if (link->transport == TRANSPORT_SHM)
        return "shm";
    bool bare = link->admission.unencrypted;
    if (link->transport == TRANSPORT_RDMA)
        return bare ? "rdma-unencrypted" : "rdma";
    if (link->used_rdma)
        return bare ? "rdma+tcp-unencrypted" : "rdma+tcp";
    return bare ? "tcp-unencrypted" : "tcp";
}

bool link_ask_reason(const struct link *link, int cause, char text[LINK_REASON_SIZE])
{
    struct admission_settings settings;
    struct server_entry server = {.name = link->admission.server, .key = link->entry.key};
    /* A server that has been out of reach for the whole grace period is not worth another wait. */
    if (cause == -ETIMEDOUT || admission_read_settings_for(&server, &settings) < 0)
        return false;
    memcpy(server.lease, link->admission.reply.ticket, sizeof server.lease);
    struct admission answer;
    int status = admission_request(&settings, &server, REQUEST_REASON, &answer);
    lane_destroy(answer.connection);
    explicit_bzero(&settings, sizeof settings);
    const char *reason = status == -EKEYREJECTED ? "has ended this program's lease: its operator has revoked the key"
                         : status == 0           ? answer.reply.reason
                                                 : "";
    snprintf(text, LINK_REASON_SIZE, "%s %.255s", link_server_name(link), reason);
    return *reason;
}

bool link_lease_has_moved(const struct link *link)
{
    struct server_entry lease = link->entry;
    lease.name = link->admission.server;
    if (lease.leased && watchdog_socket_locate(&lease) && strcmp(lease.name.text, link_server_name(link)) != 0)
        return true;
    struct admission_settings settings;
    if (!lease.leased || admission_read_settings_for(&lease, &settings) < 0)
        return false;
    settings.is_impatient = true;
    struct admission answer;
    int status = admission_request(&settings, &lease, REQUEST_REASON, &answer);
    lane_destroy(answer.connection);
    explicit_bzero(&settings, sizeof settings);
    return status == -EREMOTE;
}

void link_retire(struct link *link)
{
    link->unreachable = true;
    if (link->group)
        tcp_group_end(link->group, -ESHUTDOWN);
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (link->lanes[index])
            lane_shutdown(link->lanes[index]);
    close_once(&link->watchdog_fd);
}

void link_abandon(struct link *link)
{
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        lane_abandon(link->lanes[index]);
    tcp_group_abandon(link->group);
    for (unsigned index = 0; index <= PROTOCOL_ACK_CHANNEL; index++)
        close_once(&link->connecting[index]);
    close_once(&link->watchdog_fd);
    link->has_monitor = false;
    link->owner = 0;
    remove_from_open_links(link);
}

void link_destroy(struct link *link)
{
    if (!link || !remove_from_open_links(link))
        return;
    say_goodbye(link);
    if (link->has_monitor) {
        tcp_group_end(link->group, -ESHUTDOWN);
        while (sem_wait(&link->monitor_gone) < 0)
            continue;
    }
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        lane_destroy(link->lanes[index]);
    tcp_group_destroy(link->group);
    close_once(&link->watchdog_fd);
    explicit_bzero(link, sizeof *link);
    free(link);
}
