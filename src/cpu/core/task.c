#include "cpu/core/task.h"

#include "base/log.h"
#include "cpu/core/context.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>

enum {
    MAX_CONCURRENT = 32, /* running tasks; a GPU has this many hardware queues */
    IDLE_SECONDS = 10,
};

/* One task waiting for another. It is stored in the later task, and linked into the earlier task's `successors`. */
struct dependency {
    struct task *later;
    struct dependency *next;
};

struct task {
    unsigned references;
    bool done, awaited;
    size_t blockers;
    uint64_t finished_ns;
    CUcontext context;
    struct work *work;
    struct dependency *successors;
    STAILQ_ENTRY(task) in_queue;
    struct dependency dependencies[];
};

STAILQ_HEAD(task_queue, task);

/* The driver's lock guards all of these, and the two conditions wait on it. */
static struct task_queue unblocked = STAILQ_HEAD_INITIALIZER(unblocked); /* their dependencies have finished */
static struct task_queue runnable = STAILQ_HEAD_INITIALIZER(runnable);   /* they wait for a thread to run them */
static size_t runnable_count, pending_count;
static size_t free_threads; /* asleep, or about to look at `runnable` */
static size_t busy_threads;
static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;
static pthread_cond_t task_finished = PTHREAD_COND_INITIALIZER;

void *work_create(size_t size, const struct work_class *class, CUgraphNodeType type)
{
    static const struct work_class nothing;
    struct work *work = calloc(1, size);
    if (work) {
        work->references = 1;
        work->class = class ? class : &nothing;
        work->params.type = type;
    }
    return work;
}

struct work *work_retain(struct work *work)
{
    if (work)
        work->references++;
    return work;
}

void work_release(struct work *work)
{
    if (!work || --work->references)
        return;
    if (work->class->fini)
        work->class->fini(work);
    free(work);
}

static CUresult run_host(struct work *work, CUcontext context)
{
    (void)context;
    work->params.host.fn(work->params.host.userData);
    return CUDA_SUCCESS;
}

CUresult host_work_create(CUhostFn function, void *data, struct work **work)
{
    static const struct work_class class = {.run = run_host, .only_waits = true};
    REQUIRE(function);
    *work = work_create(sizeof **work, &class, CU_GRAPH_NODE_TYPE_HOST);
    if (!*work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*work)->params.host = (CUDA_HOST_NODE_PARAMS_v2){.fn = function, .userData = data};
    return CUDA_SUCCESS;
}

static void finish(struct task *task)
{
    task->done = true;
    pending_count--;
    task->finished_ns = driver_now_ns();
    for (struct dependency *dependency = task->successors; dependency; dependency = dependency->next)
        if (--dependency->later->blockers == 0)
            STAILQ_INSERT_TAIL(&unblocked, dependency->later, in_queue);
    if (task->awaited)
        pthread_cond_broadcast(&task_finished);
    work_release(task->work);
    task_release(task);
}

/* After a sticky error a context's work is dropped, as on a GPU. */
static bool may_run(const struct task *task)
{
    const struct work_class *class = task->work->class;
    if (!task->context || class->runs_after_errors)
        return true;
    if (class->check && !task->context->error)
        context_fail(task->context, class->check(task->work));
    return !task->context->error;
}

static bool needs_thread(const struct task *task)
{
    if (!task->work || !may_run(task))
        return false;
    const struct work_class *class = task->work->class;
    return !(class->try_run && class->try_run(task->work)) && class->run;
}

static void *thread_main(void *unused);

