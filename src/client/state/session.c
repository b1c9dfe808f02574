#include "client/state/session.h"

#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

struct session session;
atomic_bool session_ready;

CUresult session_refusal(void)
{
    return session.lost && !session.forked ? SESSION_LOST : CUDA_ERROR_NOT_INITIALIZED;
}

void session_abort(const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    /* The message is logged before any call fails, because the program may exit at the first error. */
    static pthread_mutex_t losing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&losing);
    if (!session.lost)
        log_error("%s", cause);
    session.lost = true;
    session_ready = false;
    pthread_mutex_unlock(&losing);
    FOR_EACH_REMOTE (each)
        lane_shutdown(each->command);
}

void session_lose(const struct remote *remote, int cause)
{
    char reason[LINK_REASON_SIZE];
    if (!session.lost && link_ask_reason(remote->link, cause, reason))
        session_abort("%s. CUDA calls fail from here on.", reason);
    else
        session_abort("lost the link to %s (%s), so CUDA calls fail from here on. See that server's log.",
                      link_server_name(remote->link), strerror(-cause));
}
