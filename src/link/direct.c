#include "link/direct.h"

#include "base/text.h"
#include "link/tls/tls.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    REACH_US = 1500000, /* a program waits for this, and it allows for one lost packet */
    CLAIMS_US = 5000000,
    HANDSHAKE_US = 5000000,
    ANSWER_MS = 15000, /* covers the server's look-up of the name too */
    UNANSWERED_MS = 5000,
};

bool direct_derive_secret(const uint8_t ticket_secret[PROTOCOL_SECRET_SIZE], uint64_t guest,
                          uint8_t out[PROTOCOL_SECRET_SIZE])
{
    char text[40];
    int size = snprintf(text, sizeof text, "direct lanes %lu", guest);
    return HMAC(EVP_sha256(), ticket_secret, PROTOCOL_SECRET_SIZE, (const uint8_t *)text, size, out, NULL) != NULL;
}

bool direct_derive_network_secret(const uint8_t ticket_secret[PROTOCOL_SECRET_SIZE], uint32_t connection,
                                  uint8_t out[PROTOCOL_SECRET_SIZE])
{
    static_assert((int)DIRECT_PASS_SECRET_SIZE == PROTOCOL_PROOF_SIZE, "it is made as a proof is");
    char text[40];
    int size = snprintf(text, sizeof text, "nccl connection %u", connection);
    memset(out, 0, PROTOCOL_SECRET_SIZE);
    return protocol_prove(ticket_secret, PROTOCOL_SECRET_SIZE, text, size, out);
}

bool direct_derive_shared_secret(const struct key *key, uint8_t out[PROTOCOL_SECRET_SIZE])
{
    static const uint8_t text[] = "yonder nccl";
    return HMAC(EVP_sha256(), key->secret, sizeof key->secret, text, sizeof text - 1, out, NULL) != NULL;
}

bool direct_bind_secret(const uint8_t shared[PROTOCOL_SECRET_SIZE], uint8_t secret[PROTOCOL_SECRET_SIZE])
{
    uint8_t passed[DIRECT_PASS_SECRET_SIZE];
    memcpy(passed, secret, sizeof passed);
    return HMAC(EVP_sha256(), shared, PROTOCOL_SECRET_SIZE, passed, sizeof passed, secret, NULL) != NULL;
}

/* ---- Passes */

struct lane_claim direct_pass_claim(const struct direct_pass *pass)
{
    struct lane_claim claim = {.index = PROTOCOL_NETWORK, .transport = TRANSPORT_TCP, .received = pass->connection};
    memcpy(claim.ticket, pass->ticket, sizeof claim.ticket);
    memcpy(claim.proof, pass->proof, sizeof claim.proof);
    return claim;
}

void direct_read_pass(const struct direct_pass *pass, unsigned count, struct direct_invitation *out)
{
    *out = (struct direct_invitation){.request.count = count};
    memcpy(out->request.server, pass->server, sizeof pass->server);
    memcpy(out->secret, pass->secret, sizeof pass->secret);
    for (unsigned i = 0; i < count; i++)
        out->request.claims[i] = direct_pass_claim(pass);
}

/* ---- The server */

