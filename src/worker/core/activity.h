/* Follows which streams may have unfinished work. The lease's time on a device is metered from that, and mirrored
 * memory can be read and changed without further care while no stream has any. */
#pragma once

#include "worker/core/job.h"

struct stream_id {
    CUcontext context;
    CUdevice device; /* negative if the context is null or broken */
    CUstream stream;
};

/* The stream that the call names, or else the legacy stream. Only the dispatcher may call this and the next two. */
struct stream_id activity_stream_of(const struct job *job);

/* These go around a call that gives a stream work, destroys it or may begin a capture in it. No other thread queries a
 * stream meanwhile, since a query would invalidate a capture. */
void activity_begin_call(void);
void activity_end_call(const struct job *job, CUresult result);

/* Call it between those two, before the stream is destroyed. Its unfinished work is then followed through an event. */
void activity_forget_stream(CUcontext context, CUstream stream);

/* Call it between those two, before the stream may begin or join a capture. From then on the driver cannot be asked
 * whether its earlier work has ended. */
void activity_prepare_capture(CUcontext context, CUstream stream);

void activity_drop_context(CUcontext context);

/* Drops the streams that have finished, and returns whether any still has work. Unless `now` is set, it does not ask
 * the driver again within 250 us. */
bool activity_poll(bool now);

/* Whether any stream had work at the last look. It asks nothing of the driver. */
bool activity_is_busy(void);

/* A bit for each device that may have work. */
uint64_t activity_busy_devices(void);

/* How many calls have given the device work. */
uint64_t activity_count(void);

/* If no stream has work, returns true, and no work is submitted until activity_unlock. */
bool activity_lock_if_idle(void);
void activity_unlock(void);
