#include "server/control.h"

#include "base/log.h"
#include "server/questions.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

enum { SPARE_SESSIONS = 1024, MOST_UNSENT = 1 << 20 };

static void on_readable(struct bufferevent *stream, void *context)
{
    struct session *session = context;
    if (session->refused)
        session_drop_lease(session);
    struct evbuffer *input = bufferevent_get_input(stream);
    size_t length;
    bool excessive = false;
    for (char *line; !excessive && !session->job && (line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF));
         free(line)) {
        excessive = length > PROTOCOL_MAX_QUESTION || evbuffer_get_length(bufferevent_get_output(stream)) > MOST_UNSENT;
        json_t *question = excessive ? NULL : json_loadb(line, length, 0, NULL);
        json_t *reply = questions_answer(session, question);
        if (!session->job)
            session_say(session, reply);
        json_decref(question);
    }
    if (excessive || evbuffer_get_length(input) > PROTOCOL_MAX_QUESTION) {
        log_info("closed a session of tenant \"%s\", which sent too much.", session->key.tenant);
        session_close(session);
    }
}

static void on_end(struct bufferevent *stream, short what, void *context)
{
    (void)stream;
    struct session *session = context;
    ERR_clear_error();
    if (!(what & (BEV_EVENT_EOF | BEV_EVENT_ERROR)))
        return;
    /* A client that waits at several servers takes one grant and just closes its other sessions, so a grant that it has
     * not confirmed is not kept for it. Nor is an implicit lease, which only its workers hold from here on. */
    const struct lease *lease = session->lease;
    bool wanted = lease && lease->state == LEASE_ACTIVE && !lease->request.implicit && !session->is_provisional &&
                  (!session->unclaimed || lease->workers || lease->processes);
    if (wanted)
        session_await_holder(session);
    else
        session_close(session);
}

bool control_is_full(const struct control *control)
{
    return control->session_count >= control->table->config->max_clients + SPARE_SESSIONS;
}

void control_add(struct control *control, int fd, SSL *ssl, const struct key *key)
{
    struct session *session = malloc(sizeof *session);
    if (!session) {
        SSL_free(ssl);
        close(fd);
        return;
    }
    *session = (struct session){.control = control, .key = *key};
    session->stream =
        bufferevent_openssl_socket_new(control->events, fd, ssl, BUFFEREVENT_SSL_OPEN, BEV_OPT_CLOSE_ON_FREE);
    if (!session->stream) {
        close(fd); /* libevent has freed `ssl` already */
        free(session);
        return;
    }
    LIST_INSERT_HEAD(&control->sessions, session, entry);
    control->session_count++;
    bufferevent_setcb(session->stream, on_readable, NULL, on_end, session);
    if (bufferevent_enable(session->stream, EV_READ | EV_WRITE) < 0)
        session_close(session);
}

void control_await_holder(struct control *control, struct lease *lease)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        return;
    *session = (struct session){.control = control, .key = lease->key, .lease = lease};
    lease->references++;
    LIST_INSERT_HEAD(&control->sessions, session, entry);
    control->session_count++;
    session_await_holder(session);
}

void control_close(struct control *control, const struct tenant_table *tenants)
{
    for (struct session *session = LIST_FIRST(&control->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, entry);
        if (!tenants)
            session_close(session);
        else if (!tenants_has_key(tenants, &session->key))
            session_say_and_close(session, json_pack("{s:s}", "error", "has revoked this key"));
    }
}
