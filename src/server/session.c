#include "server/session.h"

#include "link/core/net.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEARTBEAT_S = 2, LAST_MESSAGE_S = 5 };

void session_drop_lease(struct session *session)
{
    struct lease *lease = session->lease;
    session->lease = NULL;
    session->refused = false;
    /* The next try needs the token, and perhaps the memory. */
    if (lease && session->is_provisional && !*lease->end_reason) {
        snprintf(lease->end_reason, sizeof lease->end_reason, "its move here was given up");
        workers_kill(session->control->workers, lease, "has given up a move");
    }
    session->is_provisional = false;
    if (lease) {
        lease->on_update = NULL;
        lease_table_release(lease);
    }
}

static void stop_waiting_for_job(struct session *session)
{
    if (session->job)
        recorder_cancel(session->job);
    if (session->heartbeat)
        event_free(session->heartbeat);
    session->job = NULL;
    session->heartbeat = NULL;
}

void session_close(struct session *session)
{
    stop_waiting_for_job(session);
    session_drop_lease(session);
    LIST_REMOVE(session, entry);
    session->control->session_count--;
    if (session->stream)
        bufferevent_free(session->stream);
    if (session->grace)
        event_free(session->grace);
    explicit_bzero(session, sizeof *session);
    free(session);
}

static void on_grace_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    session_close(context);
}

void session_await_holder(struct session *session)
{
    stop_waiting_for_job(session);
    if (session->stream)
        bufferevent_free(session->stream);
    session->stream = NULL;
    session->lease->on_update = NULL;
    session->grace = evtimer_new(session->control->events, on_grace_over, session);
    if (!session->grace || evtimer_add(session->grace, &(struct timeval){.tv_sec = net_grace_s()}) < 0)
        session_close(session);
}

static void free_text(const void *text, size_t length, void *unused)
{
    (void)length, (void)unused;
    free((void *)text);
}

/* Takes over the text, which is null if memory was short. A long report is not copied. */
static void say_text(struct session *session, char *text)
{
    struct evbuffer *output = bufferevent_get_output(session->stream);
    if (!text || evbuffer_add_reference(output, text, strlen(text), free_text, NULL) < 0) {
        evbuffer_add_printf(output, "{\"error\":\"is out of memory\"}");
        free(text);
    }
    evbuffer_add(output, "\n", 1);
}

void session_say(struct session *session, json_t *message)
{
    say_text(session, json_dumps(message, JSON_COMPACT));
    json_decref(message);
}

void session_on_job_done(void *context, char *text)
{
    struct session *session = context;
    session->job = NULL;
    stop_waiting_for_job(session);
    say_text(session, text);
    bufferevent_trigger(session->stream, EV_READ, BEV_TRIG_IGNORE_WATERMARKS | BEV_TRIG_DEFER_CALLBACKS);
}

/* A client gives up on a server that is silent for CONTROL_PATIENCE_US, and a report may take longer. */
static void on_heartbeat(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    session_say(context, json_pack("{s:b}", "working", true));
}

json_t *session_answer_later(struct session *session, struct recorder_job *job)
{
    session->job = job;
    session->heartbeat = job ? event_new(session->control->events, -1, EV_PERSIST, on_heartbeat, session) : NULL;
    if (session->heartbeat)
        event_add(session->heartbeat, &(struct timeval){.tv_sec = HEARTBEAT_S});
    return NULL;
}

struct session *session_find_holder(const struct control *control, const struct lease *lease)
{
    struct session *session = LIST_FIRST(&control->sessions);
    while (session && session->lease != lease)
        session = LIST_NEXT(session, entry);
    return session;
}

static void on_last_message_out(struct bufferevent *stream, void *context)
{
    (void)stream;
    session_close(context);
}

void session_say_and_close(struct session *session, json_t *message)
{
    stop_waiting_for_job(session);
    session_drop_lease(session);
    /* A session with a connection has a timer only if it is closing already. */
    if (session->stream && session->grace) {
        json_decref(message);
        return;
    }
    if (session->stream)
        session->grace = evtimer_new(session->control->events, on_grace_over, session);
    if (!session->stream || !session->grace) {
        json_decref(message);
        session_close(session);
        return;
    }
    evtimer_add(session->grace, &(struct timeval){.tv_sec = LAST_MESSAGE_S});
    bufferevent_setcb(session->stream, NULL, on_last_message_out, NULL, session);
    bufferevent_disable(session->stream, EV_READ);
    session_say(session, message);
}
