/* TCP sockets on 127.0.0.1, for the baseline and the relay. */
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

#include "measure.h"

static inline struct sockaddr_in loopback_address(int port)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/* Accepted sockets inherit TCP_NODELAY. */
static inline int loopback_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    return fd;
}

static inline int loopback_listen(int *port)
{
    int fd = loopback_socket();
    struct sockaddr_in address = loopback_address(0);
    OK(bind(fd, (struct sockaddr *)&address, sizeof address));
    OK(listen(fd, 128));
    OK(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    *port = ntohs(address.sin_port);
    return fd;
}

static inline int loopback_connect(int port)
{
    int fd = loopback_socket();
    struct sockaddr_in address = loopback_address(port);
    OK(connect(fd, (struct sockaddr *)&address, sizeof address));
    return fd;
}

static inline bool loopback_send(int fd, const char *bytes, size_t size)
{
    for (ssize_t sent; size > 0; bytes += sent, size -= (size_t)sent) {
        sent = send(fd, bytes, size, MSG_NOSIGNAL);
        if (sent <= 0)
            return false;
    }
    return true;
}
