#include "kubernetes/api.h"

#include "base/log.h"
#include "base/options.h"
#include "kubernetes/files.h"
#include "link/tls/tls.h"

#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATIENCE_S = 15, MOST_TOKEN = 8192, MOST_ANSWER = 256 << 20 };

static const char *host;
static unsigned port;

struct exchange {
    struct event_base *events;
    const char *distrust; /* why the server's certificate was refused, or null */
    int code;
    json_t *answer;
};

bool api_is_configured(void)
{
    const char *port_text = getenv("KUBERNETES_SERVICE_PORT");
    host = getenv("KUBERNETES_SERVICE_HOST");
    if (host && port_text && option_parse_number(port_text, 1, UINT16_MAX, &port))
        return true;
    log_error("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT do not name an API server. Run this in a pod.");
    return false;
}

/* The kubelet replaces the token and the authority's certificate while a pod runs, so each request reads them. */
static bool read_authorization(char header[MOST_TOKEN])
{
    FILE *file = fopen(PATH("%s/token", settings.account), "re");
    int start = snprintf(header, MOST_TOKEN, "Bearer ");
    bool found = file && fgets(header + start, MOST_TOKEN - start, file);
    if (file)
        fclose(file);
    header[strcspn(header, "\r\n")] = '\0';
    return found;
}

static int note_verdict(int is_trusted, X509_STORE_CTX *store)
{
    struct exchange *exchange =
        SSL_get_app_data(X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx()));
    if (!is_trusted)
        exchange->distrust = X509_verify_cert_error_string(X509_STORE_CTX_get_error(store));
    return is_trusted;
}

static SSL *create_tls(struct exchange *exchange)
{
    SSL_CTX *context = tls_init() == 0 ? SSL_CTX_new(TLS_client_method()) : NULL;
    SSL *ssl =
        context && SSL_CTX_load_verify_file(context, PATH("%s/ca.crt", settings.account)) ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    if (ssl && SSL_set_app_data(ssl, exchange) &&
        (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) ||
         (SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host)))) {
        SSL_set_verify(ssl, SSL_VERIFY_PEER, note_verdict);
        return ssl;
    }
    SSL_free(ssl);
    return NULL;
}

static void on_answer(struct evhttp_request *request, void *context)
{
    struct exchange *exchange = context;
    exchange->code = request ? evhttp_request_get_response_code(request) : 0;
    if (exchange->code) {
        struct evbuffer *body = evhttp_request_get_input_buffer(request);
        exchange->answer = json_loadb((char *)evbuffer_pullup(body, -1), evbuffer_get_length(body), 0, NULL);
    }
    event_base_loopbreak(exchange->events);
}

static struct evhttp_request *create_request(const char *authorization, const json_t *body, struct exchange *exchange)
{
    char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    struct evhttp_request *request = text || !body ? evhttp_request_new(on_answer, exchange) : NULL;
    if (request) {
        struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
        evhttp_add_header(headers, "Host", strchr(host, ':') ? PATH("[%s]", host) : host);
        evhttp_add_header(headers, "Authorization", authorization);
        evhttp_add_header(headers, "User-Agent", "yonder-kubernetes/" YONDER_VERSION);
        evhttp_add_header(headers, "Accept", "application/json");
        evhttp_add_header(headers, "Content-Type", "application/json");
        if (text)
            evbuffer_add(evhttp_request_get_output_buffer(request), text, strlen(text));
    }
    free(text);
    return request;
}

/* Returns why no answer came, if none did. Takes over `ssl`. */
static const char *converse(SSL *ssl, enum evhttp_cmd_type method, const char *path, const char *authorization,
                            const json_t *body, struct exchange *exchange)
{
    struct bufferevent *stream =
        bufferevent_openssl_socket_new(exchange->events, -1, ssl, BUFFEREVENT_SSL_CONNECTING, BEV_OPT_CLOSE_ON_FREE);
    struct evhttp_connection *connection =
        stream ? evhttp_connection_base_bufferevent_new(exchange->events, NULL, stream, host, (uint16_t)port) : NULL;
    if (!connection)
        return "memory is short";
    evhttp_connection_set_timeout(connection, PATIENCE_S);
    evhttp_connection_set_max_body_size(connection, MOST_ANSWER);
    struct evhttp_request *request = create_request(authorization, body, exchange);
    if (request && evhttp_make_request(connection, request, method, path) == 0) {
        net_tune(bufferevent_getfd(stream));
        event_base_dispatch(exchange->events);
    }
    evhttp_connection_free(connection);
    return exchange->distrust ? exchange->distrust : "it did not answer";
}

json_t *api_request(enum evhttp_cmd_type method, const char *path, json_t *body, struct api_failure *failure)
{
    char authorization[MOST_TOKEN];
    struct exchange exchange = {.events = event_base_new()};
    SSL *ssl = exchange.events && read_authorization(authorization) ? create_tls(&exchange) : NULL;
    const char *cause = ssl ? converse(ssl, method, path, authorization, body, &exchange)
                            : "the service account's token or ca.crt cannot be read (--account)";
    if (exchange.events)
        event_base_free(exchange.events);
    ERR_clear_error();
    json_decref(body);
    if (exchange.code / 100 == 2 && json_is_object(exchange.answer))
        return exchange.answer;
    const char *message = json_string_value(json_object_get(exchange.answer, "message"));
    failure->code = exchange.code;
    if (exchange.code)
        snprintf(failure->text, sizeof failure->text, "Kubernetes answered %d to a request for %.400s: %.700s",
                 exchange.code, path, message ? message : "no reason");
    else
        snprintf(failure->text, sizeof failure->text, "cannot ask Kubernetes at %.255s:%u: %s.", host, port, cause);
    json_decref(exchange.answer);
    return NULL;
}
