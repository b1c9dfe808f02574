/* The client's exchanges with the server: finding it, proving the key, getting a ticket, and claiming lanes with it. */
#pragma once

#include "link/core/key.h"
#include "link/servers.h"

/* The options that apply to every connection to a server. */
struct admission_settings {
    struct key key;
    const char *key_path;
    enum transport wanted;
    bool unencrypted;
    unsigned server_index; /* as in admission_request */
    bool cold;             /* as in admission_request */
    bool is_impatient;     /* a server that cannot be reached is not tried again */
    int64_t limit_us;      /* for a request that names no lease, or 0 for the usual 4.5 seconds */
};

struct admission {
    struct net_name server;
    struct net_address address; /* the one that answered */
    enum transport wanted;
    bool unencrypted;
    struct admission_reply reply;
    /* Stays open after a request for a control session, which goes on over it. Otherwise its end means nothing. */
    struct lane *connection;
    int fd;
    struct hello answer; /* the server's; zeros until it has come */
    char problem[1000];  /* after a failure: the cause and the fix */
};

/* Logs a failure. */
int admission_read_settings(struct admission_settings *out);

/* The same, but if the server's entry has a key of its own, with that. */
int admission_read_settings_for(const struct server_entry *server, struct admission_settings *out);

/* Fails as link_connect does, but logs no failure. A worker under a lease is asked for until the grace period is over,
 * and wherever that lease has moved to. */
int admission_request(const struct admission_settings *settings, const struct server_entry *server,
                      enum request_kind kind, struct admission *out);

/* Stands for admission_request where a third party has been given the reply. The settings are those of `model`. */
int admission_adopt(const struct admission *model, const char *server, const struct admission_reply *reply,
                    struct admission *admission);

/* The fastest transport that both ends allow and that leads to the server. If there is none, returns TRANSPORT_AUTO and
 * fills in `problem`. */
enum transport admission_choose_transport(struct admission *admission);

bool admission_allows(const struct admission *admission, enum transport transport);

/* Says hello on a new connection, with `claim` if it is a lane, and starts TLS. Takes over `fd`. Fails with -EPROTO
 * if the peer is no server of ours, and with -ENOTSUP if its hello, left in `answer`, is a refusal. Logs nothing. */
int admission_greet(int fd, const struct lane_claim *claim, const struct key *key, int64_t deadline,
                    struct hello *answer, struct lane **out);

/* Makes a claim on a new connection. Fails as admission_greet does, but leaves `fd` open. */
int admission_claim(int fd, const struct lane_claim *claim, int64_t deadline, struct hello *answer);

/* Makes the claim of a resumable lane on a new connection, and stores the worker's count of bytes received in
 * `*delivered`. Fails as admission_greet does, but leaves `fd` open. */
int admission_resume(int fd, const struct lane_claim *claim, int64_t deadline, struct hello *answer,
                     uint64_t *delivered);

/* Sends a claim with the index PROTOCOL_GOODBYE on a new connection, if the server can be reached by the deadline. */
void admission_say_goodbye(const struct admission *admission, const struct lane_claim *claim, int64_t deadline);

/* Fills in `problem` for a server whose hello names another version: which end to upgrade. */
void admission_explain_version(struct admission *admission, const struct hello *answer);
