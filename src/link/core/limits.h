/* The limits of the protocol that code outside the link sizes its tables by. */
#pragma once

enum {
    LINK_MAX_SERVERS = 16, /* that one process can use at once */
    LINK_MAX_DEVICES = 32, /* that it can have on each */
};
