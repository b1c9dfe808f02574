#include "client/state/remote.h"

void remote_init(struct remote *remote, unsigned index)
{
    *remote = (struct remote){
        .index = index,
        .calls = {.sending = PTHREAD_MUTEX_INITIALIZER, .appending = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP},
        .replies = {.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .changed = PTHREAD_COND_INITIALIZER},
        .staying = PTHREAD_RWLOCK_INITIALIZER,
        .side_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    sem_init(&remote->calls.alarm, 0, 0);
}
