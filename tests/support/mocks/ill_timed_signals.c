/* Preloaded, it gives the process SIGTERM at the worst moments for its temporary files. SIGNAL_AT lists them: "create"
 * and "rename" are just after those calls, and "unlink" is just before. With SIGNAL_THREAD set, a new thread takes the
 * signal, as a library's thread may. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static void *take_signal(void *unused)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    (void)raise(SIGTERM);
    return unused;
}

static void signal_at(const char *moment)
{
    const char *moments = getenv("SIGNAL_AT");
    pthread_t thread;
    if (!moments || !strstr(moments, moment))
        return;
    if (!getenv("SIGNAL_THREAD"))
        (void)raise(SIGTERM);
    else if (pthread_create(&thread, NULL, take_signal, NULL) == 0)
        pthread_join(thread, NULL);
}

int mkostemp(char *pattern, int flags)
{
    int fd = NEXT(mkostemp)(pattern, flags);
    signal_at("create");
    return fd;
}

int mkstemp(char *pattern)
{
    return mkostemp(pattern, 0);
}

int rename(const char *from, const char *to)
{
    int status = NEXT(rename)(from, to);
    signal_at("rename");
    return status;
}

int unlink(const char *path)
{
    signal_at("unlink");
    return NEXT(unlink)(path);
}
