#include "kubernetes/health.h"

#include "base/log.h"
#include "kubernetes/settings.h"

#include <event2/event.h>
#include <event2/http.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { PATIENCE_S = 10, MOST_HEADERS = 8192 };

static void on_probe(struct evhttp_request *request, void *context)
{
    const struct health *health = context;
    const char *path = evhttp_request_get_uri(request);
    bool is_liveness = strcmp(path, "/healthz") == 0;
    if (!is_liveness && strcmp(path, "/readyz") != 0)
        evhttp_send_error(request, HTTP_NOTFOUND, NULL);
    else if (is_liveness ? health->is_alive() : health->is_ready())
        evhttp_send_reply(request, HTTP_OK, NULL, NULL);
    else
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
}

static void on_signal(evutil_socket_t number, short what, void *events)
{
    (void)number, (void)what;
    event_base_loopbreak(events);
}

static bool listen_for_probes(struct evhttp *http, const struct health *health)
{
    struct net_name name;
    evhttp_set_timeout(http, PATIENCE_S);
    evhttp_set_max_headers_size(http, MOST_HEADERS);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_gencb(http, on_probe, (void *)health);
    if (net_parse_name(settings.health, &name) == 0 &&
        evhttp_bind_socket(http, name.host, (uint16_t)strtoul(name.port, NULL, 10)) == 0)
        return true;
    log_error("cannot listen for probes on \"%.300s\". Give --health a free HOST:PORT.", settings.health);
    return false;
}

bool health_serve(const struct health *health)
{
    struct event_base *events = event_base_new();
    struct evhttp *http = events ? evhttp_new(events) : NULL;
    if (!http) {
        log_error("cannot start an event loop. Raise the limits on memory and files.");
        return false;
    }
    struct event *signals[] = {evsignal_new(events, SIGTERM, on_signal, events),
                               evsignal_new(events, SIGINT, on_signal, events)};
    bool sound = signals[0] && signals[1] && event_add(signals[0], NULL) == 0 && event_add(signals[1], NULL) == 0 &&
                 (!settings.health || listen_for_probes(http, health)) && event_base_dispatch(events) == 0;
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        if (signals[i])
            event_free(signals[i]);
    evhttp_free(http);
    event_base_free(events);
    return sound;
}
