/* The part of an interprocess event that lies in shared memory. Each cuEventRecord, by any process, takes the next
 * number, and stores that number in the shared memory when its work has finished. */
#pragma once

#include "cpu/core/task.h"

struct shared_event;

CUresult shared_event_create(struct shared_event **shared);
CUresult shared_event_export(const struct shared_event *shared, CUipcEventHandle *handle);
CUresult shared_event_open(const CUipcEventHandle *handle, struct shared_event **shared);

/* The three functions below do nothing if `shared` is null, as it is for an ordinary event. */

void shared_event_release(struct shared_event *shared);

/* Tells the other processes of a new record, which is complete when the task `recorded` has finished. */
CUresult shared_event_publish(struct shared_event *shared, CUcontext context, struct task *recorded);

/* Makes `*recorded` a task that finishes when the latest record by any process is complete. */
CUresult shared_event_refresh(struct shared_event *shared, CUcontext context, struct task **recorded);
