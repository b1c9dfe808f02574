/* Preloaded, it ends a process that forks while it has several threads. The child of such a fork hangs if it needs a
 * lock that another thread held, which happens too seldom to test for. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static void check_threads(void)
{
    /* The folder has two links, and one more for each thread. */
    struct stat threads;
    if (stat("/proc/self/task", &threads) < 0 || threads.st_nlink > 3) {
        fputs("a process with several threads has forked\n", stderr);
        abort();
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(check_threads, NULL, NULL);
}
