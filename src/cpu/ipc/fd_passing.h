/* Passes a memory file to any process that presents its token, over an abstract Unix socket. Opening the file under
 * /proc would not do, because sandboxed workers cannot reach each other's files there. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct fd_token {
    uint64_t socket_id; /* in the name of the owner's socket */
    int64_t fd;
    uint64_t inode; /* tells the file from a later one that gets the same descriptor number */
    /* An HMAC of the fields above with the owner's secret, so that no process can ask for a file that was not
     * offered. */
    uint8_t signature[16];
};

/* Makes a token, which is valid for as long as `fd` stays open. The first call starts the thread that serves them. Call
 * it with the driver's lock. */
bool fd_offer(int fd, struct fd_token *out);

/* Gets the file from the process that offered it. Returns a descriptor, or -1. */
int fd_receive(const struct fd_token *token);
