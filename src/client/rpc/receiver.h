/* Takes in what a worker sends on the command lane: replies, completions, data and callbacks, in one order. A thread
 * that waits reads the lane itself; a thread of ours reads it when none does. */
#pragma once

#include "client/state/remote.h"
#include "wire/call.h"
#include "wire/frame.h"

/* A reply that a thread is waiting for. */
struct reply {
    uint64_t tag;
    struct buffer *outputs;
    CUresult result;
    atomic_bool arrived;
    struct reply *next;
};

/* Handles a message of one type, in whichever thread is reading, and must not wait for another message. Returns false
 * if the message is malformed. */
typedef bool message_handler(struct remote *remote, const struct frame *frame);

/* `handlers` has an entry, which may be null, for each of `count` types. Replies are handled here. */
void receiver_set_handlers(message_handler *const *handlers, size_t count);

/* Starts the thread that reads when no other does. */

int receiver_start(struct remote *remote);

/* Gives the reply its tag. It must then be awaited. */
void receiver_expect(struct remote *remote, struct reply *reply);
CUresult receiver_await(struct remote *remote, struct reply *reply);

/* Blocks until `done`, which only that worker's messages can make true. Returns false if the session was lost first. */
bool receiver_wait(struct remote *remote, bool (*done)(void *argument), void *argument);

/* Blocks until this many frames have been taken in. */
bool receiver_wait_for_count(struct remote *remote, uint64_t count);

/* Takes in what has arrived from any worker. */
void receiver_poll(void);

/* Call it after storing a streamed block. Messages may have been waiting for its transfer to end. */
void receiver_resume(struct remote *remote);
