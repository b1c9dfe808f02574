/* Times the work of the calls that the client has tagged for a profile. */
#pragma once

#include "worker/core/job.h"

/* For a job whose frame has FRAME_TAGGED, these go around the call. Only the dispatcher may call them. */
void timing_begin(struct job *job);
void timing_end(struct job *job, CUresult result);

/* Such a job has waited from `since` until now for its lease's turn. */
void timing_note_held(const struct job *job, int64_t since);

/* The process's memory has been off the device from `since` until now. Only the dispatcher may call it. */
void timing_note_swapped(int64_t since);

/* Returns how work will be timed. */
enum yd_timing timing_start(void);

bool timing_is_on(void);

/* Makes the records of finished work ready to be read. With `last`, timing stops. */
void timing_gather(bool last);

void timing_drop_context(CUcontext context);
