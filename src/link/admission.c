#include "link/admission.h"

#include "base/log.h"
#include "base/options.h"
#include "base/pace.h"
#include "link/core/lane.h"
#include "link/rdma/lane.h"
#include "link/tls/tls.h"
#include "link/watchdog_socket.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { ADMISSION_US = 4500000, RETRY_US = 100000, WARN_AFTER_US = 2000000, MOST_HOPS = 16 };

static int check_answer(const struct hello *answer)
{
    if (!hello_is_ours(answer, sizeof *answer))
        return -EPROTO;
    return hello_is_compatible(answer) && answer->code == VERDICT_OK ? 0 : -ENOTSUP;
}

int admission_claim(int fd, const struct lane_claim *claim, int64_t deadline, struct hello *answer)
{
    struct hello hello = hello_make(PURPOSE_LANE);
    struct msghdr opening = {.msg_iov = (struct iovec[]){{&hello, sizeof hello}, {(void *)claim, sizeof *claim}},
                             .msg_iovlen = 2};
    if (sendmsg(fd, &opening, MSG_NOSIGNAL) != sizeof hello + sizeof *claim)
        return -ECONNRESET;
    int status = net_receive_by(fd, answer, sizeof *answer, deadline);
    return status < 0 ? status : check_answer(answer);
}

int admission_resume(int fd, const struct lane_claim *claim, int64_t deadline, struct hello *answer,
                     uint64_t *delivered)
{
    int status = admission_claim(fd, claim, deadline, answer);
    return status < 0 ? status : net_receive_by(fd, delivered, sizeof *delivered, deadline);
}

void admission_say_goodbye(const struct admission *admission, const struct lane_claim *claim, int64_t deadline)
{
    int fd = net_connect(&admission->address, deadline);
    if (fd < 0)
        return;
    admission_claim(fd, claim, deadline, &(struct hello){0});
    close(fd);
}

int admission_greet(int fd, const struct lane_claim *claim, const struct key *key, int64_t deadline,
                    struct hello *answer, struct lane **out)
{
    struct lane *socket = socket_lane_create(fd);
    struct lane *lane = tls_lane_create(socket, key, false);
    if (!lane)
        return -ENOMEM;
    struct hello hello = hello_make(claim ? PURPOSE_LANE : PURPOSE_ADMISSION);
    const struct iovec parts[] = {{&hello, sizeof hello}, {(void *)claim, claim ? sizeof *claim : 0}};
    /* A server that refuses may close before it has all of this. Its answer says more than a failed send. */
    if (lane_send(socket, parts, 2) == 0)
        tls_lane_begin(lane);
    int status = lane_receive_by(socket, answer, sizeof *answer, deadline);
    if (status == 0)
        status = check_answer(answer);
    if (status == 0)
        status = tls_lane_handshake(lane, deadline);
    if (status < 0)
        lane_destroy(lane);
    else
        *out = lane;
    return status;
}

int admission_read_settings(struct admission_settings *out)
{
    return admission_read_settings_for(&(struct server_entry){0}, out);
}

int admission_read_settings_for(const struct server_entry *server, struct admission_settings *out)
{
    unsigned wanted;
    if (option_choice(OPTION_TRANSPORT, &wanted) < 0 || option_switch(OPTION_NO_ENCRYPT, &out->unencrypted) < 0 ||
        net_read_options() < 0)
        return -EINVAL;
    out->wanted = wanted;
    out->server_index = 0;
    out->limit_us = 0;
    out->cold = out->is_impatient = false;
    if (server_has_own_key(server)) {
        out->key = server->key;
        out->key_path = "of this container's lease";
        return 0;
    }
    out->key_path = option_text(OPTION_KEY);
    if (!out->key_path) {
        log_error("no key is set. Name the servers' key file with --key or YONDER_KEY.");
        return -ENOKEY;
    }
    return key_load(out->key_path, &out->key);
}

#define complain(...) snprintf(admission->problem, sizeof admission->problem, __VA_ARGS__)

static int complain_of_files(struct admission *admission, int error)
{
    complain("cannot connect to %s: %s. " NET_FILES_ADVICE ".", admission->server.text, strerror(-error));
    return error;
}

static int connect_to_server(struct admission *admission, int64_t deadline)
{
    struct addrinfo *addresses;
    errno = 0;
    int error = net_resolve(&admission->server, &addresses);
    if (error && net_lacks_files(-errno))
        return complain_of_files(admission, -errno);
    if (error) {
        complain("cannot find the host \"%.300s\": %s. Check the server's name.", admission->server.host,
                 gai_strerror(error));
        return -EHOSTUNREACH;
    }
    int fd = -EHOSTUNREACH;
    for (const struct addrinfo *address = addresses; address && fd < 0; address = address->ai_next) {
        memcpy(&admission->address.storage, address->ai_addr, address->ai_addrlen);
        admission->address.size = address->ai_addrlen;
        /* An address that stays silent must leave time for the next. */
        fd = net_connect(&admission->address, address->ai_next ? deadline_in(deadline_left(deadline) / 2) : deadline);
    }
    freeaddrinfo(addresses);
    if (net_lacks_files(fd))
        return complain_of_files(admission, fd);
    if (fd < 0) {
        complain("cannot reach a server at %s: %s. Check the address, and that \"yonder serve\" listens on it.",
                 admission->server.text, strerror(-fd));
        return -ECONNREFUSED;
    }
    return fd;
}

