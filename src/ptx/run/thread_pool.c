#include "ptx/run/thread_pool.h"

#include "ptx/run/print.h"
#include "ptx/run/schedule.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_HELPERS_PER_RUN = 1023,
    IDLE_SECONDS = 10,
    MONITOR_MICROSECONDS = 20 * 1000,
    IDLE_CHECKS = 100,
    CLAIMS_PER_CORE = 16,
    MAX_BLOCKS_PER_CLAIM = 64,
    PAUSE_SIGNAL = SIGURG,
    PAUSE_NAP_NS = 20000,
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work, left;
    struct run *runs;
    unsigned spare; /* idle helpers, less those that runs have already asked for */
    bool monitored;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER, .left = PTHREAD_COND_INITIALIZER};

static bool start_thread(void *(*body)(void *))
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, PAUSE_SIGNAL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, body, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void fail_locked(struct run *run, CUresult result, const char *cause)
{
    if (run->result == CUDA_SUCCESS)
        run->result = ptx_error_set(run->error, result, "the kernel %.200s failed: %s.", run->name, cause);
    for (struct runner *runner = run->runners; runner; runner = runner->next)
        __atomic_store_n(&runner->block.stop, 1, __ATOMIC_RELAXED);
}

/* Claims blocks of the run and runs them, until none is left. Blocks start in order, so a block that waits for an
 * earlier one, as in CUB's scan, finds that it has started. */
static void take_blocks(struct runner *runner)
{
    struct run *run = runner->run;
    const u32 *grid = run->block.nctaid;
    for (;;) {
        uint64_t index = atomic_fetch_add(&run->next_block, run->blocks_per_claim);
        if (index >= run->block_count)
            return;
        for (uint64_t end = index + run->blocks_per_claim; index < end && index < run->block_count; index++) {
            runner->block.ctaid[0] = index % grid[0];
            runner->block.ctaid[1] = index / grid[0] % grid[1];
            runner->block.ctaid[2] = index / grid[0] / grid[1];
            runner->block.smid = index % run->block.nsmid;
            schedule_block(runner);
        }
    }
}

/* Works on the run until it has no blocks left. Releases the pool's lock meanwhile. */
static void join_locked(struct run *run, struct runner *runner)
{
    if (!runner)
        fail_locked(run, CUDA_ERROR_OUT_OF_MEMORY, "no memory is left for a thread to run it");
    if (!runner || run->result != CUDA_SUCCESS || run->next_block >= run->block_count)
        return;
    runner->block = run->block;
    runner->run = run;
    runner->thread = pthread_self();
    runner->next = run->runners;
    run->runners = runner;
    pthread_mutex_unlock(&pool.lock);
    CUresult result = runner_work(runner, take_blocks);
    host_flush_output(runner);
    pthread_mutex_lock(&pool.lock);
    struct runner **link = &run->runners;
    while (*link != runner)
        link = &(*link)->next;
    *link = runner->next;
    if (result != CUDA_SUCCESS)
        fail_locked(run, result, runner->cause.text);
}

