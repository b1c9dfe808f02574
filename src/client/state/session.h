/* The process's session: its workers, one on each of the run's servers, and whether calls can be made. init.c starts
 * it. */
#pragma once

#include "client/state/remote.h"
#include "wire/call.h"

/* What every call returns once the link is lost. */
#define SESSION_LOST CUDA_ERROR_DEVICE_UNAVAILABLE

struct session {
    struct remote *remotes; /* after cuInit, only those with a device that the program sees */
    int driver_version;     /* the oldest among the servers */
    atomic_bool lost;
    bool forked; /* this is the child of a process that had called cuInit */
};

#define FOR_EACH_REMOTE(name) for (struct remote * (name) = session.remotes; (name); (name) = (name)->next)

extern struct session session;

/* From a successful cuInit until the link is lost or the process is the child of a fork. */
extern atomic_bool session_ready;

/* The error for a call while the session is not ready. */
CUresult session_refusal(void);

/* Ends the whole session, with a message that gives the server and the cause, a negative errno. */
void session_lose(const struct remote *remote, int cause);

/* The same with a message of the caller's. */
__attribute__((format(printf, 1, 2))) void session_abort(const char *format, ...);

static inline bool session_has_several(void)
{
    return session.remotes->next != NULL;
}

/* The worker whose devices' memory alone can be at the address, or null. */
static inline struct remote *session_owner(uint64_t address)
{
    struct remote *remote = session.remotes;
    while (remote && address - remote->window.start >= remote->window.size &&
           address - remote->pool_zone.start >= remote->pool_zone.size)
        remote = remote->next;
    return remote;
}