static int exchange(struct admission *admission, const struct server_entry *server, enum request_kind kind,
                    const struct admission_settings *settings, int64_t deadline)
{
    struct admission_request request = {
        .size = sizeof request,
        .kind = kind,
        .unencrypted = admission->unencrypted,
        .leased = server->leased,
        .devices = server->devices,
        .server_index = (uint8_t)settings->server_index,
        .cold = settings->cold,
    };
    memcpy(request.lease, server->lease, sizeof request.lease);
    struct admission_reply *reply = &admission->reply;
    int status = lane_send_bytes(admission->connection, &request, sizeof request);
    if (status == 0)
        status = lane_receive_by(admission->connection, reply, sizeof *reply, deadline);
    if (status < 0)
        return status;
    if (reply->size < sizeof *reply || reply->size > PROTOCOL_MAX_MESSAGE)
        return -EPROTO;
    char unknown[PROTOCOL_MAX_MESSAGE];
    return lane_receive_by(admission->connection, unknown, reply->size - sizeof *reply, deadline);
}

void admission_explain_version(struct admission *admission, const struct hello *answer)
{
    bool server_is_older = answer->link_version != PROTOCOL_LINK_VERSION ? answer->link_version < PROTOCOL_LINK_VERSION
                                                                         : answer->call_version < PROTOCOL_CALL_VERSION;
    complain("%.300s speaks protocol %u.%u and this client speaks %d.%d. Upgrade Yonder on %s, so that both have the "
             "same version.",
             admission->server.text, answer->link_version, answer->call_version, PROTOCOL_LINK_VERSION,
             PROTOCOL_CALL_VERSION, server_is_older ? "that server" : "this machine");
}

static void explain_failure(struct admission *admission, const struct admission_settings *settings,
                            const struct hello *answer, int status)
{
    const char *server = admission->server.text;
    if (status == -ENOTSUP && !hello_is_compatible(answer))
        admission_explain_version(admission, answer);
    else if (status == -EKEYREJECTED)
        complain(
            "%.300s refused key \"%.300s\" of tenant \"%.300s\". Use a copy of the key file that the server was given.",
            server, settings->key_path, settings->key.tenant);
    else if (status == -EPROTO || status == -ENOTSUP)
        complain("what listens at %s is not a Yonder server. Check the address and the port.", server);
    else
        complain(
            "%.300s did not answer as a Yonder server does: %s. Check the address and the port, and the server's log.",
            server, strerror(-status));
}

static int explain_verdict(struct admission *admission)
{
    const char *server = admission->server.text;
    unsigned verdict = admission->reply.verdict;
    switch (verdict) {
    case VERDICT_OK:
        return 0;
    case VERDICT_NO_DEVICE:
        complain("%.300s has no GPU. Restart it once nvidia-smi works there, or start it with --device cpu.", server);
        return -ENODEV;
    case VERDICT_FULL:
        complain("%.300s has as many clients as it allows. Try later, or raise its --max-clients.", server);
        return -EBUSY;
    case VERDICT_MUST_ENCRYPT:
        complain("%.300s requires encryption. Give --no-encrypt at both ends or at neither.", server);
        return -EPERM;
    case VERDICT_NO_LEASE:
        complain("%s %.255s", server, admission->reply.reason);
        return -EBUSY;
    case VERDICT_MOVED:
        complain("%.300s has moved this run's lease to %.255s.", server, admission->reply.reason);
        return -EREMOTE;
    case VERDICT_NO_WORKER:
        complain("%.300s could not start a worker. Its log says why.", server);
        return -EIO;
    default:
        complain("%.300s refused the request (code %u). Install the same version of Yonder on both.", server, verdict);
        return -EPROTO;
    }
}

static int request_once(const struct admission_settings *settings, const struct server_entry *server,
                        enum request_kind kind, int64_t deadline, struct admission *out)
{
    *out = (struct admission){.server = server->name, .wanted = settings->wanted, .unencrypted = settings->unencrypted};
    out->fd = connect_to_server(out, deadline);
    if (out->fd < 0)
        return out->fd;
    int status = admission_greet(out->fd, NULL, &settings->key, deadline, &out->answer, &out->connection);
    if (status == 0)
        status = exchange(out, server, kind, settings, deadline);
    if (status < 0)
        explain_failure(out, settings, &out->answer, status);
    else
        status = explain_verdict(out);
    if (status < 0) {
        lane_destroy(out->connection);
        out->connection = NULL;
    }
    return status;
}

