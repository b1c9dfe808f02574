/* One control session: a client's connection, and the lease that it holds or waits for. */
#pragma once

#include "server/control.h"

struct session {
    LIST_ENTRY(session) entry;
    struct control *control;
    struct bufferevent *stream; /* null while the lease's holder is away */
    struct event *grace;        /* closes the session; null until that is due */
    struct key key;
    struct lease *lease;
    bool refused;        /* the queued request can no longer be met */
    bool unclaimed;      /* it asked with `wait`, and has not confirmed a grant yet */
    bool is_provisional; /* it has taken the lease for a move, and has not confirmed that yet */
    /* The recorder's work on the last question, or null. Later questions wait until it is done. */
    struct recorder_job *job;
    struct event *heartbeat;
};

void session_close(struct session *session);
void session_drop_lease(struct session *session);

/* Keeps the lease for the grace period, for a holder that has lost its connection. */
void session_await_holder(struct session *session);

/* Returns the session that holds the lease, or null. */
struct session *session_find_holder(const struct control *control, const struct lease *lease);

/* Sends a message, which it takes over. */
void session_say(struct session *session, json_t *message);

/* Drops the session's lease, sends a last message, which it takes over, and closes the session once that is out. */
void session_say_and_close(struct session *session, json_t *message);

/* For an answer that a recorder's job will give, with session_on_job_done as its `done`. Returns null, which stands for
 * no answer yet unless the job is null too. */
json_t *session_answer_later(struct session *session, struct recorder_job *job);
void session_on_job_done(void *context, char *text);
