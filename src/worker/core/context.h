/* The current context and the capture mode of each of the worker's threads. */
#pragma once

#include "wire/call.h"

/* Every thread calls this before it calls the driver. It sets the relaxed capture mode, so that the worker's own calls
 * never invalidate a client's capture. A call whose frame has FRAME_STRICT runs in the global mode. */
void context_prepare_thread(void);

/* Returns the mode that the thread had. */
CUstreamCaptureMode context_set_capture_mode(CUstreamCaptureMode mode);

/* Makes the context current, or none if it is null, and returns the one that was current. */
CUcontext context_enter(CUcontext context);

/* The context that this thread has entered last. It does not call the driver. */
CUcontext context_entered(void);

/* Call this after a context was created or destroyed. The driver may then have changed a thread's current context,
 * so every thread's next context_enter goes to the driver. */
void context_forget_current(void);

/* Negative for a null or broken context. */
CUdevice context_device(CUcontext context);

/* Records a new event behind the work that the stream has now. `context` is the stream's. The caller destroys the
 * event. */
CUresult context_mark(CUcontext context, CUstream stream, CUevent *marker);

/* Also true for the legacy stream while a blocking stream is capturing, since using it would then invalidate that
 * capture. */
bool context_is_capturing(CUstream stream);