static int start_thread(void)
{
    /* The thread blocks every signal but those that a running kernel can cause, so that signals sent to the process go
     * to the process's own threads. */
    static const int wanted[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGURG};
    sigset_t blocked, saved;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        sigdelset(&blocked, wanted[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, thread_main, NULL);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (!error) {
        pthread_setname_np(thread, "yonder-stream");
        pthread_detach(thread);
        free_threads++;
    }
    return error;
}

static struct task *pop_runnable(void)
{
    struct task *task = STAILQ_FIRST(&runnable);
    STAILQ_REMOVE_HEAD(&runnable, in_queue);
    runnable_count--;
    return task;
}

/* Finishes the unblocked tasks that need no thread, and wakes or starts threads for the rest. `claimed`, 0 or 1, is how
 * many of them the calling thread will run itself. */
static void dispatch(size_t claimed)
{
    while (!STAILQ_EMPTY(&unblocked)) {
        struct task *task = STAILQ_FIRST(&unblocked);
        STAILQ_REMOVE_HEAD(&unblocked, in_queue);
        if (!needs_thread(task)) {
            finish(task);
            continue;
        }
        STAILQ_INSERT_TAIL(&runnable, task, in_queue);
        if (++runnable_count > claimed)
            pthread_cond_signal(&work_arrived);
    }
    /* Start at most one thread. It calls this function when it takes a task, and so starts the next if one is still
     * needed. */
    if (runnable_count && !free_threads && busy_threads < MAX_CONCURRENT) {
        int error = start_thread();
        while (error && !busy_threads && runnable_count) {
            log_error("the CPU device cannot start a thread: %s. Raise the limit on processes.", strerror(error));
            struct task *task = pop_runnable();
            if (task->context)
                context_fail(task->context, CUDA_ERROR_OPERATING_SYSTEM);
            finish(task);
        }
    }
}

static void run(struct task *task)
{
    const struct work_class *class = task->work->class;
    free_threads--;
    busy_threads += !class->only_waits;
    dispatch(0);
    if (may_run(task)) {
        pthread_mutex_unlock(&driver_lock);
        CUresult result = class->run(task->work, task->context);
        pthread_mutex_lock(&driver_lock);
        if (task->context)
            context_fail(task->context, result);
    }
    busy_threads -= !class->only_waits;
    free_threads++;
    finish(task);
    dispatch(1);
}

static void *thread_main(void *unused)
{
    driver_forbid_calls(); /* CUDA forbids them in host functions, where a wait could deadlock */
    pthread_mutex_lock(&driver_lock);
    for (bool idle = false; runnable_count || !idle;) {
        if (runnable_count) {
            run(pop_runnable());
            idle = false;
        } else {
            struct timespec deadline = {.tv_sec = time(NULL) + IDLE_SECONDS};
            idle = pthread_cond_timedwait(&work_arrived, &driver_lock, &deadline) != 0;
        }
    }
    free_threads--;
    pthread_mutex_unlock(&driver_lock);
    return unused;
}

struct task *task_submit(CUcontext context, struct work *work, struct task *const *after, size_t count)
{
    struct task *task = malloc(sizeof *task + count * sizeof *task->dependencies);
    if (!task)
        return NULL;
    /* One reference is the caller's and one is dropped when it finishes. */
    *task = (struct task){.references = 2, .context = context, .work = work_retain(work)};
    pending_count++;
    for (size_t i = 0; i < count; i++) {
        if (task_done(after[i]))
            continue;
        struct dependency *dependency = &task->dependencies[task->blockers++];
        *dependency = (struct dependency){task, after[i]->successors};
        after[i]->successors = dependency;
    }
    if (!task->blockers) {
        STAILQ_INSERT_TAIL(&unblocked, task, in_queue);
        dispatch(0);
    }
    return task;
}

bool tasks_are_pending(void)
{
    return pending_count;
}

CUresult task_join(struct task **tail, struct task *other)
{
    if (task_done(other) || other == *tail)
        return CUDA_SUCCESS;
    struct task *both =
        task_done(*tail) ? task_retain(other) : task_submit(NULL, NULL, (struct task *[]){*tail, other}, 2);
    if (!both)
        return CUDA_ERROR_OUT_OF_MEMORY;
    task_release(*tail);
    *tail = both;
    return CUDA_SUCCESS;
}

struct task *task_retain(struct task *task)
{
    if (task)
        task->references++;
    return task;
}

void task_release(struct task *task)
{
    if (task && --task->references == 0)
        free(task);
}

void task_assign(struct task **slot, struct task *task)
{
    struct task *old = *slot;
    *slot = task_retain(task);
    task_release(old);
}

bool task_done(const struct task *task)
{
    return !task || task->done;
}

void task_wait(struct task *task)
{
    if (task_done(task))
        return;
    task_retain(task)->awaited = true;
    while (!task->done)
        pthread_cond_wait(&task_finished, &driver_lock);
    task_release(task);
}

uint64_t task_finished_ns(const struct task *task)
{
    return task->finished_ns;
}
