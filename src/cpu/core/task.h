/* The scheduler. A `struct work` describes an operation and never changes, so streams and graphs can share it. A
 * `struct task` is one run of a work, which starts when the tasks that it depends on have finished. Streams, events and
 * graph launches are all made of tasks. */
#pragma once

#include "cpu/core/driver.h"

struct work;

/* The functions of one kind of work. Any of them may be null. */
struct work_class {
    /* Called with the lock before the work starts. Fails if memory that the work uses has been freed since it was
     * submitted. */
    CUresult (*check)(const struct work *work);
    /* Called with the lock. Returns true if the work was so small that it has done it, and `run` is not needed. */
    bool (*try_run)(struct work *work);
    /* Called without the lock. An error becomes the context's sticky error. */
    CUresult (*run)(struct work *work, CUcontext context);
    /* Called with the lock when the last reference to the work goes. */
    void (*fini)(struct work *work);
    /* Other work is dropped once its context has a sticky error. */
    bool runs_after_errors;
    bool only_waits; /* it blocks without computing, so it does not count against the limit on running tasks */
};

/* The first member of each kind of work. */
struct work {
    unsigned references;
    const struct work_class *class;
    CUgraphNodeParams params; /* what the calls that read a graph node's parameters return */
};

/* Returns `size` zeroed bytes that start with a work, or NULL. A null class is work that does nothing. */
void *work_create(size_t size, const struct work_class *class, CUgraphNodeType type);
struct work *work_retain(struct work *work);
void work_release(struct work *work);

CUresult host_work_create(CUhostFn function, void *data, struct work **work);

struct task;

/* Runs `work` after the `count` tasks in `after`. The context, the work and entries of `after` may be null. Returns a
 * reference to the task, or NULL for lack of memory. */
struct task *task_submit(CUcontext context, struct work *work, struct task *const *after, size_t count);

/* Replaces `*tail` by a task that ends when both it and `other` have. */
CUresult task_join(struct task **tail, struct task *other);

/* In all of these, null stands for a finished task. */
struct task *task_retain(struct task *task);
void task_release(struct task *task);
void task_assign(struct task **slot, struct task *task);
bool task_done(const struct task *task);

/* Whether any task has yet to finish. */
bool tasks_are_pending(void);

/* Waits until the task has finished, and releases the lock meanwhile. */
void task_wait(struct task *task);

uint64_t task_finished_ns(const struct task *task);
