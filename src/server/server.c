#include "server/server.h"

#include "base/log.h"
#include "base/options.h"
#include "link/rdma/lane.h"
#include "link/tls/tls.h"
#include "server/adoption.h"
#include "server/connections.h"
#include "server/ending.h"
#include "server/usage/metrics.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/http.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ACCEPT_PAUSE_US = 100000, MAX_CONNECTIONS = 512 };

struct listener {
    struct server *server;
    int fd;
    struct event *event;
};

struct server {
    struct server_config *config;
    struct state state;
    struct lease_table table;
    struct control control;
    struct connections connections;
    struct listener network, local;
    struct event *signals[4];
    struct evhttp *metrics;
    int stop_signal;
};

static int bind_and_listen(const struct sockaddr *address, socklen_t size)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address, size) < 0 || listen(fd, SOMAXCONN) < 0) {
        int error = errno;
        close(fd);
        return -error;
    }
    return fd;
}

int server_listen(struct net_name *name, const char *flag)
{
    struct addrinfo *addresses;
    int error = net_resolve(name, &addresses);
    if (error) {
        log_error("cannot find the host \"%s\": %s. Give %s an address of this machine.", name->host,
                  gai_strerror(error), flag);
        return -EINVAL;
    }
    int fd = -EADDRNOTAVAIL;
    for (const struct addrinfo *address = addresses; address && fd < 0 && fd != -EADDRINUSE; address = address->ai_next)
        fd = bind_and_listen(address->ai_addr, address->ai_addrlen);
    freeaddrinfo(addresses);
    if (fd < 0) {
        log_error("cannot listen on %s: %s. Give %s a free port and an address of this machine.", name->text,
                  strerror(-fd), flag);
        return fd;
    }
    struct net_address bound = {.size = sizeof bound.storage};
    getsockname(fd, (struct sockaddr *)&bound.storage, &bound.size);
    getnameinfo((struct sockaddr *)&bound.storage, bound.size, NULL, 0, name->port, sizeof name->port, NI_NUMERICSERV);
    char *colon = strrchr(name->text, ':');
    snprintf(colon, sizeof name->text - (size_t)(colon - name->text), ":%s", name->port);
    return fd;
}

/* A server that was killed leaves its socket file behind. */
static void remove_dead_socket(const char *path, const struct net_address *address)
{
    struct stat about;
    if (lstat(path, &about) < 0 || !S_ISSOCK(about.st_mode))
        return;
    int fd = net_connect(address, 0);
    if (fd >= 0)
        close(fd);
    else if (fd == -ECONNREFUSED)
        unlink(path);
}

/* Listens for the lanes of clients on this machine, and puts the socket's name into the offer. */
static int listen_locally(const char *path, const uint64_t random[2], struct admission_reply *offer)
{
    if (path && (path[0] != '/' || strlen(path) >= sizeof offer->shm_socket)) {
        log_error("--shm-socket is \"%.200s\". Use a full path of under %zu bytes.", path, sizeof offer->shm_socket);
        return -EINVAL;
    }
    if (path)
        snprintf(offer->shm_socket, sizeof offer->shm_socket, "%s", path);
    else
        snprintf(offer->shm_socket, sizeof offer->shm_socket, "@yonder-%016" PRIx64 "%016" PRIx64, random[0],
                 random[1]);
    struct net_address address;
    net_local_address(offer->shm_socket, &address);
    if (path)
        remove_dead_socket(path, &address);
    /* Any user may connect to the socket, as to the port: a lane must prove its ticket either way. */
    mode_t mask = umask(0111);
    int fd = bind_and_listen((struct sockaddr *)&address.storage, address.size);
    umask(mask);
    if (fd < 0)
        log_error("cannot listen on \"%s\": %s. Choose another --shm-socket, or use --transport tcp.",
                  offer->shm_socket, strerror(-fd));
    return fd;
}

static void on_listener(evutil_socket_t listen_fd, short what, void *context);