static void *helper_main(void *unused)
{
    struct runner *runner = runner_get();
    pthread_mutex_lock(&pool.lock);
    for (bool timed_out = false;;) {
        struct run *run = pool.runs;
        while (run && !run->wanted)
            run = run->next;
        if (run) {
            run->wanted--;
            run->helpers++;
            join_locked(run, runner);
            pool.spare++;
            if (--run->helpers == 0)
                pthread_cond_broadcast(&pool.left);
        } else if (timed_out) {
            break;
        }
        struct timespec deadline = {.tv_sec = time(NULL) + IDLE_SECONDS};
        timed_out = !run && pthread_cond_timedwait(&pool.work, &pool.lock, &deadline) == ETIMEDOUT;
    }
    pool.spare--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

static bool want_helper_locked(struct run *run)
{
    if (pool.spare) {
        pool.spare--;
        pthread_cond_signal(&pool.work);
    } else if (!start_thread(helper_main)) {
        return false;
    }
    run->wanted++;
    return true;
}

static void add_thread(struct run *run)
{
    pthread_mutex_lock(&pool.lock);
    if (run->next_block < run->block_count && run->helpers + run->wanted < MAX_HELPERS_PER_RUN)
        want_helper_locked(run);
    pthread_mutex_unlock(&pool.lock);
}

static void check_abort_locked(struct run *run)
{
    if (run->launch->abort && *run->launch->abort)
        fail_locked(run, CUDA_ERROR_LAUNCH_FAILED, "it was aborted");
}

/* A kernel's loops test only their own block's `stop`. This thread polls each run's abort flag, and sets `stop` in its
 * blocks. It ends when nothing has run for a while. */
static void *monitor_main(void *unused)
{
    for (unsigned idle_checks = 0; idle_checks < IDLE_CHECKS;) {
        usleep(MONITOR_MICROSECONDS);
        pthread_mutex_lock(&pool.lock);
        for (struct run *run = pool.runs; run; run = run->next)
            check_abort_locked(run);
        idle_checks = pool.runs ? 0 : idle_checks + 1;
        pool.monitored = idle_checks < IDLE_CHECKS;
        pthread_mutex_unlock(&pool.lock);
    }
    return unused;
}

CUresult thread_pool_run(struct run *run)
{
    uint64_t threads = ptx_core_count();
    if (run->launch->cooperative && run->block_count > MAX_HELPERS_PER_RUN + 1)
        return ptx_error_set(run->error, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
                             "a cooperative launch may have %d blocks at most", MAX_HELPERS_PER_RUN + 1);
    if (threads > run->block_count || run->launch->cooperative)
        threads = run->block_count;
    uint64_t share = run->needs.polls ? 0 : run->block_count / (threads * CLAIMS_PER_CORE);
    run->blocks_per_claim = share < MAX_BLOCKS_PER_CLAIM ? share + 1 : MAX_BLOCKS_PER_CLAIM;
    run->add_thread = add_thread;
    struct runner *runner = runner_get();

    pthread_mutex_lock(&pool.lock);
    run->next = pool.runs;
    pool.runs = run;
    check_abort_locked(run);
    if (run->launch->abort && !pool.monitored)
        pool.monitored = start_thread(monitor_main);
    while (run->wanted + 1 < threads && want_helper_locked(run))
        continue;
    join_locked(run, runner);
    pool.spare += run->wanted;
    run->wanted = 0;
    while (run->helpers)
        pthread_cond_wait(&pool.left, &pool.lock);
    pool.spare += run->wanted; /* a helper whose block was spinning may have asked for more */
    struct run **link = &pool.runs;
    while (*link != run)
        link = &(*link)->next;
    *link = run->next;
    pthread_mutex_unlock(&pool.lock);
    return run->result;
}

/* ---- Pausing */

static atomic_bool pausing;
static atomic_uint paused;

static void on_pause(int signal)
{
    (void)signal;
    int saved = errno;
    paused++;
    while (pausing)
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NAP_NS}, NULL);
    paused--;
    errno = saved;
}

/* The pool's lock is held throughout a pause, so that no thread joins or leaves a run. */
void thread_pool_pause(void)
{
    pthread_mutex_lock(&pool.lock);
    sigaction(PAUSE_SIGNAL, &(struct sigaction){.sa_handler = on_pause, .sa_flags = SA_RESTART | SA_ONSTACK}, NULL);
    pausing = true;
    unsigned count = 0;
    for (struct run *run = pool.runs; run; run = run->next)
        for (struct runner *runner = run->runners; runner; runner = runner->next)
            count += pthread_kill(runner->thread, PAUSE_SIGNAL) == 0;
    while (paused < count)
        sched_yield();
}

void thread_pool_resume(void)
{
    pausing = false;
    while (paused)
        sched_yield();
    pthread_mutex_unlock(&pool.lock);
}
