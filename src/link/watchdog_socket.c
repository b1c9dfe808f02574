#include "link/watchdog_socket.h"

#include "link/tls/tls.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME_PREFIX "@yonder-watchdog-"

/* A server gives a lease 256 workers. The limit keeps one lease from using up the descriptors of a watchdog of many. */
enum { MOST_LINKS = 1024, RETRY_US = 250000, LOCATE_US = 5000000 };

/* All that a process ever sends. Any local user can connect, so it proves that it knows the lease's token. */
struct watchdog_registration {
    uint8_t ticket[PROTOCOL_TICKET_SIZE];
    uint8_t proof[PROTOCOL_PROOF_SIZE];
};

/* One link of one process. */
struct watched_link {
    int fd; /* -1 once the process has ended; the entry then stays until the server has been told */
    bool registered;
    struct watchdog_registration registration;
};

/* Every local user can list abstract names, so the name is a one-way function of the token. */
static int find_address(const uint8_t *token, const char *purpose, struct net_address *out)
{
    uint8_t digest[PROTOCOL_PROOF_SIZE];
    char name[sizeof NAME_PREFIX + 2 * sizeof digest] = NAME_PREFIX;
    if (tls_init() < 0 || !protocol_prove(token, PROTOCOL_TOKEN_SIZE, purpose, strlen(purpose), digest))
        return -ENOMEM;
    OPENSSL_buf2hexstr_ex(name + strlen(NAME_PREFIX), 2 * sizeof digest + 1, NULL, digest, sizeof digest, '\0');
    return net_local_address(name, out);
}

static int listen_for(const uint8_t *token, const char *purpose)
{
    struct net_address address;
    int status = find_address(token, purpose, &address);
    if (status < 0)
        return status;
    int fd = net_keep_clear(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address.storage, address.size) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    status = -errno;
    if (fd >= 0)
        close(fd);
    return status;
}

int watchdog_socket_listen(const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    return listen_for(token, "watchdog");
}

/* ---- Where a moved lease is. Nobody can know this socket's name before the watchdog has taken it. */

int watchdog_socket_open_locator(const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    return listen_for(token, "locator");
}

void watchdog_socket_tell_location(int locator, const struct net_name *server)
{
    int fd = accept4(locator, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return;
    send(fd, server->text, sizeof server->text, MSG_DONTWAIT | MSG_NOSIGNAL);
    close(fd);
}

bool watchdog_socket_locate(struct server_entry *lease)
{
    struct net_address address;
    int fd = find_address(lease->lease, "locator", &address) == 0 ? net_connect(&address, 0) : -1;
    if (fd < 0)
        return false;
    char text[sizeof lease->name.text + 1] = "";
    struct net_name name;
    bool is_told =
        net_receive_by(fd, text, sizeof text - 1, deadline_in(LOCATE_US)) == 0 && net_parse_name(text, &name) == 0;
    close(fd);
    if (is_told)
        lease->name = name;
    return is_told;
}

/* ---- Links */

int watchdog_socket_register(const struct server_entry *lease, const uint8_t ticket[PROTOCOL_TICKET_SIZE],
                             atomic_int *fd)
{
    struct watchdog_registration registration;
    memcpy(registration.ticket, ticket, sizeof registration.ticket);
    if (!protocol_prove(lease->lease, PROTOCOL_TOKEN_SIZE, ticket, PROTOCOL_TICKET_SIZE, registration.proof))
        return -ENOMEM;
    struct net_address address;
    int status = *lease->watchdog ? net_local_address(lease->watchdog, &address)
                                  : find_address(lease->lease, "watchdog", &address);
    if (status < 0 || (status = net_connect_at(&address, 0, fd)) < 0)
        return status;
    return send(*fd, &registration, sizeof registration, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static bool is_signed(const struct watchdog_registration *registration, const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    uint8_t proof[PROTOCOL_PROOF_SIZE];
    return protocol_prove(token, PROTOCOL_TOKEN_SIZE, registration->ticket, sizeof registration->ticket, proof) &&
           CRYPTO_memcmp(proof, registration->proof, sizeof proof) == 0;
}

/* A registration is sent with one call on a local socket, so it arrives whole. Anything else ends the connection. */
static void hear_link(const struct watchdog_links *links, struct watched_link *link)
{
    struct watchdog_registration message;
    ssize_t got = recv(link->fd, &message, sizeof message, MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN)
        return;
    if (!link->registered && got == sizeof message && is_signed(&message, links->token)) {
        link->registration = message;
        link->registered = true;
        return;
    }
    close(link->fd);
    link->fd = -1;
}

static void accept_link(struct watchdog_links *links)
{
    struct watched_link *all =
        links->count < MOST_LINKS ? reallocarray(links->all, links->count + 1, sizeof *all) : NULL;
    if (all)
        links->all = all;
    int fd = all ? accept4(links->listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (fd < 0) {
        pace_sleep(RETRY_US); /* there is no room for it, and the listener stays readable */
        return;
    }
    all[links->count] = (struct watched_link){.fd = fd};
    hear_link(links, &all[links->count++]);
}

void watchdog_links_await(struct watchdog_links *links, struct pollfd *watches, size_t count, int timeout_ms)
{
    size_t total = links->count + 1 + count;
    struct pollfd *all = calloc(total, sizeof *all);
    if (!all) {
        poll(watches, count, RETRY_US / 1000);
        return;
    }
    for (size_t i = 0; i <= links->count; i++)
        all[i] = (struct pollfd){.fd = i < links->count ? links->all[i].fd : links->listener, .events = POLLIN};
    memcpy(all + total - count, watches, count * sizeof *watches);
    if (poll(all, total, timeout_ms) < 0 && errno != EINTR)
        pace_sleep(RETRY_US);
    memcpy(watches, all + total - count, count * sizeof *watches);
    for (size_t i = 0; i < links->count; i++)
        if (all[i].revents)
            hear_link(links, &links->all[i]);
    if (all[links->count].revents)
        accept_link(links);
    free(all);
}

bool watchdog_links_report(struct watchdog_links *links, bool (*tell)(void *context, const uint8_t *ticket),
                           void *context)
{
    bool reached = true;
    for (size_t i = links->count; reached && i-- > 0;) {
        struct watched_link *link = &links->all[i];
        if (link->fd < 0 && (!link->registered || (reached = tell(context, link->registration.ticket))))
            *link = links->all[--links->count];
    }
    return reached;
}

bool watchdog_links_any_alive(const struct watchdog_links *links)
{
    for (size_t i = 0; i < links->count; i++)
        if (links->all[i].registered && links->all[i].fd >= 0)
            return true;
    return false;
}

void watchdog_links_close(struct watchdog_links *links)
{
    for (size_t i = 0; i < links->count; i++)
        if (links->all[i].fd >= 0)
            close(links->all[i].fd);
    if (links->listener >= 0)
        close(links->listener);
    free(links->all);
    *links = (struct watchdog_links){.listener = -1};
}
