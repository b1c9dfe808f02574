/* What this machine allows the client for host memory that kernels see; see docs/host-memory.md. */
#include "cli/commands/doctor.h"
#include "mirror/pause.h"
#include "mirror/userfault.h"

#include <pthread.h>

static void *wait_for(void *mutex)
{
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    return NULL;
}

static int try_pause(void)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    int error = -pthread_create(&thread, NULL, wait_for, &mutex), started = !error;
    if (started && !(error = pause_begin()))
        pause_end();
    pthread_mutex_unlock(&mutex);
    if (started)
        pthread_join(thread, NULL);
    return error;
}

void doctor_check_host_memory(void)
{
    static const char *const costs[] = {
        [USERFAULT_NONE] = "no userfaultfd of Linux 6.7, so each launch compares all host memory that kernels see, at "
                           "about 0.1 s a GiB. Only programs with much of it notice",
        [USERFAULT_TRACKING] = "writes are tracked. Managed memory is mirrored in full; with "
                               "vm.unprivileged_userfaultfd=1, only what the program touches would be",
        [USERFAULT_PAGING] = "writes are tracked, and managed memory comes on demand",
    };
    doctor_say(FINDING_OK, "memory", "%s", costs[userfault_level()]);
    int error = try_pause();
    if (error)
        doctor_say(FINDING_WARNING, "memory",
                   "ptrace is denied (%s), so a thread that polls host memory may see a flag before its data. Allow "
                   "it: kernel.yama.ptrace_scope must be 0 or 1.",
                   strerror(-error));
}
