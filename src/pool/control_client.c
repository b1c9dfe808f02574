#include "pool/control_client.h"

#include "base/log.h"
#include "link/core/lane.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

enum { RETRY_MS = 250, LATE_RETRY_MS = 5000, LAST_TRIES = 3 };

struct peer_keeper {
    struct admission_settings settings;
    char token[SERVERS_TOKEN_TEXT_SIZE];
    bool given_up;
    int stop_fd; /* -1 while the thread rests; else the peer is the thread's */
    pthread_t thread;
};

bool peer_connect(struct peer *peer, const struct admission_settings *settings)
{
    int status = admission_request(settings, &peer->server, REQUEST_CONTROL, &peer->admission);
    peer->refused = status == -EKEYREJECTED || status == -ENOTSUP;
    return status == 0;
}

static void hang_up(struct peer *peer)
{
    lane_destroy(peer->admission.connection);
    peer->admission.connection = NULL;
    buffer_reset(&peer->unread, 0);
    peer->scanned = 0;
}

static void lose(struct peer *peer, int error)
{
    snprintf(peer->admission.problem, sizeof peer->admission.problem, "lost the server at %s: %s. Its log may say why.",
             peer_name(peer), strerror(-error));
    hang_up(peer);
}

bool peer_send(struct peer *peer, const json_t *question)
{
    if (!peer_is_connected(peer))
        return false;
    char *text = json_dumps(question, JSON_COMPACT);
    int status =
        text ? lane_send(peer->admission.connection, (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2) : -ENOMEM;
    free(text);
    if (status < 0)
        lose(peer, status);
    return status == 0;
}

static json_t *take_message(struct peer *peer, size_t length)
{
    struct buffer *unread = &peer->unread;
    json_t *message = json_loadb((char *)unread->bytes, length, 0, NULL);
    memmove(unread->bytes, unread->bytes + length, unread->size -= length);
    peer->scanned = 0;
    if (json_is_object(message))
        return message;
    json_decref(message);
    lose(peer, -EPROTO);
    return NULL;
}

json_t *peer_poll(struct peer *peer)
{
    struct buffer *unread = &peer->unread;
    while (peer_is_connected(peer)) {
        while (peer->scanned < unread->size)
            if (unread->bytes[peer->scanned++] == '\n')
                return take_message(peer, peer->scanned);
        char bytes[16384];
        ssize_t got = lane_receive(peer->admission.connection, bytes, sizeof bytes);
        if (got == 0)
            break;
        if (got > 0)
            buffer_append(unread, bytes, (size_t)got);
        if (got < 0 || unread->failed || unread->size > PROTOCOL_MAX_ANSWER)
            lose(peer, got < 0 ? (int)got : -EMSGSIZE);
    }
    return NULL;
}

static json_t *converse(struct peer *peer, const json_t *question)
{
    peer_send(peer, question);
    for (int64_t deadline = deadline_in(PEER_PATIENCE_US);;) {
        json_t *answer = peer_poll(peer);
        if (json_object_get(answer, "working")) {
            deadline = deadline_in(PEER_PATIENCE_US);
            json_decref(answer);
        } else if (answer || !peer_is_connected(peer)) {
            return answer;
        } else if (!lane_wait(peer->admission.connection, deadline_left(deadline))) {
            lose(peer, -ETIMEDOUT);
        }
    }
}

/* ---- Keeping a lease */

/* Tries once to take the lease back on a new connection. */
static void resume(struct peer *peer)
{
    struct peer_keeper *keeper = peer->keeper;
    if (!peer_connect(peer, &keeper->settings))
        return;
    json_t *question = json_pack("{s:s, s:s}", "ask", "resume", "token", keeper->token);
    json_t *answer = converse(peer, question);
    if (json_object_get(answer, "token")) {
        log_info("resumed the lease on %s.", peer_name(peer));
    } else if (answer) {
        keeper->given_up = true;
        hang_up(peer);
    }
    json_decref(question);
    json_decref(answer);
}

static void *keep(void *context)
{
    struct peer *peer = context;
    struct peer_keeper *keeper = peer->keeper;
    for (int64_t lost_at = 0; !keeper->given_up;) {
        bool connected = peer_is_connected(peer);
        if (connected)
            net_watch_closely(peer->admission.fd);
        lost_at = connected ? 0 : lost_at ? lost_at : deadline_in(0);
        /* A lease lasts while it has workers, so there is no time after which it is known to be gone. */
        int64_t lasted_ms = (deadline_in(0) - lost_at) / 1000;
        int64_t longest_ms = lasted_ms < net_grace_s() * 1000L ? RETRY_MS : LATE_RETRY_MS;
        struct pollfd watches[] = {{.fd = keeper->stop_fd, .events = POLLIN},
                                   {.fd = connected ? peer->admission.fd : -1, .events = POLLIN}};
        poll(watches, 2, connected ? -1 : (int)MIN(lasted_ms / 2, longest_ms));
        if (watches[0].revents)
            break;
        if (connected)
            json_decref(peer_poll(peer));
        else
            resume(peer);
    }
    return NULL;
}

void peer_keep(struct peer *peer, const struct admission_settings *settings, const char *token)
{
    if (!(peer->keeper = malloc(sizeof *peer->keeper)))
        return;
    *peer->keeper = (struct peer_keeper){.settings = *settings, .stop_fd = -1};
    snprintf(peer->keeper->token, sizeof peer->keeper->token, "%s", token);
    peer_wake(peer);
}

void peer_wake(struct peer *peer)
{
    struct peer_keeper *keeper = peer->keeper;
    if (!keeper || keeper->stop_fd >= 0)
        return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    keeper->stop_fd = net_keep_clear(eventfd(0, EFD_CLOEXEC));
    int error = keeper->stop_fd < 0 ? errno : pthread_create(&keeper->thread, NULL, keep, peer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        return;
    log_warn("cannot watch the lease on %s: %s. It will not outlast an outage; raise the limits on threads and files.",
             peer_name(peer), strerror(error));
    if (keeper->stop_fd >= 0)
        close(keeper->stop_fd);
    keeper->stop_fd = -1;
}

void peer_rest(struct peer *peer)
{
    struct peer_keeper *keeper = peer->keeper;
    if (!keeper || keeper->stop_fd < 0)
        return;
    eventfd_write(keeper->stop_fd, 1);
    pthread_join(keeper->thread, NULL);
    close(keeper->stop_fd);
    keeper->stop_fd = -1;
}

/* What a holder asks may be asked twice. It does not wait out an outage: the lease's watchdog does that. */
json_t *peer_ask(struct peer *peer, json_t *question)
{
    peer_rest(peer);
    json_t *answer = converse(peer, question);
    int64_t deadline = deadline_in(RETRY_MS * 1000L);
    for (int tries = 0; !answer && peer->keeper && !peer->keeper->given_up; tries++) {
        if (tries == LAST_TRIES || deadline_left(deadline) == 0) {
            peer->keeper->given_up = true;
            break;
        }
        resume(peer);
        answer = converse(peer, question);
    }
    json_decref(question);
    return answer;
}

void peer_disconnect(struct peer *peer)
{
    peer_rest(peer);
    if (peer->keeper)
        explicit_bzero(peer->keeper, sizeof *peer->keeper);
    free(peer->keeper);
    peer->keeper = NULL;
    hang_up(peer);
}

bool peer_is_local(const struct peer *peer)
{
    return net_is_own_address(&peer->admission.address);
}

double peer_latency(const struct peer *peer)
{
    struct tcp_info info = {0};
    getsockopt(peer->admission.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_min_rtt == UINT32_MAX ? 0 : info.tcpi_min_rtt / 1e6;
}