void direct_refuse(int channel, const char *problem)
{
    struct direct_outcome outcome = {""};
    text_append(outcome.problem, sizeof outcome.problem, "%s", problem);
    send(channel, &outcome, sizeof outcome, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static bool is_sound(const struct direct_request *request, struct net_name *name)
{
    if (!memchr(request->server, '\0', sizeof request->server) || request->count > DIRECT_MOST_LANES)
        return false;
    for (unsigned i = 0; i < request->count; i++)
        if (request->claims[i].index != PROTOCOL_DIRECT && request->claims[i].index != PROTOCOL_NETWORK)
            return false;
    return net_parse_name(request->server, name) == 0;
}

/* Asking for the reason of no ticket costs the other server nothing but the handshake. */
static bool authenticate(const struct server_entry *server, const struct key *key, struct admission *admission)
{
    struct admission_settings settings = {.key = *key, .key_path = "", .is_impatient = true, .limit_us = REACH_US};
    int status = admission_request(&settings, server, REQUEST_REASON, admission);
    explicit_bzero(&settings, sizeof settings);
    lane_destroy(admission->connection);
    if (status == -EKEYREJECTED)
        snprintf(admission->problem, sizeof admission->problem, "what answers at %s refuses this program's key",
                 server->name.text);
    /* The advice that follows the first sentence is meant for a client. */
    char *stop = strstr(admission->problem, ". ");
    if (stop)
        *stop = '\0';
    return status == 0;
}

static int pass_connection(const struct net_address *address, const struct lane_claim *claim, int64_t deadline,
                           int channel)
{
    int fd = net_connect(address, deadline);
    if (fd < 0)
        return fd;
    int status = admission_claim(fd, claim, deadline, &(struct hello){0});
    if (status == 0)
        status = net_send_descriptor(channel, "", 1, fd);
    close(fd);
    return status;
}

void direct_dial(const struct direct_request *request, const struct key *key, int channel)
{
    struct server_entry server = {0};
    struct admission admission;
    if (!is_sound(request, &server.name)) {
        direct_refuse(channel, "the request is malformed");
        return;
    }
    if (!authenticate(&server, key, &admission)) {
        direct_refuse(channel, admission.problem);
        return;
    }
    int status = 0;
    int64_t deadline = deadline_in(CLAIMS_US);
    for (unsigned i = 0; status == 0 && i < request->count; i++)
        status = pass_connection(&admission.address, &request->claims[i], deadline, channel);
    struct direct_outcome outcome = {""};
    if (status < 0)
        text_append(outcome.problem, sizeof outcome.problem, "what answers at %s took no lane: %s", server.name.text,
                    status == -ENOTSUP ? "it does not know this program" : strerror(-status));
    send(channel, &outcome, sizeof outcome, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* ---- The workers */

/* Both ends always read, and a lane that fails is replaced by the way through the client. So it is given up early. */
int direct_secure(int fd, const uint8_t secret[PROTOCOL_SECRET_SIZE], bool accepting, struct lane **out)
{
    net_watch_closely(fd);
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){UNANSWERED_MS}, sizeof(int));
    return tls_lane_secure(fd, secret, accepting, deadline_in(HANDSHAKE_US), out);
}

static bool fail(struct direct_outcome *outcome, const char *what, int error)
{
    snprintf(outcome->problem, sizeof outcome->problem, "%s: %s", what, strerror(-error));
    return false;
}

/* Takes connections from the channel until the outcome comes. */
static bool hear_server(int channel, int fds[DIRECT_MOST_LANES], unsigned *count, struct direct_outcome *outcome)
{
    for (;;) {
        if (poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, ANSWER_MS) == 0)
            return fail(outcome, "its server does not answer", -ETIMEDOUT);
        if (recv(channel, outcome, sizeof *outcome, MSG_PEEK) == sizeof *outcome) {
            outcome->problem[sizeof outcome->problem - 1] = '\0';
            return !*outcome->problem;
        }
        int fd = *count < DIRECT_MOST_LANES ? net_receive_descriptor(channel, &(char){0}, 1) : -EPROTO;
        if (fd < 0)
            return fail(outcome, "its worker got no connection", fd);
        fds[(*count)++] = fd;
    }
}

bool direct_join(const struct direct_invitation *invitation, int channel, struct lane *lanes[DIRECT_MOST_LANES],
                 struct direct_outcome *outcome)
{
    int fds[DIRECT_MOST_LANES];
    unsigned count = 0;
    bool joined = hear_server(channel, fds, &count, outcome) &&
                  (count == invitation->request.count || fail(outcome, "its worker lacks a connection", -EPROTO));
    for (unsigned i = 0; i < count; i++) {
        lanes[i] = NULL;
        int status = joined ? direct_secure(fds[i], invitation->secret, false, &lanes[i]) : close(fds[i]);
        if (joined && status < 0)
            joined = fail(outcome, "the other worker does not answer, or serves another key", status);
    }
    for (unsigned i = 0; !joined && i < count; i++)
        lane_destroy(lanes[i]);
    return joined;
}
