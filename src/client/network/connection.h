/* The client's ends of NCCL's connections; see wire/network.h. The worker moves their messages. The client only posts
 * them, and keeps each connection's flags the same at both ends.
 *
 * A server's connections share its network lane, so that nothing of theirs waits behind calls, copies or updates of
 * mirrored memory. A thread reads that lane, and polls for the flags that NCCL's proxy writes. */
#pragma once

#include "client/state/remote.h"
#include "link/direct.h"
#include "wire/call.h"
#include "wire/network.h"

struct connection;

/* The first gives what the sender needs to connect. After a failure they return null, and `outcome` says why. */
struct connection *connection_listen(struct remote *remote, struct direct_pass *pass, struct direct_outcome *outcome);
struct connection *connection_connect(struct remote *remote, const struct direct_pass *pass,
                                      struct direct_outcome *outcome);

void connection_close(struct connection *connection);

/* The functions below that return an int give a negative errno once the connection has failed: -ENOLINK if that is
 * because this process has lost its own worker. */

/* Returns 1 once the sender has connected, and 0 until then. */
int connection_is_accepted(struct connection *connection);

/* As ydAttachMemory. The memory must be detached; see memory/coherence.h. */
int connection_attach(struct connection *connection, struct span span, unsigned use);

/* Has the worker send the span as the next message, or receive that there. Returns 1 and the message's number, or 0 if
 * too many are unfinished. Fails with -EFAULT, and nothing else changes, if the span lies in no buffer. */
int connection_post(struct connection *connection, struct span span, uint32_t *number);

/* Returns 1 and the message's size, which finishes it, or 0 if it is not done yet. */
int connection_test(struct connection *connection, uint32_t number, uint32_t *size);

/* Sees to it that work submitted next finds what the host has written to flags. */
CUresult connections_prepare(void);

/* For memory that is about to be freed: ends the connections that use it. */
void connections_drop_memory(struct span span);
