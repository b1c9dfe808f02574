/* How a worker gets its account: the server sends it with the worker's client. */
#pragma once

#include "link/link.h"

/* Calls link_listener_open, attaches this process to the lease's account, and has the lanes count their bytes there. */
int account_open_listener(int control_fd, struct link_grant *grant, struct link_listener **out);