/* Makes the listener's event fire for the next connection or, given a pause, only when that has passed. */
static void arm(struct listener *listener, const struct timeval *pause)
{
    event_del(listener->event);
    event_assign(listener->event, listener->server->connections.events, listener->fd, pause ? 0 : EV_READ | EV_PERSIST,
                 on_listener, listener);
    event_add(listener->event, pause);
}

static void on_listener(evutil_socket_t listen_fd, short what, void *context)
{
    struct listener *listener = context;
    struct connections *connections = &listener->server->connections;
    if (what & EV_TIMEOUT) {
        arm(listener, NULL);
        return;
    }
    struct net_address peer = {.size = sizeof peer.storage};
    int fd = accept4(listen_fd, (struct sockaddr *)&peer.storage, &peer.size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0)
        connections_add(connections, fd, (struct sockaddr *)&peer.storage, peer.size);
    else if ((errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) &&
             !connections_shed(connections))
        arm(listener, &(struct timeval){.tv_usec = ACCEPT_PAUSE_US});
}

static bool start_listener(struct server *server, struct listener *listener)
{
    listener->server = server;
    listener->event = event_new(server->connections.events, listener->fd, EV_READ | EV_PERSIST, on_listener, listener);
    return listener->event && event_add(listener->event, NULL) == 0;
}

static void stop_listener(struct listener *listener)
{
    if (listener->event)
        event_free(listener->event);
    if (listener->fd >= 0)
        close(listener->fd);
}

/* Reads the configuration again, and ends the sessions and workers of keys that are no longer in it. */
static void reload(struct server *server)
{
    struct server_config *config = server->config;
    if (!config->reload)
        return;
    struct counters *counters = &server->table.counters;
    counters->last_reload_failed = !config->reload(config);
    counters->reload_failures += counters->last_reload_failed;
    ending_revoke(&server->control);
    control_close(&server->control, &config->tenants);
    workers_revoke(server->connections.workers);
    lease_table_review(&server->table);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct server *server = context;
    if (number == SIGCHLD)
        workers_reap(server->connections.workers);
    else if (number == SIGHUP)
        reload(server);
    else if (event_base_loopbreak(server->connections.events) == 0)
        server->stop_signal = number;
}

static bool start_events(struct server *server)
{
    static const int handled[] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM};
    struct connections *connections = &server->connections;
    /* libevent's default clock ticks less often than the scheduler steps. */
    struct event_config *settings = event_config_new();
    if (!settings)
        return false;
    event_config_set_flag(settings, EVENT_BASE_FLAG_PRECISE_TIMER);
    connections->events = event_base_new_with_config(settings);
    event_config_free(settings);
    if (!connections->events || tls_init() < 0)
        return false;
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < sizeof handled / sizeof *handled; i++) {
        server->signals[i] = evsignal_new(connections->events, handled[i], on_signal, server);
        if (!server->signals[i] || event_add(server->signals[i], NULL) < 0)
            return false;
    }
    return start_listener(server, &server->network) && (server->local.fd < 0 || start_listener(server, &server->local));
}

static int refuse_to_start(void)
{
    log_error("cannot start the server: %m. Raise its limits on memory and open files.");
    return -ENOMEM;
}

static int start_services(struct server *server)
{
    uint64_t id;
    if (!start_events(server) || getentropy(&id, sizeof id) < 0)
        return refuse_to_start();
    struct control *control = &server->control;
    snprintf(control->id, sizeof control->id, "%016" PRIx64, id);
    control->events = server->connections.events;
    control->metering = metering_create(control->events, &server->table);
    if (!control->metering)
        return -EIO;
    control->workers = server->connections.workers = workers_create(control->events, server->config, &server->state);
    control->moves = moves_create(control->events, control->workers, ending_hand_over, control);
    return control->workers && control->moves && ending_start(control) ? 0 : refuse_to_start();
}

