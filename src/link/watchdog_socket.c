#include "link/watchdog_socket.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>
#include <unistd.h>

#define NAME_PREFIX "@yonder-watchdog-"

/* Every local user can list abstract names, so the name is a one-way function of the token. */
static int find_address(const uint8_t *token, struct net_address *out)
{
    uint8_t digest[PROTOCOL_PROOF_SIZE];
    char name[sizeof NAME_PREFIX + 2 * sizeof digest] = NAME_PREFIX;
    if (!protocol_prove(token, PROTOCOL_TOKEN_SIZE, "watchdog", strlen("watchdog"), digest))
        return -ENOMEM;
    OPENSSL_buf2hexstr_ex(name + strlen(NAME_PREFIX), 2 * sizeof digest + 1, NULL, digest, sizeof digest, '\0');
    return net_local_address(name, out);
}

int watchdog_socket_listen(const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    struct net_address address;
    int status = find_address(token, &address);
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

int watchdog_socket_register(const uint8_t token[PROTOCOL_TOKEN_SIZE], const uint8_t ticket[PROTOCOL_TICKET_SIZE],
                             atomic_int *fd)
{
    struct watchdog_registration registration;
    memcpy(registration.ticket, ticket, sizeof registration.ticket);
    if (!protocol_prove(token, PROTOCOL_TOKEN_SIZE, ticket, PROTOCOL_TICKET_SIZE, registration.proof))
        return -ENOMEM;
    struct net_address address;
    int status = find_address(token, &address);
    if (status < 0 || (status = net_connect_at(&address, 0, fd)) < 0)
        return status;
    return send(*fd, &registration, sizeof registration, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

bool watchdog_registration_is_signed(const struct watchdog_registration *registration,
                                     const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    uint8_t proof[PROTOCOL_PROOF_SIZE];
    return protocol_prove(token, PROTOCOL_TOKEN_SIZE, registration->ticket, sizeof registration->ticket, proof) &&
           CRYPTO_memcmp(proof, registration->proof, sizeof proof) == 0;
}
