#include "client/state/thread.h"

#include <pthread.h>

_Thread_local struct thread this_thread;

static pthread_key_t key;

static void thread_end(void *value)
{
    struct thread *self = value;

    buffer_reset(&self->pushed, 0);

    buffer_reset(&self->frame, 0);
    buffer_reset(&self->packed, 0);
    self->registered = false;
}

static void create_key(void)
{
    pthread_key_create(&key, thread_end);
}

void thread_register(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (this_thread.registered)
        return;
    pthread_once(&once, create_key);
    this_thread.registered = pthread_setspecific(key, &this_thread) == 0;
}