static int make_offer(struct server *server)
{
    const struct server_config *config = server->connections.config;
    struct admission_reply *offer = &server->connections.offer;
    offer->size = sizeof *offer;
    offer->transports =
        config->transport == TRANSPORT_AUTO ? 1U << TRANSPORT_TCP | 1U << TRANSPORT_SHM : 1U << config->transport;
    bool needs_rdma = config->transport == TRANSPORT_RDMA || option_text(OPTION_RDMA_DEVICE);
    if ((config->transport == TRANSPORT_AUTO || config->transport == TRANSPORT_RDMA)) {
        if (rdma_is_available(-1)) {
            offer->transports |= 1U << TRANSPORT_RDMA;
        } else if (needs_rdma) {
            log_error("found no RDMA port on this machine. %s, or use --transport tcp.", rdma_advice(-ENODEV));
            return -ENODEV;
        }
    }
    if (offer->transports & 1U << TRANSPORT_SHM) {
        server->local.fd = listen_locally(config->shm_socket, server->state.socket_name, offer);
        if (server->local.fd < 0)
            return server->local.fd;
    }
    return 0;
}

/* Raises the limit on descriptors as far as it goes, and returns how many may be spent on connections that have not
 * been admitted. */
static unsigned budget_connections(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    return files.rlim_max / 4 < MAX_CONNECTIONS ? (unsigned)files.rlim_max / 4 : MAX_CONNECTIONS;
}

int server_create(struct server_config *config, int listen_fd, int metrics_fd, struct server **out)
{
    struct server *server = malloc(sizeof *server);
    if (!server) {
        log_error("there is no memory left for a server. Free some and try again.");
        close(listen_fd);
        close(metrics_fd);
        return -ENOMEM;
    }
    *server = (struct server){
        .config = config,
        .table = {.config = config, .state = &server->state},
        .control.table = &server->table,
        .connections = {.config = config, .control = &server->control},
        .network.fd = listen_fd,
        .local.fd = -1,
    };
    TAILQ_INIT(&server->table.leases);
    TAILQ_INIT(&server->table.queue);
    server->connections.max_count = budget_connections();
    TAILQ_INIT(&server->connections.pending);
    int status = state_open(&server->state, config->state_folder, config->state_is_optional, &config->inventory);
    if (status == 0)
        status = make_offer(server);
    if (status == 0)
        status = start_services(server);
    if (status == 0 && metrics_fd >= 0) {
        server->metrics = metrics_serve(server->control.events, server->control.metering, metrics_fd);
        status = server->metrics ? 0 : refuse_to_start();
    } else if (metrics_fd >= 0) {
        close(metrics_fd);
    }
    if (status < 0) {
        server_destroy(server);
        return status;
    }
    server->table.drain = state_read_drain(&server->state);
    if (server->table.drain.is_on)
        log_warn("this server is still draining. End that with \"yonder drain --resume\".");
    /* Adoption comes last, because a server that fails to start kills the workers that it has. */
    adoption_run(&server->control);
    *out = server;
    return 0;
}

bool server_run(struct server *server)
{
    event_base_dispatch(server->connections.events);
    const struct lease *lease = TAILQ_FIRST(&server->table.leases);
    while (lease && lease->state != LEASE_ACTIVE)
        lease = TAILQ_NEXT(lease, entry);
    if (!lease || server->stop_signal != SIGTERM || server->state.folder < 0)
        return false;
    metering_record(server->control.metering);
    recorder_destroy(server->control.metering->recorder);
    workers_hand_over(server->control.workers);
    return true;
}

void server_destroy(struct server *server)
{
    struct connections *connections = &server->connections;
    if (server->local.fd >= 0 && connections->config->shm_socket)
        unlink(connections->config->shm_socket);
    stop_listener(&server->network);
    stop_listener(&server->local);
    if (server->metrics)
        evhttp_free(server->metrics);
    ending_stop(&server->control);
    server->table.drain.is_on = true; /* so that nothing in the queue is granted as the rest goes */
    control_close(&server->control, NULL);
    moves_destroy(server->control.moves);
    connections_close_all(connections);
    if (connections->workers)
        workers_destroy(connections->workers);
    metering_destroy(server->control.metering);
    for (size_t i = 0; i < sizeof server->signals / sizeof(struct event *); i++)
        if (server->signals[i])
            event_free(server->signals[i]);
    if (connections->events)
        event_base_free(connections->events);
    state_close(&server->state);
    reasons_fini(&server->table.reasons);
    free(server);
}
