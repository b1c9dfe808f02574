/* The process's session with its workers, one on each of the run's servers: its start, its loss, and what a fork does
 * to it. */
#pragma once

#include "base/spans.h"
#include "link/link.h"
#include "wire/call.h"

/* What every call returns once the link is lost. */
#define SESSION_LOST CUDA_ERROR_DEVICE_UNAVAILABLE

/* Each can be turned off with YONDER_DISABLE, and is counted in the statistics. */
enum shortcut {
    SHORTCUT_POSTED,  /* calls return before the worker has run them */
    SHORTCUT_CACHE,   /* answers are remembered */
    SHORTCUT_IDLE,    /* waits and queries are answered from pushed completions */
    SHORTCUT_EARLY,   /* pinned sources are read before their stream reaches the copy */
    SHORTCUT_STAGING, /* pinned memory is not mirrored until the device may see its address */
    SHORTCUT_SHARING, /* over shared memory, pinned memory is the same memory at both ends */
    SHORTCUT_AHEAD,   /* a host function is called as soon as the work before it is seen to be done */
    SHORTCUT_COUNT,
};

extern const char *const shortcut_names[SHORTCUT_COUNT];

/* A worker, and the link to it. */
struct remote {
    unsigned place; /* among the run's servers; the index of what other modules keep for it */
    struct link *link;
    struct lane *command, *side;
    struct span window, pool_zone; /* the second is empty if the program had those addresses first */
    struct remote *next;
};

struct session {
    struct remote *remotes; /* after cuInit, only those with a device that the program sees */
    int driver_version;     /* the oldest */
    unsigned disabled;      /* a bit for each shortcut */
    atomic_bool lost;
};

#define FOR_EACH_REMOTE(name) for (struct remote * (name) = session.remotes; (name); (name) = (name)->next)

extern struct session session;

/* From a successful cuInit until the link is lost or the process is the child of a fork. */
extern atomic_bool session_ready;

/* The error for a call while the session is not ready. */
CUresult session_refusal(void);

/* Connects if need be, for the calls that CUDA allows before cuInit. */
CUresult session_open(void);

/* Ends the whole session, with a message that gives the server and the cause, a negative errno. */
void session_lose(const struct remote *remote, int cause);

/* Sends a frame on the side lane. */
void session_send_aside(const struct remote *remote, unsigned type, uint64_t subject, const void *bytes, size_t size);

static inline bool session_has_several(void)
{
    return session.remotes->next != NULL;
}

static inline bool session_allows(enum shortcut shortcut)
{
    return !(session.disabled >> shortcut & 1);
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
