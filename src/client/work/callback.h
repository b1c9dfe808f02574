/* Runs the program's host functions, one at a time, on a thread of ours. The worker knows each by a token only. */
#pragma once

#include "client/rpc/call.h"

struct callback {
    void *function, *data;
    CUstream stream;
    enum { CALLBACK_ONCE, CALLBACK_WITH_STATUS, CALLBACK_NODE, CALLBACK_DESTRUCTOR } form;
};

OBJECT_STATE(callback_state, struct callback)

static inline struct callback *callback_find(uint64_t token)
{
    return callback_state(object_find((void *)token, KIND_CALLBACK));
}

/* Returns its token, or 0 for lack of memory. */
uint64_t callback_create(struct callback callback);

/* Has the function run once, when `callback.stream` gets to it. */
CUresult callback_launch(struct callback callback, enum call_mode mode);

/* The token for a host node, or 0 for lack of memory. Equal nodes share theirs. */
uint64_t callback_for_node(CUhostFn function, void *data);

/* Whether any graph may call the host. */
bool callback_nodes_exist(void);

/* Whether a stream has a host function still to run. */
bool callback_is_due(void);

/* Queues a host function that a worker has asked for. The worker holds its stream until the client sends the ticket
 * back. Returns false for a token that is not known. */
bool callback_enqueue(struct remote *remote, uint64_t token, uint32_t ticket, CUresult status);
