/* A session with one server's desk: JSON questions and answers. Nothing here logs; a failure leaves `problem`. */
#pragma once

#include "base/buffer.h"
#include "link/admission.h"

#include <jansson.h>

enum { PEER_PATIENCE_US = 10000000 };

struct peer {
    struct server_entry server;
    struct admission admission; /* its connection is null while there is no session */
    bool refused;               /* the server has refused the key or the version, so it is no use to connect again */
    struct buffer unread;
    size_t scanned;
    struct peer_keeper *keeper; /* null unless the session holds a lease */
};

bool peer_connect(struct peer *peer, const struct admission_settings *settings);
void peer_disconnect(struct peer *peer);

/* The session holds the lease with this token. From now on a thread replaces a connection that breaks, until peer_ask
 * or peer_rest puts it to rest. While it runs, only those and peer_disconnect may be called. These three may log. */
void peer_keep(struct peer *peer, const struct admission_settings *settings, const char *token);
/* The thread must rest across a fork. */
void peer_rest(struct peer *peer);
void peer_wake(struct peer *peer);

bool peer_send(struct peer *peer, const json_t *question);

/* Never blocks. Returns null if no whole message has come, or if the session is lost: then it is disconnected. */
json_t *peer_poll(struct peer *peer);

/* Sends the question, which it takes over, and waits for the next message. Returns null if the session is lost. */
json_t *peer_ask(struct peer *peer, json_t *question);

static inline bool peer_is_connected(const struct peer *peer)
{
    return peer->admission.connection != NULL;
}

static inline const char *peer_name(const struct peer *peer)
{
    return peer->server.name.text;
}

/* Whether the server is on this machine. */
bool peer_is_local(const struct peer *peer);

/* The shortest round trip that the kernel has seen on the session, in seconds. */
double peer_latency(const struct peer *peer);
