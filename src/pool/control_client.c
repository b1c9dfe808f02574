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

struct reconnector {
    struct admission_settings settings;
    char token[SERVERS_TOKEN_TEXT_SIZE];
    int grace_s;
    bool given_up;
    int stop_fd; /* -1 while the thread is paused */
    pthread_t thread;
};

bool control_client_connect(struct control_client *client, const struct admission_settings *settings)
{
    client->error = admission_request(settings, &client->server, REQUEST_CONTROL, &client->admission);
    return client->error == 0;
}

static void hang_up(struct control_client *client)
{
    lane_destroy(client->admission.connection);
    client->admission.connection = NULL;
    buffer_reset(&client->unread, 0);
    client->scanned = 0;
}

static void lose(struct control_client *client, int error)
{
    snprintf(client->admission.problem, sizeof client->admission.problem,
             "lost the server at %s: %s. Its log may say why.", control_client_name(client), strerror(-error));
    hang_up(client);
}

bool control_client_send(struct control_client *client, const json_t *question)
{
    if (!control_client_is_connected(client))
        return false;
    char *text = json_dumps(question, JSON_COMPACT);
    int status =
        text ? lane_send(client->admission.connection, (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2) : -ENOMEM;
    free(text);
    if (status < 0)
        lose(client, status);
    return status == 0;
}

/* The session ends as if its connection had, and the next one goes to the lease's new server. */
static bool follow_move(struct control_client *client, const char *server)
{
    struct net_name name = {0};
    if (!server || net_parse_name(server, &name) < 0)
        return false;
    snprintf(client->admission.problem, sizeof client->admission.problem, "%s has moved the lease to %s.",
             control_client_name(client), name.text);
    log_info("%s", client->admission.problem);
    client->server.name = name;
    if (client->on_moved)
        client->on_moved(client->context, &name);
    hang_up(client);
    return true;
}

static json_t *take_message(struct control_client *client, size_t length)
{
    struct buffer *unread = &client->unread;
    json_t *message = json_loadb((char *)unread->bytes, length, 0, NULL);
    memmove(unread->bytes, unread->bytes + length, unread->size -= length);
    client->scanned = 0;
    if (follow_move(client, json_string_value(json_object_get(message, "moved")))) {
        json_decref(message);
        return NULL;
    }
    const char *ending = json_string_value(json_object_get(message, "ended"));
    if (json_is_object(message) && !ending)
        return message;
    if (ending)
        log_error("%s %s.", control_client_name(client), ending);
    client->is_ended = client->is_ended || ending;
    if (ending && client->reconnector)
        client->reconnector->given_up = true;
    json_decref(message);
    lose(client, ending ? -ECANCELED : -EPROTO);
    return NULL;
}

json_t *control_client_poll(struct control_client *client)
{
    struct buffer *unread = &client->unread;
    while (control_client_is_connected(client)) {
        while (client->scanned < unread->size)
            if (unread->bytes[client->scanned++] == '\n')
                return take_message(client, client->scanned);
        char bytes[16384];
        ssize_t got = lane_receive(client->admission.connection, bytes, sizeof bytes);
        if (got == 0)
            break;
        if (got > 0)
            buffer_append(unread, bytes, (size_t)got);
        if (got < 0 || unread->failed || unread->size > PROTOCOL_MAX_ANSWER)
            lose(client, got < 0 ? (int)got : -EMSGSIZE);
    }
    return NULL;
}

static json_t *converse(struct control_client *client, const json_t *question)
{
    control_client_send(client, question);
    for (int64_t deadline = deadline_in(CONTROL_PATIENCE_US);;) {
        json_t *answer = control_client_poll(client);
        if (json_object_get(answer, "working")) {
            deadline = deadline_in(CONTROL_PATIENCE_US);
            json_decref(answer);
        } else if (answer || !control_client_is_connected(client)) {
            return answer;
        } else if (!lane_wait(client->admission.connection, deadline_left(deadline))) {
            lose(client, -ETIMEDOUT);
        }
    }
}

/* ---- Keeping a lease */

/* Tries once to take the lease back on a new connection. */
static void resume(struct control_client *client)
{
    struct reconnector *reconnector = client->reconnector;
    if (!control_client_connect(client, &reconnector->settings))
        return;
    json_t *question = json_pack("{s:s, s:s}", "ask", "resume", "token", reconnector->token);
    json_t *answer = converse(client, question);
    if (json_object_get(answer, "token")) {
        log_info("resumed the lease on %s.", control_client_name(client));
    } else if (answer) {
        reconnector->given_up = true;
        hang_up(client);
    }
    json_decref(question);
    json_decref(answer);
}

static void *keep(void *context)
{
    struct control_client *client = context;
    struct reconnector *reconnector = client->reconnector;
    for (int64_t lost_at = 0; !reconnector->given_up;) {
        bool connected = control_client_is_connected(client);
        if (connected)
            net_watch_closely(client->admission.fd);
        lost_at = connected ? 0 : lost_at ? lost_at : deadline_in(0);
        /* A lease lasts for as long as it has workers, so it may still exist after the grace period. The attempts go on
         * until the server says that it is gone, but less often. */
        int64_t lasted_ms = (deadline_in(0) - lost_at) / 1000;
        int64_t longest_ms = lasted_ms < reconnector->grace_s * 1000L ? RETRY_MS : LATE_RETRY_MS;
        struct pollfd watches[] = {{.fd = reconnector->stop_fd, .events = POLLIN},
                                   {.fd = connected ? client->admission.fd : -1, .events = POLLIN}};
        poll(watches, 2, connected ? -1 : (int)MIN(lasted_ms / 2, longest_ms));
        if (watches[0].revents)
            break;
        if (connected)
            json_decref(control_client_poll(client));
        else
            resume(client);
    }
    return NULL;
}

void control_client_keep_lease(struct control_client *client, const struct admission_settings *settings, int grace_s,
                               const char *token)
{
    if (!(client->reconnector = malloc(sizeof *client->reconnector)))
        return;
    *client->reconnector = (struct reconnector){.settings = *settings, .grace_s = grace_s, .stop_fd = -1};
    snprintf(client->reconnector->token, sizeof client->reconnector->token, "%s", token);
    control_client_unpause(client);
}

void control_client_unpause(struct control_client *client)
{
    struct reconnector *reconnector = client->reconnector;
    if (!reconnector || reconnector->stop_fd >= 0)
        return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    reconnector->stop_fd = net_keep_clear(eventfd(0, EFD_CLOEXEC));
    int error = reconnector->stop_fd < 0 ? errno : pthread_create(&reconnector->thread, NULL, keep, client);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        return;
    log_warn("cannot watch the lease on %s: %s. It will not outlast an outage; raise the limits on threads and files.",
             control_client_name(client), strerror(error));
    if (reconnector->stop_fd >= 0)
        close(reconnector->stop_fd);
    reconnector->stop_fd = -1;
}

void control_client_pause(struct control_client *client)
{
    struct reconnector *reconnector = client->reconnector;
    if (!reconnector || reconnector->stop_fd < 0)
        return;
    eventfd_write(reconnector->stop_fd, 1);
    pthread_join(reconnector->thread, NULL);
    close(reconnector->stop_fd);
    reconnector->stop_fd = -1;
}

/* A session that holds a lease reconnects and repeats the question, which is safe for every question that a holder
 * asks. It tries only briefly: waiting out an outage is the job of the lease's watchdog. */
json_t *control_client_ask(struct control_client *client, json_t *question)
{
    control_client_pause(client);
    json_t *answer = converse(client, question);
    int64_t deadline = deadline_in(RETRY_MS * 1000L);
    for (int tries = 0; !answer && client->reconnector && !client->reconnector->given_up; tries++) {
        if (tries == LAST_TRIES || deadline_left(deadline) == 0) {
            client->reconnector->given_up = true;
            break;
        }
        resume(client);
        answer = converse(client, question);
    }
    json_decref(question);
    return answer;
}

void control_client_disconnect(struct control_client *client)
{
    control_client_pause(client);
    if (client->reconnector)
        explicit_bzero(client->reconnector, sizeof *client->reconnector);
    free(client->reconnector);
    client->reconnector = NULL;
    hang_up(client);
}

bool control_client_is_local(const struct control_client *client)
{
    return net_is_own_address(&client->admission.address);
}

double control_client_latency(const struct control_client *client)
{
    struct tcp_info info = {0};
    getsockopt(client->admission.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_min_rtt == UINT32_MAX ? 0 : info.tcpi_min_rtt / 1e6;
}
