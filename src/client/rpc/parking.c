#include "client/rpc/parking.h"

#include "base/pace.h"

#include <sys/stat.h>

static atomic_int parked;
static atomic_bool held;
static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int depth; /* nested waits of this thread; -1 while a thread of ours runs the program's code */

static int level(void)
{
    return depth + pace_is_own_thread();
}

void parking_enter(void)
{
    parked += level() == 0;
    depth++;
}

/* Pairs with parking_hold_if_alone: either that sees this thread gone, or this sees `held`. */
void parking_leave(void)
{
    depth--;
    if (level() != 0)
        return;
    parked--;
    if (held) {
        pthread_mutex_lock(&holding);
        pthread_mutex_unlock(&holding);
    }
}

/* The link count of /proc/self/task is the number of threads plus 2. The client's own threads are subtracted. Their
 * starts are read before that count and their ends after it, so one that starts or ends meanwhile is taken for a thread
 * of the program, which errs on the safe side. */
bool parking_hold_if_alone(void)
{
    pthread_mutex_lock(&holding);
    held = true;
    long excused = parked + (level() == 0);
    unsigned begun = pace_threads_begun;
    struct stat threads;
    bool alone = stat("/proc/self/task", &threads) == 0 && threads.st_nlink > 2 &&
                 (long)threads.st_nlink - 2 <= excused + (int)(begun - pace_threads_ended);
    if (!alone)
        parking_release();
    return alone;
}

void parking_release(void)
{
    held = false;
    pthread_mutex_unlock(&holding);
}
