/* Lends a memfd to any process that shows its voucher, over a local socket. Processes in different sandboxes cannot
 * reach each other's files under /proc. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct voucher {
    uint64_t lender; /* names the socket */
    int64_t fd;
    uint64_t inode; /* tells the file from a later one with its descriptor */
    uint8_t proof[16];
};

/* The voucher is good for as long as `fd` is open. Call it with the driver's lock. */
bool lending_offer(int fd, struct voucher *out);

/* Returns a descriptor, or -1. */
int lending_redeem(const struct voucher *voucher);