/* What a network or a tunnel does while it is down. A proxy with no server behind it may answer in its own protocol. */
static bool may_be_outage(const struct admission *admission, int status)
{
    return status == -ECONNREFUSED || status == -ECONNRESET || status == -ECONNABORTED || status == -EPIPE ||
           status == -ETIMEDOUT || (status == -EPROTO && !hello_is_ours(&admission->answer, sizeof admission->answer));
}

/* An address is tried again only if a server is known to be there: it has granted the lease, or has said hello. A
 * mistyped address must fail at once. */
static int request_patiently(const struct admission_settings *settings, const struct server_entry *server,
                             enum request_kind kind, struct admission *out)
{
    bool in_job = server->leased && kind != REQUEST_CONTROL, known = server->leased, warned = false;
    int64_t limit_us = settings->limit_us ? settings->limit_us : ADMISSION_US;
    int64_t start = deadline_in(0), deadline = start + (in_job ? net_grace_s() * 1000000L : limit_us);
    for (;; pace_sleep(RETRY_US)) {
        int status = request_once(settings, server, kind, in_job ? deadline_in(ADMISSION_US) : deadline, out);
        /* The lease may have moved since its server was looked up, and that server may have gone for good. */
        struct server_entry located = *server;
        if (status < 0 && in_job && kind != REQUEST_REASON && watchdog_socket_locate(&located) &&
            strcmp(located.name.text, server->name.text) != 0 && status != -EREMOTE && !settings->is_impatient) {
            snprintf(out->reply.reason, sizeof out->reply.reason, "%.255s", located.name.text);
            return -EREMOTE;
        }
        known = known || hello_is_ours(&out->answer, sizeof out->answer);
        if (!known || settings->is_impatient || !may_be_outage(out, status) || deadline_left(deadline) < 2L * RETRY_US)
            return status;
        if (in_job && !warned && deadline_in(0) - start >= WARN_AFTER_US) {
            log_warn("cannot reach %s: %s. Trying again for up to %d seconds (--grace).", server->name.text,
                     strerror(-status), net_grace_s());
            warned = true;
        }
    }
}

int admission_request(const struct admission_settings *settings, const struct server_entry *server,
                      enum request_kind kind, struct admission *out)
{
    struct server_entry next = *server;
    int status;
    for (int hops = 0; (status = request_patiently(settings, &next, kind, out)) == -EREMOTE && hops < MOST_HOPS;
         hops++) {
        out->reply.reason[sizeof out->reply.reason - 1] = '\0';
        if (kind == REQUEST_REASON || net_parse_name(out->reply.reason, &next.name) < 0)
            break;
    }
    explicit_bzero(&next.key, sizeof next.key);
    return status;
}

int admission_adopt(const struct admission *model, const char *server, const struct admission_reply *reply,
                    struct admission *admission)
{
    *admission = (struct admission){.wanted = model->wanted, .unencrypted = model->unencrypted, .reply = *reply};
    admission->reply.shm_socket[sizeof reply->shm_socket - 1] = '\0';
    if (net_parse_name(server, &admission->server) < 0) {
        complain("cannot read the name of the server to move to.");
        return -EPROTO;
    }
    admission->fd = connect_to_server(admission, deadline_in(ADMISSION_US));
    if (admission->fd < 0)
        return admission->fd;
    return (admission->connection = socket_lane_create(admission->fd)) ? 0 : -ENOMEM;
}

/* The server is on this machine exactly if its local socket, whose name nobody can guess, is within reach. */
static int probe_local_socket(const char *shm_socket)
{
    struct net_address address;
    int fd = net_local_address(shm_socket, &address) == 0 ? net_connect(&address, 0) : -1;
    if (fd >= 0)
        close(fd);
    return fd < 0 ? fd : 0;
}

bool admission_allows(const struct admission *admission, enum transport transport)
{
    return (admission->wanted == TRANSPORT_AUTO || admission->wanted == transport) &&
           (admission->reply.transports & 1U << transport);
}

enum transport admission_choose_transport(struct admission *admission)
{
    const char *server = admission->server.text;
    int local = admission_allows(admission, TRANSPORT_SHM) ? probe_local_socket(admission->reply.shm_socket) : -ENOTSUP;
    if (net_lacks_files(local)) {
        complain_of_files(admission, local);
        return TRANSPORT_AUTO;
    }
    if (local == 0)
        return TRANSPORT_SHM;
    if (admission_allows(admission, TRANSPORT_RDMA) && rdma_is_available(admission->fd))
        return TRANSPORT_RDMA;
    if (admission_allows(admission, TRANSPORT_TCP))
        return TRANSPORT_TCP;
    if (admission_allows(admission, TRANSPORT_RDMA))
        complain("found no RDMA port here that leads to %s. %s.", server, rdma_advice(-ENODEV));
    else if (admission_allows(admission, TRANSPORT_SHM))
        complain("cannot share memory with %s: it is on another machine, or its --shm-socket is not mounted here. "
                 "Use --transport auto at both ends.",
                 server);
    else
        complain("%s does not offer the transport that was asked for. Use --transport auto at both ends.", server);
    return TRANSPORT_AUTO;
}
