#include "base/pace.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum { ROOMY = 4, CROWDED_BUDGET_US = 50, YIELD_AFTER_US = 30, SHORTEST_NAP_US = 20, LONGEST_NAP_US = 1000 };

static struct timespec to_timespec(int64_t microseconds)
{
    return (struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000};
}

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t pace_now_us(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

double pace_wall_clock(void)
{
    return (double)read_clock(CLOCK_REALTIME) / 1e6;
}

int64_t pace_worked_us(void)
{
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

void pace_sleep(int64_t microseconds)
{
    struct timespec time = to_timespec(microseconds);
    nanosleep(&time, NULL);
}

int pace_processors(void)
{
    static atomic_int known;
    if (!known) {
        cpu_set_t allowed;
        known = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    }
    return known;
}

bool pace_spin(int64_t since_us, int64_t budget_us)
{
    int64_t waited = pace_now_us() - since_us;
    bool crowded = pace_processors() < ROOMY;
    if (waited >= budget_us || (crowded && waited >= CROWDED_BUDGET_US))
        return false;
    if (waited >= YIELD_AFTER_US && !crowded)
        sched_yield();
    else
        __builtin_ia32_pause();
    return true;
}

int64_t pace_nap_us(int64_t since_us)
{
    int64_t nap = (pace_now_us() - since_us) / 256;
    return nap < SHORTEST_NAP_US ? SHORTEST_NAP_US : nap > LONGEST_NAP_US ? LONGEST_NAP_US : nap;
}

/* Null before glibc 2.30, where a wait can only be timed by the wall clock, and so lasts longer if that is set back. */
// NOLINTNEXTLINE(readability-redundant-declaration)
__attribute__((weak, visibility("default"))) int pthread_cond_clockwait(pthread_cond_t *, pthread_mutex_t *, clockid_t,
                                                                        const struct timespec *);

void pace_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t timeout_us)
{
    clockid_t clock = pthread_cond_clockwait ? CLOCK_MONOTONIC : CLOCK_REALTIME;
    struct timespec deadline = to_timespec(read_clock(clock) + timeout_us);
    if (pthread_cond_clockwait)
        pthread_cond_clockwait(condition, mutex, clock, &deadline);
    else
        pthread_cond_timedwait(condition, mutex, &deadline);
}

/* ---- Threads */

atomic_uint pace_threads_begun, pace_threads_ended;

static _Thread_local bool own_thread;

struct start {
    void *(*body)(void *);
    void *argument;
};

static void *thread_main(void *argument)
{
    struct start start = *(struct start *)argument;
    free(argument);
    own_thread = true;
    pace_threads_begun++;
    start.body(start.argument);
    pace_threads_ended++;
    return NULL;
}

static void forget_threads(void)
{
    pace_threads_ended = pace_threads_begun - own_thread;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}

int pace_start_thread(const char *name, void *(*body)(void *), void *argument)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    struct start *start = malloc(sizeof *start);
    if (!start)
        return -ENOMEM;
    *start = (struct start){body, argument};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, thread_main, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        free(start);
        return -error;
    }
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    return 0;
}

bool pace_is_own_thread(void)
{
    return own_thread;
}
