/* The client's end of a control session with one server: JSON questions and answers, one a line. A failure leaves a
 * sentence in `admission.problem`, and is not logged. */
#pragma once

#include "base/buffer.h"
#include "link/admission.h"

#include <errno.h>
#include <jansson.h>

enum { CONTROL_PATIENCE_US = 10000000 };

struct control_client {
    struct server_entry server;
    struct admission admission; /* its connection is null while there is no session */
    int error;                  /* of the last attempt to connect: 0 or a negative errno */
    bool is_ended;              /* the server has said that it ended the session's lease */
    struct buffer unread;
    size_t scanned;
    struct reconnector *reconnector; /* null unless the session holds a lease */
    /* If set, it runs when the lease that the session holds or has asked about turns out to be at another server. */
    void (*on_moved)(void *context, const struct net_name *server);
    void *context;
};

bool control_client_connect(struct control_client *client, const struct admission_settings *settings);
void control_client_disconnect(struct control_client *client);

/* Notes that the session holds the lease with this token, and starts a thread that replaces the connection whenever it
 * breaks. While that thread runs it owns the client: only control_client_ask, control_client_pause and
 * control_client_disconnect may be called, each of which stops it first. The thread may log. */
void control_client_keep_lease(struct control_client *client, const struct admission_settings *settings, int grace_s,
                               const char *token);
/* Stop and start that thread. It must not run during a fork, since it may hold OpenSSL's locks. */
void control_client_pause(struct control_client *client);
void control_client_unpause(struct control_client *client);

bool control_client_send(struct control_client *client, const json_t *question);

/* Never blocks. Returns null if no whole message has come, or if the session is lost: then it is disconnected. If the
 * server has ended the session's lease, that is logged, and the session counts as lost. */
json_t *control_client_poll(struct control_client *client);

/* Sends the question, which it takes over, and waits for the next message. Returns null if the session is lost. */
json_t *control_client_ask(struct control_client *client, json_t *question);

static inline bool control_client_is_connected(const struct control_client *client)
{
    return client->admission.connection != NULL;
}

/* Whether the server has refused the key or the version, so that it is no use to connect again. */
static inline bool control_client_is_refused(const struct control_client *client)
{
    return client->error == -EKEYREJECTED || client->error == -ENOTSUP;
}

/* Whether the last attempt to connect failed as it would while a server restarts. */
static inline bool control_client_is_unreachable(const struct control_client *client)
{
    return client->error == -ECONNREFUSED || client->error == -ECONNRESET || client->error == -ECONNABORTED ||
           client->error == -EPIPE || client->error == -ETIMEDOUT;
}

static inline const char *control_client_name(const struct control_client *client)
{
    return client->server.name.text;
}

/* Whether the server is on this machine. */
bool control_client_is_local(const struct control_client *client);

/* The shortest round trip that the kernel has seen on the session, in seconds. */
double control_client_latency(const struct control_client *client);
