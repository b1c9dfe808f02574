/* Makes a call on a worker, at the cost that its class allows. The generated functions remote_NAME(...) and
 * remote_NAME_with(OPTIONS(...), ...) end here. Nothing on this path makes another call, so it can use the thread's one
 * buffer; memory/submit.h does whatever must come first. */
#pragma once

#include "client/state/object.h"
#include "client/state/stream.h"

enum call_mode {
    MODE_BY_CLASS,
    MODE_POST, /* the caller has checked what the driver would; it still waits if a handle is in doubt */
    MODE_WAIT, /* neither post it nor answer it from the cache */
};

/* How a hand-written function overrules the call's class. Zeros overrule nothing. */
struct call_options {
    struct remote *server; /* null for the one that its arguments belong to */
    enum call_mode mode;
    bool wait_follows; /* if it is posted, leave the sending to the wait that the caller makes next */
    bool handle_given; /* the handle to be created is already in its output */
    bool internal;     /* the program did not ask for it, so the thread's capture mode does not apply */
    bool keep_handle;  /* the handle that it ends lives on in another worker */
};

#define OPTIONS(...) ((struct call_options){__VA_ARGS__})

/* The error that any call by this thread would get now, if there is one. */
CUresult call_check(void);

/* A call that has run out of device memory is made once more, if `reclaim` says that it has released some. */
void call_set_reclaimer(bool (*reclaim)(void));

CUresult call_remote(const struct wire_call *call, struct call_options options, uint64_t *arguments);

/* Posts a ydSettle, unless the stream's worker has been sent more than `work` calls that are work, or the call would
 * have to wait. */
bool call_post_settle(const struct stream *stream, uint64_t work);

/* For calls whose acceptance depends on part of their arguments only: the first with a given key waits, and if the
 * driver accepts it, later ones are posted. call_learn returns `result`. */
enum call_mode call_mode_for(uint64_t key);
CUresult call_learn(uint64_t key, enum call_mode mode, CUresult result);
